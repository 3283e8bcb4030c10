// The change tree holds in memory the inodes and names that a transaction has looked up or changed. It is an
// overlay on the target, which stays unchanged until the commit.
//
// To save memory, the tree packs idle inodes, and unpacks each one when it is next asked for. It packs only
// at the end of an Operation, if no other is in progress and the tree is not frozen. Other code that releases
// the lock must keep ids instead of pointers, or hold an InodePin, or mark the inode as busy.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "txn/api/transaction_options.hpp"
#include "txn/tree/change_listener.hpp"
#include "txn/tree/direct_changes.hpp"
#include "txn/tree/inode.hpp"
#include "txn/tree/inode_table.hpp"
#include "txn/tree/tree_lock.hpp"

namespace canny {

class ChangeTree : Immovable {
 public:
  enum class IfFrozen { wait, proceed };

  // One operation of the writer, such as a write or a rename. It holds the tree lock. The operation may
  // release the lock to wait for the target, but freeze() still waits until the whole operation is over.
  class SCOPED_CAPABILITY Operation : Immovable {
   public:
    explicit Operation(ChangeTree& tree, IfFrozen if_frozen = IfFrozen::wait) ACQUIRE(tree_mutex);
    ~Operation() RELEASE();

    TreeLock lock;

   private:
    ChangeTree& tree_;
  };

  ChangeTree(const Attributes& root, const TransactionOptions& options);

  // These are for rare events: a listing has arrived, a rename has ended, or the tree has thawed.
  void notify_waiters() { event_.notify_all(); }
  void wait(TreeLock& lock, const std::function<bool()>& condition) REQUIRES(tree_mutex);

  // Waits for the operations in progress, and makes later ones wait until thaw().
  void freeze(TreeLock& lock) REQUIRES(tree_mutex);
  void thaw() REQUIRES(tree_mutex);
  [[nodiscard]] bool is_frozen() const REQUIRES(tree_mutex) { return is_frozen_; }

  void set_listener(ChangeListener* listener) REQUIRES(tree_mutex) { listener_ = listener; }
  [[nodiscard]] ChangeListener& listener() const REQUIRES(tree_mutex) { return *listener_; }
  [[nodiscard]] const TransactionOptions& options() const { return options_; }

  // Returns null if the inode has been freed.
  [[nodiscard]] Inode* find(InodeId id) const REQUIRES(tree_mutex);
  // Returns null also if the inode is packed.
  [[nodiscard]] Inode* find_unpacked(InodeId id) const REQUIRES(tree_mutex) { return inodes_.find(id).get(); }
  // Throws ESTALE if the inode has been freed.
  [[nodiscard]] Inode& get(InodeId id) const REQUIRES(tree_mutex);
  // This is like get(), and also throws ENOTDIR if the inode is not a directory.
  [[nodiscard]] Inode& directory(InodeId id) const REQUIRES(tree_mutex);
  [[nodiscard]] Inode& root() const REQUIRES(tree_mutex) { return *root_; }

  // These three visit inodes in the order of their ids. A visitor may free the inode that it is given.
  // Visits every inode. That unpacks them all, so it is slow and takes much memory in a large tree.
  void for_each(const std::function<void(Inode&)>& visit) const REQUIRES(tree_mutex);
  // An inode is "touched" if it is new or was changed since the last checkpoint, or if it is a directory
  // above such an inode. The commit needs no other inodes. This function skips the packed ones among them,
  // which need no more shipping and no entry in the plan.
  void for_each_touched(const std::function<void(Inode&)>& visit) const REQUIRES(tree_mutex);
  // Visits all touched inodes, with inspect().
  void inspect_touched(const std::function<void(const Inode&)>& visit) const REQUIRES(tree_mutex);
  // Visits an inode unless it has been freed. If it is packed, the visitor gets a temporary copy.
  void inspect(InodeId id, const std::function<void(const Inode&)>& visit) const REQUIRES(tree_mutex);

