// The names and attributes that a transaction has looked at or changed, in memory, over the unchanged target.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "txn/api/transaction_options.hpp"
#include "txn/tree/inode.hpp"

namespace canny {

// A function that takes this may release it while it waits for the target, and holds it again on return.
using TreeLock = std::unique_lock<std::mutex>;

// Releases the lock for a wait.
class TreeUnlock : Immovable {
 public:
  explicit TreeUnlock(TreeLock& lock);
  ~TreeUnlock() { lock_.lock(); }

 private:
  TreeLock& lock_;
};

// What the tree needs of whoever carries its changes to the target.
class ChangeListener : Immovable {
 public:
  virtual ~ChangeListener() = default;

  // A node that is dead may be freed by this.
  virtual void on_changed(Inode& inode) = 0;
  // Keeps some of the bytes, from their start, and leaves only those in `bytes`. Waits while there is no
  // room.
  virtual BlockRef store(TreeLock& lock, std::string_view& bytes) = 0;
  // Waits while too many entries are unshipped.
  virtual void wait_for_backlog(TreeLock& lock) = 0;
  // On return, nothing is on its way to the target until the lock is next released.
  virtual void quiesce(TreeLock& lock) = 0;
  // Makes a hidden directory in an old one under a full umask, and returns the permissions that it got.
  virtual uint32_t probe_umask(TreeLock& lock, Inode& directory) = 0;
};

// All but the constructor and lock() need the lock.
class ChangeTree : Immovable {
 public:
  // A writer's call: it holds the lock, and a checkpoint waits for it to end.
  class Operation : Immovable {
   public:
    explicit Operation(ChangeTree& tree);
    // Does not wait for a frozen tree to thaw.
    Operation(ChangeTree& tree, TreeLock held) : lock(std::move(held)), tree_(tree) { ++tree.operations_; }
    ~Operation();
    TreeLock lock;

   private:
    ChangeTree& tree_;
  };

  ChangeTree(const Attributes& root, const TransactionOptions& options);

  [[nodiscard]] TreeLock lock() { return TreeLock(mutex_); }

  // Wakes or awaits rare events: a listing is in, a rename is over, the tree has thawed.
  void signal() { signal_.notify_all(); }
  void wait(TreeLock& lock, const std::function<bool()>& is_over);

  // Waits for the calls in progress, and makes later ones wait until thaw().
  void freeze(TreeLock& lock);
  void thaw();
  [[nodiscard]] bool is_frozen() const { return is_frozen_; }

  void set_listener(ChangeListener* listener) { listener_ = listener; }
  [[nodiscard]] ChangeListener& listener() const { return *listener_; }
  [[nodiscard]] const TransactionOptions& options() const { return options_; }

  [[nodiscard]] Inode* find(InodeId id) const { return id < inodes_.size() ? inodes_[id].get() : nullptr; }
  // Throw ESTALE if it is gone, and ENOTDIR.
  [[nodiscard]] Inode& get(InodeId id) const;
  [[nodiscard]] Inode& directory(InodeId id) const;
  [[nodiscard]] Inode& root() const { return *inodes_[root_inode]; }
  // The visitor may free the node that it is given.
  void for_each(const std::function<void(Inode&)>& visit) const;

  // Ids are never reused, and also number the slots.
  [[nodiscard]] InodeId next_id() const { return inodes_.size(); }
  InodeId reserve_id();
  // A new node with no name.
  Inode& add_inode(uint32_t mode, InodeId id = no_inode);
  // Gives an old file a new id, so that the kernel takes it for another file. The old id then gives ESTALE.
  void renumber(Inode& inode);
  // This may free the node.
  void unpin(Inode& inode, uint64_t count);
  // Frees a node that nothing refers to.
  void release_if_dead(Inode& inode);

  [[nodiscard]] static Dentry* find_name(const Inode& directory, std::string_view text);
  // Takes in an entry that the target has.
  static Dentry& add_old_name(Inode& directory, std::string_view text, Inode& inode, bool is_gone = false);
  // These leave link counts and times to the caller, who then calls changed() for the node.
  Dentry& add_name(Inode& directory, std::string_view text, Inode& inode);
  void remove_name(Dentry& name);
  // Drops an old name as though it had never been looked up.
  void forget_name(Dentry& name);

  void changed(Inode& inode);
  void recount(Inode& inode);
  [[nodiscard]] const Statistics& totals() const { return totals_; }

  [[nodiscard]] static std::string path_of(const Inode& directory, std::string_view text);
  [[nodiscard]] static std::string path_of(const Inode& inode);

  // By the clock that the kernel stamps the job's writes with.
  [[nodiscard]] static Timestamp now();

  std::set<InodeId> open_files;
  uint64_t closes = 0;
  uint64_t changes = 0;
  Timestamp started;  // see Header::started

 private:
  void notify_listener(Inode& inode);

  const TransactionOptions& options_;
  ChangeListener* listener_ = nullptr;

  std::mutex mutex_;
  std::condition_variable signal_;
  size_t operations_ = 0;
  bool is_frozen_ = false;

  std::deque<std::unique_ptr<Inode>> inodes_;
  Dentry root_origin_;
  std::deque<DentryMap::node_type> forgotten_;  // still the origins of their nodes
  Statistics totals_;
};

// Keeps a node from being freed. It must end with the tree locked.
class InodePin : Immovable {
 public:
  InodePin(ChangeTree& tree, Inode& inode) : tree_(tree), inode_(inode) { ++inode.references.pins; }
  ~InodePin() { tree_.unpin(inode_, 1); }

 private:
  ChangeTree& tree_;
  Inode& inode_;
};

}  // namespace canny
