// Shows the targets as the commit of a stored transaction would leave them, for `canny cat` and `canny diff`.
// It lays the transaction's output over what the targets have now. All paths here are absolute.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "txn/export/transaction_output.hpp"

namespace canny {

struct PreviewEntry {
  enum class State {
    output,     // The transaction has new data for the entry.
    old,        // The entry has the bytes that the target has now, perhaps under another name.
    removed,    // The commit removes the entry, or moves it away.
    unshipped,  // The manifest names the entry, but its staged copy is not there.
    missing,
    outside,  // The path is in none of the targets.
  };

  State state = State::missing;
  std::optional<ExportItem> item;  // This is set in the states `output` and `old`.
  bool is_partial = false;         // See BranchOutput::is_partial.
};

struct PreviewChange {
  OutputKind kind = OutputKind::added;
  Path path;
  Path from;  // A moved entry is here now.
  uint32_t type = 0;
  uint64_t size = 0;  // This is 0 for a removed entry.
  bool is_complete = true;
  bool has_data = false;  // The entry is new or has new bytes.
};

class Preview {
 public:
  // The output must outlive this object, and the items that it returns.
  explicit Preview(const TransactionOutput& output);

  enum class FollowLast { no, yes };
  // Removes `.`, `..` and symlinks from the path. In a target, it follows the symlinks that the commit would
  // leave there. Components that do not exist are kept.
  [[nodiscard]] Path resolve(const Path& path, FollowLast follows) const;

  // These two take a resolved path, and follow no symlink.
  [[nodiscard]] PreviewEntry find(const Path& path) const;
  // Returns the entry that the change replaces, moves or removes, as the target has it now.
  [[nodiscard]] std::optional<ExportItem> old_version_of(const PreviewChange& change) const;

  // Returns the changes, sorted by target and path. The entries that only move with their directory are not
  // listed.
  [[nodiscard]] std::vector<PreviewChange> changes() const;

 private:
  struct Overlay {
    const ReadableBranch* branch = nullptr;
    std::set<std::string> vacated;       // These are old paths.
    std::map<uint64_t, size_t> patches;  // This finds an entry by the inode number that it patches.

    [[nodiscard]] std::optional<size_t> index_of(const std::string& path) const;
    [[nodiscard]] std::optional<ExportItem> find_old(const Path& old_path) const;
    // Returns the old path that corresponds to a path. That differs if a directory above it moves.
    [[nodiscard]] Path old_path_of(const Path& path) const;
    [[nodiscard]] PreviewEntry find(const Path& path) const;
    void add_changes(std::vector<PreviewChange>& changes) const;
  };

  [[nodiscard]] const Overlay* overlay_of(const Path& path) const;
  [[nodiscard]] std::optional<std::string> link_text_at(const Path& path) const;

  std::vector<Overlay> overlays_;
};

// Gives the sink all bytes of a regular file in order, with zeros for its holes.
void read_with_holes(const ExportItem& item, const std::function<void(std::string_view)>& sink);

}  // namespace canny