  // The functions that change an inode or a name call this themselves.
  void mark_touched(Inode& inode) REQUIRES(tree_mutex);
  // A checkpoint calls these two, before and after it makes the published inodes old.
  void unpack_touched() const REQUIRES(tree_mutex);
  void reset_touched() REQUIRES(tree_mutex);

  // Packs the inode at the next opportunity, if that is possible then.
  void pack_later(const Inode& inode) const REQUIRES(tree_mutex);
  // The handler runs at each such opportunity, before the packing.
  void set_idle_handler(std::function<void()> handler) { idle_handler_ = std::move(handler); }

  // Ids are never reused, because they also number the slots on the target.
  [[nodiscard]] InodeId next_id() const REQUIRES(tree_mutex) { return next_id_; }
  InodeId reserve_id() REQUIRES(tree_mutex) { return next_id_++; }
  void reserve_ids_below(InodeId end) REQUIRES(tree_mutex) { next_id_ = std::max(next_id_, end); }
  // Adds a new inode that has no name yet.
  Inode& add_inode(uint32_t mode, InodeId id = no_inode) REQUIRES(tree_mutex);
  // Adds an inode for an entry that the target has. The caller then calls add_old_name().
  Inode& add_old_inode(const Attributes& attributes) REQUIRES(tree_mutex);
  // Frees an old inode and its names, as if it had never been looked up. It must not be touched or in use,
  // and must have no children.
  void drop_old_inode(Inode& inode) REQUIRES(tree_mutex);
  // Gives an old file a new id, so that the kernel treats it as a different file. The old id then gives
  // ESTALE.
  void renumber(Inode& inode) REQUIRES(tree_mutex);
  // This may free the inode.
  void unpin(Inode& inode, uint64_t count) REQUIRES(tree_mutex);
  // Frees a new inode if it has no name, no reference and no staged copy, and is not queued.
  void free_if_unused(Inode& inode) REQUIRES(tree_mutex);

  // These two know only the entries that have been looked up or made.
  [[nodiscard]] Dentry* find_name(const Inode& directory, std::string_view text) const REQUIRES(tree_mutex);
  [[nodiscard]] DentryMap& children(const Inode& directory) const REQUIRES(tree_mutex);
  // Adds a name that exists on the target. With `is_removed`, it is added as a name that the writer has
  // removed.
  Dentry& add_old_name(Inode& directory, std::string_view text, Inode& inode, bool is_removed = false)
      REQUIRES(tree_mutex);
  // After these two, the caller updates the link counts and times, and calls mark_changed() for the inode.
  Dentry& add_name(Inode& directory, std::string_view text, Inode& inode) REQUIRES(tree_mutex);
  void remove_name(Dentry& name) REQUIRES(tree_mutex);
  // Drops an old name as if it had never been looked up.
  void forget_name(Dentry& name) REQUIRES(tree_mutex);

  // Updates the totals and tells the listener, which may free the inode.
  void mark_changed(Inode& inode) REQUIRES(tree_mutex);
  void update_totals(Inode& inode) REQUIRES(tree_mutex);
  [[nodiscard]] const Statistics& totals() const REQUIRES(tree_mutex) { return totals_; }

  // Paths are relative to the target.
  [[nodiscard]] static std::string path_of(const Inode& directory, std::string_view text)
      REQUIRES(tree_mutex);
  [[nodiscard]] static std::string path_of(const Inode& inode) REQUIRES(tree_mutex);
  // Returns the path that an original name has on the target, before the commit moves any directory above it.
  [[nodiscard]] static std::string old_path_of(const Dentry& original) REQUIRES(tree_mutex);
  // Returns the time by the coarse clock that the kernel uses for the timestamps of the job's writes.
  [[nodiscard]] static Timestamp now();

