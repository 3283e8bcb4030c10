// The shipper's steps that change a name on the target. Each claims its place in the tree before it calls
// out, so that after a failure, which may have taken effect, the tree still knows where to look.
#pragma once

#include "txn/ship/logbook.hpp"
#include "txn/ship/step_log.hpp"
#include "txn/tree/model.hpp"

namespace canny {

class Placement {
 public:
  // `wake` is told of the nodes that may have been waiting for a step.
  Placement(Model& model, Logbook& logbook, std::function<void(Node&)> wake)
      : model_(model), logbook_(logbook), wake_(std::move(wake)) {}

  // A regular file is returned open for writing.
  std::optional<File> create(TreeLock& lock, Node& node, const StagedPlace& place);
  // A file that the target cannot rename to its destination, as across a quota border, is copied there. For a
  // directory this throws EXDEV.
  void move(TreeLock& lock, Node& node, const StagedPlace& destination);
  void remove(TreeLock& lock, Node& node);

  // Makes the node, a nameless directory, under a full umask, and returns the permissions that it got.
  uint32_t probe_umask(TreeLock& lock, Node& node, const StagedPlace& place);

  // Nothing is at these places any more.
  void forget_place(Node& node);
  void forget_destination(Node& node);
  // Ends an undecided rename as if it had happened.
  void assume_moved(Node& node);

  // For a transaction that another process began, and may have taken further than its records say.
  void resume(StepLog& log) { step_log_ = &log; }

 private:
  void leave(Node& node, const StagedPlace& place);
  void note_change(Node& directory);
  static void claim(Node& node, StagedPlace place);
  void log_step(const Node& node);
  void sync_if_logged(const Directory& directory) const;
  bool rename_or_copy(const Directory& from, const std::string& name, const Directory& to,
                      const std::string& new_name, bool is_directory, uint64_t least_size) const;

  Model& model_;
  Logbook& logbook_;
  const std::function<void(Node&)> wake_;
  StepLog* step_log_ = nullptr;
};

}  // namespace canny
