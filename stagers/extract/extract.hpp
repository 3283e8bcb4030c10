// The stager of `canny extract`. doc/tools.md gives the rules that users see.
//
// The caller first creates an ExtractStager, which checks the archives. It then begins a transaction, calls
// add_changes() with a WorkspaceSink, and commits.
//
// add_changes() reads the archives on the calling thread. An ArchiveReader yields one member after another.
// The Unpacker checks each member, finds its directory with a PathResolver, and adds it through a
// TreeBuilder. The decompressed data goes to OpenFile::write(), which stores it in scratch. The shipper
// copies the files to the target while the extraction continues.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "stagers/common/entry_sink.hpp"

namespace canny {

// These limits stop archive bombs. They apply to all archives of one command together.
struct ExtractLimits {
  uint64_t entries = 20'000'000;
  uint64_t depth = 10'000;
  uint64_t bytes = 64 * kib * gib;  // Holes do not count.
};

struct ExtractOptions {
  std::vector<std::string> archives;  // The name "-" means standard input.
  std::vector<std::string> members;   // The patterns of --member.
  std::vector<std::string> excluded;  // The patterns of --exclude.
  uint64_t strip_components = 0;
  std::optional<std::string> encoding;

  uint32_t umask = 0;
  // If one of these is not set, canny does what tar or unzip would do for this user.
  std::optional<bool> same_permissions;
  std::optional<bool> same_owner;

  ExtractLimits limits;
  Path scratch;  // A zip or 7z archive from a pipe is first copied to this directory.
};

class ExtractStager : Immovable {
 public:
  // Throws if an archive is unreadable or the encoding is unknown. So create it before the transaction
  // begins.
  ExtractStager(ExtractOptions options, const std::atomic<bool>& cancel);

  // Unpacks the archives into the sink. `destination` holds the names that lead from the target to the
  // destination directory, which is created if necessary. If the function throws, the caller must discard
  // what was staged.
  void add_changes(EntrySink& sink, const std::vector<std::string>& destination);

  // Returns the fraction of the archives' bytes that has been read, or nullopt if their size is unknown, as
  // with a pipe. Any thread may call it.
  [[nodiscard]] std::optional<double> fraction() const;

 private:
  ExtractOptions options_;
  const std::atomic<bool>& cancel_;
  std::optional<uint64_t> total_bytes_ = 0;
  std::atomic<uint64_t> bytes_read_ = 0;
};

}  // namespace canny
