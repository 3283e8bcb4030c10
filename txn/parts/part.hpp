// What one node writes in one step, with a tree, scratch and shipper of its own. It publishes nothing: the
// coordinator takes over what it has staged.
#pragma once

#include "txn/parts/member.hpp"
#include "txn/ship/shipper.hpp"

namespace canny {

class Part : Immovable {
 public:
  // Of the options, those about the target are the member's.
  Part(RollMember& member, TransactionOptions options);
  ~Part();

  [[nodiscard]] Workspace& workspace() { return *workspace_; }

  // Drains, syncs, and leaves the changes in the roll. The member may then leave as `ended`.
  void finish();
  // Deletes what it has staged, for when the coordinator will not.
  void discard();

 private:
  void open_log();

  RollMember& member_;
  Site& site_;
  const std::string transaction_;
  TransactionOptions options_;
  Scratch scratch_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Workspace> workspace_;
  std::unique_ptr<Manifest> log_;
  std::unique_ptr<Logbook> logbook_;
  std::unique_ptr<Shipper> shipper_;
};

}  // namespace canny
