// What a stored transaction would change in one target, and where the bytes of each output are. The source is
// either the manifest or the snapshot of a stalled transaction. `export`, `cat` and `diff` all read from
// here.
//
// All paths are relative to the target. An *old path* says where an entry is now, and any other path says
// where it is after the commit.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/exec/open_target.hpp"
#include "txn/export/export_item.hpp"
#include "txn/publish/manifest_reader.hpp"

namespace canny {

// A name that the commit adds, or whose entry it changes.
struct PendingEntry {
  std::string path;
  uint32_t mode = 0;
  uint64_t size = 0;
  bool name_existed = false;
  bool has_data = false;  // The entry is new or has new bytes, so BranchOutput::item() has it.
  bool is_complete = true;
  std::string source;          // If this is a new name for an old entry, this is the entry's old path.
  uint64_t patched_inode = 0;  // If the commit changes an old file in place, this is its inode number.
};

// An old name that the commit takes from its entry.
struct VacatedName {
  std::string old_path;
  std::string path;  // This differs from `old_path` if a directory above the name moves.
  uint32_t type = 0;
};

class BranchOutput : Immovable {
 public:
  virtual ~BranchOutput() = default;

  // Returns an entry that has data, by its index in `entries`. Returns nothing if a running job has moved or
  // removed the staged copy since it was logged. Any thread may call this. The item must not outlive this
  // object.
  virtual std::optional<ExportItem> item(size_t index) = 0;

  std::vector<PendingEntry> entries;  // These are sorted by path.
  std::vector<VacatedName> vacated;
  // Only what has shipped, or is in the name log, is known.
  bool is_partial = false;
};

enum class TargetPresence { exists, deleted };

// The target must outlive the result of these two functions.
std::unique_ptr<BranchOutput> read_staged_output(OpenTarget& target, ManifestReading reading);
std::unique_ptr<BranchOutput> read_snapshot_output(OpenTarget& target, TargetPresence presence,
                                                   std::string_view id, const Path& saved_in);

}  // namespace canny
