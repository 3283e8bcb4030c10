#include "txn/ship/name_log.hpp"

#include <limits>
#include <set>
#include <utility>
#include <vector>

#include "txn/api/tuning.hpp"
#include "txn/format/output_log.hpp"

namespace canny {
namespace {

class NameEncoder {
 public:
  void add(const OutputRecord& record, const Dentry& name) REQUIRES(tree_mutex) {
    const Inode& inode = *name.inode;
    const bool is_removed = record.kind == OutputKind::removed;
    const bool is_link = !is_removed && &name != inode.committed_name();
    const bool has_old_path = is_removed || (inode.is_old() && !name.is_original);
    const bool has_only_new_attributes = inode.is_old() && !inode.change.is_edited;
    if (count_ == tuning::max_logged_names || !(is_link || has_old_path || has_only_new_attributes)) return;
    ++count_;
    add_old_directories(*name.directory);
    // The size of a file that is being written is left out, so that the log does not change with it.
    encode(
        OutputRecord{.id = is_removed || is_link ? std::numeric_limits<InodeId>::max() - count_ : record.id,
                     .parent = record.parent,
                     .name = record.name,
                     .kind = record.kind,
                     .mode = record.mode,
                     .size = has_only_new_attributes ? record.size : 0,
                     .hard_link_of = is_link ? inode.id : no_inode,
                     .complete = is_removed || has_only_new_attributes,
                     .old_path = has_old_path
                                     ? ChangeTree::old_path_of(is_removed ? name : *inode.original.dentry)
                                     : ""},
        bytes_);
  }

  std::string take() { return std::move(bytes_); }

 private:
  // A directory's record must come after its parent's record.
  void add_old_directories(const Inode& directory) REQUIRES(tree_mutex) {
    std::vector<DirectoryRecord> chain;
    for (const Inode* at = &directory; at->is_old() && directories_.insert(at->id).second;) {
      const StagedLocation location = at->current_location();
      chain.push_back({at->id, location.directory->id, location.name});
      at = location.directory;
    }
    for (; !chain.empty(); chain.pop_back()) encode(chain.back(), bytes_);
  }

  std::string bytes_;
  std::set<InodeId> directories_{root_inode};
  InodeId count_ = 0;
};

}  // namespace

void NameLog::update(bool has_progressed, const RecordSource& source) {
  NameEncoder encoder;
  {
    const TreeLock lock(tree_);
    // A tool ends soon, and the log of a part is not in the transaction's directory.
    if (!tree_.has_changes_without_data || tree_.options().job.kind != "run" ||
        tree_.options().first_slot != 0)
      return;
    may_be_outdated_ |=
        std::exchange(change_count_, tree_.change_count) != tree_.change_count || has_progressed;
    const Clock::time_point start = Clock::now();
    if (!may_be_outdated_ || start < next_search_) return;
    source([&](const OutputRecord& record, const Dentry& name)
               REQUIRES(tree_mutex) { encoder.add(record, name); });
    next_search_ = start + (Clock::now() - start) * tuning::name_log_pause_factor;
  }
  std::string records = encoder.take();
  if (records != records_) {
    std::string bytes = manifest_signature();
    encode(ManifestHeader{.id = manifest_.id()}, bytes);
    manifest_.in_directory([&](const Directory& directory) { replace_name_log(directory, bytes + records); });
    records_ = std::move(records);
  }
  may_be_outdated_ = false;
}

}  // namespace canny