  std::set<InodeId> open_files GUARDED_BY(tree_mutex);
  DirectChanges direct_changes GUARDED_BY(tree_mutex);
  // While a job step is open, other nodes stage entries in the staged copies of new directories, so a direct
  // file must not make such a directory old. direct.cpp and direct_steps.cpp own these fields.
  struct OpenSteps {
    size_t count = 0;
    // A direct file in such a directory goes to a *twin*, which is a real directory of the same path. These
    // are those files, and the directories that they refer to.
    std::vector<InodeId> pinned;
    std::set<std::string> changed_elsewhere;  // Other nodes have changed direct files at these paths.
  };
  OpenSteps open_steps GUARDED_BY(tree_mutex);
  uint64_t close_count GUARDED_BY(tree_mutex) = 0;
  // Raises close_count and returns it. All trees of a process take these numbers from one sequence, so that
  // the closes in different targets can be compared.
  uint64_t next_close_order() REQUIRES(tree_mutex) {
    static std::atomic<uint64_t> sequence;
    return close_count = std::max(close_count + 1, ++sequence);
  }
  uint64_t change_count GUARDED_BY(tree_mutex) = 0;
  // This is false until the writer makes a hard link, or changes an old entry in another way than by its
  // data.
  bool has_changes_without_data GUARDED_BY(tree_mutex) = false;
  bool has_warned_of_entry_limit GUARDED_BY(tree_mutex) = false;
  Timestamp started GUARDED_BY(tree_mutex);  // This is when the job began, by the target's clock.

 private:
  friend class TreeLock;

  void notify_listener(Inode& inode) REQUIRES(tree_mutex);
  Inode& allocate(uint32_t mode, InodeId id) REQUIRES(tree_mutex);
  static Dentry& insert_name(DentryMap& names, Inode& directory, std::string_view text, Inode& inode);
  [[nodiscard]] static InodeTotals totals_of(const Inode& inode) REQUIRES(tree_mutex);

  // These are in change_tree_packing.cpp.
  void pack_idle_inodes() REQUIRES(tree_mutex);
  Inode& unpack(const PackedInode& packed) const REQUIRES(tree_mutex);

  const TransactionOptions& options_;
  mutable std::mutex mutex_;
  std::condition_variable event_;

  ChangeListener* listener_ GUARDED_BY(tree_mutex) = nullptr;
  size_t operations_ GUARDED_BY(tree_mutex) = 0;
  bool is_frozen_ GUARDED_BY(tree_mutex) = false;
  std::function<void()> idle_handler_;
  InodeId next_id_ GUARDED_BY(tree_mutex) = root_inode;
  // Each inode is in one of the first two tables. Unpacking moves it, and counts as no change.
  mutable InodeTable<std::unique_ptr<Inode>> inodes_ GUARDED_BY(tree_mutex);
  mutable InodeTable<const PackedInode*> packed_ GUARDED_BY(tree_mutex);
  mutable std::vector<InodeId> to_pack_ GUARDED_BY(tree_mutex);
  InodeTable<bool> touched_ GUARDED_BY(tree_mutex);
  Inode* root_ = nullptr;
  Dentry root_origin_ GUARDED_BY(tree_mutex);
  // forget_name() keeps the dentries here, because their inodes still point to them.
  std::deque<DentryMap::node_type> forgotten_ GUARDED_BY(tree_mutex);
  Statistics totals_ GUARDED_BY(tree_mutex);
};

// Keeps an inode from being freed or packed. The tree lock must be held when the pin is destroyed.
class InodePin : Immovable {
 public:
  InodePin(ChangeTree& tree, Inode& inode) REQUIRES(tree_mutex) : tree_(tree), inode_(inode) {
    ++inode.references.pins;
    ++inode.references.pointers;
  }
  ~InodePin() REQUIRES(tree_mutex) {
    --inode_.references.pointers;
    tree_.unpin(inode_, 1);
  }

 private:
  ChangeTree& tree_;
  Inode& inode_;
};

}  // namespace canny
