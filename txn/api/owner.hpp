// Identifies the process that is working on a transaction (its owner), and finds out whether that process is
// still alive. doc/recovery.md lists what counts as a proof of death.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace canny {

// Identifies one process among all nodes that share a target, even after its process id has been reused.
struct Owner {
  std::string host;
  std::string boot_id;
  uint64_t pid_namespace = 0;
  uint64_t pid = 0;
  uint64_t start_time = 0;  // The unit is clock ticks since the boot.
  // This is the scheduler's id for this run of the job. It is empty if there is no scheduler. It has at most
  // 80 characters, each of which is a letter, a digit or one of `._-`.
  std::string run_id;

  static Owner this_process(std::string run_id = {});

  // Returns the fields as text that fits in a file name. doc/manifest.md gives the format.
  [[nodiscard]] std::string token() const;
  // Reverses token(). Returns std::nullopt if the text is not a token.
  static std::optional<Owner> parse(std::string_view token);

  bool operator==(const Owner&) const = default;
};

enum class Liveness { alive, dead, unknown };

// Says whether to take over a transaction from an owner whose liveness is unknown. Even `forced` never takes
// over from an owner that is known to be alive.
enum class Takeover { if_proven_dead, forced };

// Asks a scheduler whether an owner is alive. It is called only for an owner that has a `run_id`, and whose
// liveness this node cannot find out by itself.
using LivenessCheck = std::function<Liveness(const Owner&)>;

// Returns true if the owner ran on this node since its last boot, and in the pid namespace of this process.
bool is_local_process(const Owner& owner);

// Returns `dead` only if there is a proof of death. If the owner is a local process that has been killed and
// has not yet exited, the function waits some seconds for it. `liveness_check` may be empty.
Liveness liveness_of(const Owner& owner, const LivenessCheck& liveness_check);

}  // namespace canny
