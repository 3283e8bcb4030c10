// Runs a transaction's steps in a process that meets a fault, and judges what recovery makes of it.
#pragma once

#include "tests/unit/txn/faulty_storage.hpp"
#include "tests/unit/txn/playground.hpp"

namespace canny::test {

// What a process has told its user by the time that it ends.
struct Told {
  bool fault_fired = false;
  bool checkpointed = false;
  bool stalled = false;       // and all that has not shipped is kept
  bool of_loss = false;       // it named what something has deleted
  bool of_leftovers = false;  // as from `rm -r`: it named what the target would not let it remove
  bool held = false;
  bool committed = false;
  bool rolled_back = false;
};

using Action = std::function<void(const Playground&, FaultyStorage&, Told&)>;

// The fault comes at that call, and a power cut also just after the action's end.
Told in_another_process(const Playground& playground, Fault fault, size_t call, const Action& action);

// The action goes undisturbed, and the fault ends its process.
inline Told then(Fault fault, const Playground& playground, const Action& action) {
  return in_another_process(playground, fault, SIZE_MAX, action);
}

// These act on the target's only transaction.
std::string only_id(const Playground& playground);
void commit_the_held(const Playground& playground, FaultyStorage& storage, Told& told);
void roll_back_the_found(const Playground& playground, FaultyStorage& storage, Told& told);
void recover_all(const Playground& playground, FaultyStorage& storage, Told& told);

struct Stakes {
  std::function<void(const Playground&)> make_old_tree;
  Tree new_tree;
  std::optional<Tree> checkpoint_tree;  // what a checkpoint on the way publishes
  WriterKind writer = WriterKind::tool;
  unsigned workers = 1;
  bool needs_scratch = false;  // `before` has kept output there, so no fault erases it
  size_t stride = 1;           // only every so many calls fail, unless FAULT_STRIDE says otherwise
};

// Fails each of the action's calls in turn, in each way. After recovery the target must be wholly old or
// wholly new, as the user was told, and clean, and the action must have ended. `before` runs without a fault,
// in a process of its own.
void fail_every_call(const Stakes& stakes, const Action& before, const Action& action);

}  // namespace canny::test
