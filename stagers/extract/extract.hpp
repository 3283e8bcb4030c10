// Stages the members of archives. See doc/tools.md for the rules.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stagers/common/sink.hpp"

namespace canny {

// For all the archives of one command together.
struct ExtractLimits {
  uint64_t entries = 20'000'000;
  uint64_t depth = 10'000;
  uint64_t bytes = 64 * kib * gib;  // holes do not count
};

struct ExtractOptions {
  std::vector<std::string> archives;  // "-" is standard input
  std::vector<std::string> members;
  std::vector<std::string> excluded;
  uint64_t strip_components = 0;
  std::optional<std::string> encoding;

  uint32_t umask = 0;
  // Without them, it does as tar and unzip would for this user.
  std::optional<bool> same_permissions;
  std::optional<bool> same_owner;

  ExtractLimits limits;
  Path scratch;  // for a zip or 7z that comes down a pipe
};

class Extraction : Immovable {
 public:
  // Throws for an unreadable archive or an unknown encoding, before any transaction begins.
  Extraction(ExtractOptions options, const std::atomic<bool>& cancel);

  // Unpacks into the directory that the names lead to from the target, and makes it if need be. After an
  // exception, what was staged must be discarded.
  void stage(Sink& sink, const std::vector<std::string>& destination);

  // How much has been read, which is unknown with a pipe. For any thread.
  [[nodiscard]] std::optional<double> fraction() const;

 private:
  ExtractOptions options_;
  const std::atomic<bool>& cancel_;
  std::optional<uint64_t> total_bytes_ = 0;
  std::atomic<uint64_t> bytes_read_ = 0;
};

}  // namespace canny
