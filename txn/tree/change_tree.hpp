// The names and attributes that a transaction has looked at or changed, in memory, over the unchanged target.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "txn/transaction.hpp"
#include "txn/tree/node.hpp"

namespace canny {

// A function that takes this may release it while it waits for the target, and holds it again on return.
using TreeLock = std::unique_lock<std::mutex>;

// Releases the lock for a wait.
class Unlocked : Immovable {
 public:
  explicit Unlocked(TreeLock& lock);
  ~Unlocked() { lock_.lock(); }

 private:
  TreeLock& lock_;
};

// What the tree needs of whoever carries its changes to the target.
class Courier : Immovable {
 public:
  virtual ~Courier() = default;

  // A node that is dead may be freed by this.
  virtual void notice(Node& node) = 0;
  // Keeps some of the bytes, from their start, and leaves only those in `bytes`. Waits while there is no
  // room.
  virtual BlockRef store(TreeLock& lock, std::string_view& bytes) = 0;
  // Waits while too many entries are unshipped.
  virtual void admit(TreeLock& lock) = 0;
  // On return, nothing is on its way to the target until the lock is next released.
  virtual void wait_for_lull(TreeLock& lock) = 0;
  // Makes a hidden directory in an old one under a full umask, and returns the permissions that it got.
  virtual uint32_t probe_umask(TreeLock& lock, Node& directory) = 0;
};

// All but the constructor and lock() need the lock.
class ChangeTree : Immovable {
 public:
  // A writer's call: it holds the lock, and a checkpoint waits for it to end.
  class Call : Immovable {
   public:
    explicit Call(ChangeTree& tree);
    // Does not wait for a frozen tree to thaw.
    Call(ChangeTree& tree, TreeLock held) : lock(std::move(held)), tree_(tree) { ++tree.calls_; }
    ~Call();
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

  void set_courier(Courier* courier) { courier_ = courier; }
  [[nodiscard]] Courier& courier() const { return *courier_; }
  [[nodiscard]] const TransactionOptions& options() const { return options_; }

  [[nodiscard]] Node* find(NodeId id) const { return id < nodes_.size() ? nodes_[id].get() : nullptr; }
  // Throw ESTALE if it is gone, and ENOTDIR.
  [[nodiscard]] Node& get(NodeId id) const;
  [[nodiscard]] Node& directory(NodeId id) const;
  [[nodiscard]] Node& root() const { return *nodes_[root_node]; }
  // The visitor may free the node that it is given.
  void for_each(const std::function<void(Node&)>& visit) const;

  // Ids are never reused, and also number the slots.
  [[nodiscard]] NodeId next_id() const { return nodes_.size(); }
  NodeId reserve_id();
  // A new node with no name.
  Node& add_node(uint32_t mode, NodeId id = no_node);
  // Gives an old file a new id, so that the kernel takes it for another file. The old id then gives ESTALE.
  void renumber(Node& node);
  // This may free the node.
  void unpin(Node& node, uint64_t count);
  // Frees a node that nothing refers to.
  void release_if_dead(Node& node);

  [[nodiscard]] static Name* find_name(const Node& directory, std::string_view text);
  // Takes in an entry that the target has.
  static Name& add_old_name(Node& directory, std::string_view text, Node& node, bool is_gone = false);
  // These leave link counts and times to the caller, who then calls changed() for the node.
  Name& add_name(Node& directory, std::string_view text, Node& node);
  void remove_name(Name& name);
  // Drops an old name as though it had never been looked up.
  void forget_name(Name& name);

  void changed(Node& node);
  void recount(Node& node);
  [[nodiscard]] const Statistics& totals() const { return totals_; }

  [[nodiscard]] static std::string path_of(const Node& directory, std::string_view text);
  [[nodiscard]] static std::string path_of(const Node& node);

  // By the clock that the kernel stamps the job's writes with.
  [[nodiscard]] static Timestamp now();

  std::set<NodeId> open_files;
  uint64_t closes = 0;
  uint64_t changes = 0;
  Timestamp started;  // see Header::started

 private:
  void tell_courier(Node& node);

  const TransactionOptions& options_;
  Courier* courier_ = nullptr;

  std::mutex mutex_;
  std::condition_variable signal_;
  size_t calls_ = 0;
  bool is_frozen_ = false;

  std::deque<std::unique_ptr<Node>> nodes_;
  Name root_origin_;
  std::deque<Names::node_type> forgotten_;  // still the origins of their nodes
  Statistics totals_;
};

// Keeps a node from being freed. It must end with the tree locked.
class Pinned : Immovable {
 public:
  Pinned(ChangeTree& tree, Node& node) : tree_(tree), node_(node) { ++node.pins; }
  ~Pinned() { tree_.unpin(node_, 1); }

 private:
  ChangeTree& tree_;
  Node& node_;
};

}  // namespace canny
