// The fault sweep. It runs the steps of a transaction in a child process, injects a fault at one storage
// call, and checks what recovery leaves on the target. It repeats this for every call and every kind of
// fault.
#pragma once

#include "tests/unit/txn/faulty_storage.hpp"
#include "tests/unit/txn/test_environment.hpp"

namespace canny::test {

// What the child process has reported to its user by the time that it ends. Recovery must keep these
// promises.
struct ReportedOutcome {
  bool fault_fired = false;
  bool checkpointed = false;
  bool stalled = false;        // The transaction is stalled, and all output that has not shipped is saved.
  bool has_data_loss = false;  // canny reported that something else has deleted data or a manifest.
  bool has_leftovers = false;  // canny named entries that the target refused to remove, as `rm -r` does.
  bool held = false;
  bool committed = false;
  bool rolled_back = false;
};

// The steps under test. An action uses the given storage, and records each result that it gets.
using Action = std::function<void(const TestEnvironment&, FaultyStorage&, ReportedOutcome&)>;

// Runs the action in a child process, and injects the fault at the storage call with the number `call`. If
// the fault is a power cut and the action ends before that call, the power fails just after the action.
ReportedOutcome run_with_fault(const TestEnvironment& environment, Fault fault, size_t call,
                               const Action& action);

// Runs the action in a child process without any fault, and then ends that process with the fault.
inline ReportedOutcome run_then_inject(Fault fault, const TestEnvironment& environment,
                                       const Action& action) {
  return run_with_fault(environment, fault, SIZE_MAX, action);
}

// These functions act on the only transaction of the target. The last three can serve as an Action.
std::string only_id(const TestEnvironment& environment);
void commit_held_transaction(const TestEnvironment& environment, FaultyStorage& storage,
                             ReportedOutcome& reported);
void roll_back_transaction(const TestEnvironment& environment, FaultyStorage& storage,
                           ReportedOutcome& reported);
void recover_all(const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome& reported);

// Returns an action like `action`, in which no file can get the name "marker".
Action refusing_the_marker(const Action& action);
// Returns an action like `action`, whose process dies at the first rename to a name with this prefix.
Action dying_at(const std::string& name, const Action& action);

// Describes the trees before and after a transaction, and how the sweep runs it.
struct SweepOptions {
  std::function<void(const TestEnvironment&)> make_old_tree;
  Tree new_tree;
  std::optional<Tree> checkpoint_tree;  // If the action takes a checkpoint, it publishes this tree.
  std::vector<std::string> targets;     // If there are several targets, they are these subdirectories.
  std::string marker = "marker";        // The job closes this file last.
  WriterKind writer = WriterKind::tool;
  unsigned workers = 1;
  bool needs_scratch = false;  // `before` saves output in scratch, so the sweep must not erase scratch.
  size_t stride = 1;           // Only one call in this many fails. FAULT_STRIDE overrides the value.
  size_t min_stride = 1;       // An action with thousands of similar calls sets this limit on the stride.
  OnConflict on_conflict = OnConflict::fail;  // A transaction that remains after a fault is committed so.
  size_t sparseness =
      1;  // This multiplies FAULT_STRIDE, for an action that mostly repeats what others cover.
  // This checks and removes the kept old versions, once no transaction remains.
  std::function<void(const TestEnvironment&)> check_kept;
};

// Makes each storage call of the action fail in turn, with each kind of fault. The action must not hang.
// After recovery, the target must have the whole old tree or the whole new tree, in agreement with what the
// user was told, and no hidden name may remain. `before` is optional. It runs first, without a fault, in its
// own process.
void fail_every_call(const SweepOptions& sweep, const Action& before, const Action& action);

}  // namespace canny::test
