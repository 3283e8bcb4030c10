// The faults of faults_test.cpp, for a job with several workers that goes through a checkpoint, a hold or a
// stall, and for a job with two targets. The order of its calls differs from run to run.

#include "tests/unit/catch.hpp"
#include "tests/unit/txn/fault_sweep.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/merge/base_snapshot.hpp"
#include "txn/multi_target_transaction.hpp"

namespace canny::test {
namespace {

void make_job_inputs(const TestEnvironment& environment) {
  for (const Path& target : environment.targets) {
    for (const char* path : {"log", "state", "stale", "input/a"})
      environment.put((target / path).lexically_relative(environment.target).native(),
                      std::string("old ") + path);
  }
}

// The job does the same in each of its targets.
void compute(const MultiTargetTransaction& transaction, void (*part)(const JobScript&)) {
  for (Transaction* branch : transaction.branches()) part(JobScript(*branch));
}

void first_part(const JobScript& job) {
  job.make("out", {S_IFDIR | 0755});
  job.write("out/one", "1");
  job.write("out/two", "2");
  job.write("out/draft", "draft");
  job.write("state", "halfway");
  job.write("log", ", first", Access::append);
}

// It renames and removes what has shipped, or what a checkpoint has published.
void second_part(const JobScript& job) {
  job.rename("out/one", "out/two", RenameMode::exchange);
  job.remove("out/draft");
  job.make("out/deep", {S_IFDIR | 0755});
  job.rename("out/one", "out/deep/one");
  job.rename("input", "used");
  job.remove("stale");
  job.write("state", "finished");
  job.write("log", ", second", Access::append);
  job.write("marker", "done");
}

SweepOptions job_stakes() {
  return {.make_old_tree = make_job_inputs,
          .new_tree = {{"log", "100644 old log, first, second"},
                       {"marker", "100644 done"},
                       {"out", "40755 "},
                       {"out/deep", "40755 "},
                       {"out/deep/one", "100644 2"},
                       {"out/two", "100644 1"},
                       {"state", "100644 finished"},
                       {"used", "40755 "},
                       {"used/a", "100644 old input/a"}},
          .writer = WriterKind::job,
          .workers = 4,
          .stride = 3};
}

// Returns the same sweep for two targets. The second one, which does not decide, has the file closed last.
SweepOptions in_two_targets(SweepOptions sweep) {
  sweep.targets = {"one", "two"};
  sweep.marker = "two/marker";
  const auto in_both = [&](const Tree& tree) {
    Tree both;
    for (const std::string& target : sweep.targets) {
      both[target] = "40755 ";
      for (const auto& [path, description] : tree) both[(Path(target) / path).native()] = description;
    }
    return both;
  };
  sweep.new_tree = in_both(sweep.new_tree);
  if (sweep.checkpoint_tree) sweep.checkpoint_tree = in_both(*sweep.checkpoint_tree);
  return sweep;
}

void sweep_one_and_two_targets(const SweepOptions& sweep, const Action& before, const Action& action) {
  SECTION("one target") { fail_every_call(sweep, before, action); }
  SECTION("two targets") { fail_every_call(in_two_targets(sweep), before, action); }
}

// A job's files wait a moment before they ship. Taking a snapshot ships them all at once.
void ship_now(const MultiTargetTransaction& transaction) {
  for (Transaction* branch : transaction.branches()) static_cast<void>(branch->snapshot_changes());
}

// Notes what the user is told if the ending fails.
void end_job(const MultiTargetTransaction& transaction, ReportedOutcome& reported,
             const std::function<void()>& ending) {
  try {
    ending();
  } catch (const Error&) {
    reported.stalled = transaction.status() == TransactionStatus::stalled && !transaction.saved_in().empty();
    throw;
  }
}

void checkpoint_and_commit(const TestEnvironment& environment, FaultyStorage& storage,
                           ReportedOutcome& reported) {
  MultiTargetTransaction transaction(environment.options_of_all(storage));
  compute(transaction, first_part);
  try {
    transaction.checkpoint();
    reported.checkpointed = true;
  } catch (const Error&) {
    if (transaction.status() != TransactionStatus::open) throw;
  }
  compute(transaction, second_part);
  end_job(transaction, reported, [&] { transaction.commit(); });
  reported.committed = true;
}

void hold_job(const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome& reported) {
  MultiTargetTransaction transaction(environment.options_of_all(storage));
  compute(transaction, first_part);
  ship_now(transaction);
  compute(transaction, second_part);
  end_job(transaction, reported, [&] { transaction.hold(); });
  reported.held = true;
}

void commit_job(const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome& reported) {
  MultiTargetTransaction transaction(environment.options_of_all(storage));
  compute(transaction, first_part);
  compute(transaction, second_part);
  transaction.commit();
  reported.committed = true;
}

// The target takes no new hidden name after the first part, so the second is kept in scratch.
void stall_job(const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome& reported) {
  std::atomic<bool> is_full = false;
  storage.refuses = [&](Storage::Name name) { return is_full && is_hidden_name(name); };
  std::vector<TransactionOptions> options = environment.options_of_all(storage);
  for (TransactionOptions& branch : options)
    branch.target.retry_timeout =
        std::min<Duration>(environment.retry_timeout, std::chrono::milliseconds(15));
  MultiTargetTransaction transaction(options);
  compute(transaction, first_part);
  ship_now(transaction);
  is_full = true;
  compute(transaction, second_part);
  end_job(transaction, reported, [&] { transaction.commit(); });
}

// The faults hit the calls to the kept output too.
void commit_the_stalled(const TestEnvironment& environment, FaultyStorage& storage,
                        ReportedOutcome& reported) {
  TargetOptions target = environment.target_options(storage);
  target.local_storage = &storage;
  commit_held(target, only_id(environment), {});
  reported.committed = true;
}

TEST_CASE("a job that the target refuses is stalled, and can be committed later") {
  TestEnvironment environment;
  environment.writer = WriterKind::job;
  make_job_inputs(environment);
  REQUIRE(run_then_inject(Fault::kill, environment, stall_job).stalled);
  REQUIRE(run_then_inject(Fault::kill, environment, commit_the_stalled).committed);
  REQUIRE(environment.visible() == job_stakes().new_tree);
}

TEST_CASE("a job with a checkpoint survives any fault", "[faults][job]") {
  SweepOptions sweep = job_stakes();
  sweep.checkpoint_tree = {
      {"input", "40755 "},     {"input/a", "100644 old input/a"}, {"log", "100644 old log, first"},
      {"out", "40755 "},       {"out/draft", "100644 draft"},     {"out/one", "100644 1"},
      {"out/two", "100644 2"}, {"stale", "100644 old stale"},     {"state", "100644 halfway"}};
  sweep_one_and_two_targets(sweep, {}, checkpoint_and_commit);
}

TEST_CASE("a job that is held survives any fault", "[faults][job]") {
  sweep_one_and_two_targets(job_stakes(), {}, hold_job);
}

TEST_CASE("a job that stalls survives any fault", "[faults][job]") {
  sweep_one_and_two_targets(job_stakes(), {}, stall_job);
}

TEST_CASE("the commit of a stalled job survives any fault", "[faults][job]") {
  SweepOptions sweep = job_stakes();
  sweep.needs_scratch = true;
  sweep_one_and_two_targets(sweep, stall_job, commit_the_stalled);
}

TEST_CASE("the commit of two held targets survives any fault", "[faults][job]") {
  fail_every_call(in_two_targets(job_stakes()), hold_job, commit_held_transaction);
}

TEST_CASE("the rollback of two targets survives any fault", "[faults][job]") {
  fail_every_call(in_two_targets(job_stakes()), hold_job, roll_back_transaction);
}

// Both targets have all of their new entries, and only the decision is missing.
TEST_CASE("recovering two targets survives any fault", "[faults][job]") {
  fail_every_call(in_two_targets(job_stakes()), dying_at("done", commit_job), recover_all);
}

TEST_CASE("undoing two targets survives any fault", "[faults][job]") {
  fail_every_call(in_two_targets(job_stakes()), dying_at("marker", commit_job),
                  refusing_the_marker(recover_all));
}

}  // namespace
}  // namespace canny::test
