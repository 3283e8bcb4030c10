// The shipper's steps that change a name on the target. Each claims its place in the tree before it calls
// out, so that after a failure, which may have taken effect, the tree still knows where to look.
#pragma once

#include "txn/ship/logbook.hpp"
#include "txn/tree/model.hpp"

namespace canny {

class Placement {
 public:
  // `wake` is told of the nodes that may have been waiting for a step.
  Placement(Model& model, Logbook& logbook, std::function<void(Node&)> wake)
      : model_(model), logbook_(logbook), wake_(std::move(wake)) {}

  // A regular file is returned open for writing.
  std::optional<File> create(TreeLock& lock, Node& node, const StagedPlace& place);
  void move(TreeLock& lock, Node& node, const StagedPlace& destination);
  void remove(TreeLock& lock, Node& node);

  // For a transaction that another process began, and may have taken further than its records say.
  void expect_leftovers() { expects_leftovers_ = true; }

 private:
  void leave(Node& node, const StagedPlace& place);
  void note_change(Node& directory);

  Model& model_;
  Logbook& logbook_;
  const std::function<void(Node&)> wake_;
  bool expects_leftovers_ = false;
};

}  // namespace canny
