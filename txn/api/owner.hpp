// Who is working on a transaction, and whether they still live.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace canny {

struct Owner {
  std::string host;
  std::string boot_id;
  uint64_t pid_namespace = 0;
  uint64_t pid = 0;
  uint64_t start_time = 0;  // in clock ticks since boot
  // The scheduler's name for this attempt of the job, or empty. Up to 80 letters, digits and `._-`.
  std::string run;

  static Owner this_process(std::string run = {});

  // A form that fits in a file name, and its inverse.
  [[nodiscard]] std::string token() const;
  static std::optional<Owner> parse(std::string_view token);

  bool operator==(const Owner&) const = default;
};

enum class Liveness { alive, dead, unknown };

// Whether to take over from an owner who cannot be shown to be dead. One known to be alive is never
// displaced.
enum class Takeover { on_proof, forced };

// Asks a scheduler about an owner whose `run` is set and whom this node cannot see.
using LivenessCheck = std::function<Liveness(const Owner&)>;

// True if the owner ran on this boot of this kernel, in this pid namespace.
bool is_visible_from_here(const Owner& owner);

// Says `dead` only on proof.
Liveness liveness_of(const Owner& owner, const LivenessCheck& liveness_check);

}  // namespace canny
