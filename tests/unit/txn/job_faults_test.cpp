// The faults of faults_test.cpp, for a job with several workers that goes through a checkpoint, a hold or a
// stall. The order of its calls differs from run to run.

#include "tests/unit/catch.hpp"
#include "tests/unit/txn/fault_sweep.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/merge/base_snapshot.hpp"
#include "txn/transaction.hpp"

namespace canny::test {
namespace {

void make_job_inputs(const TestEnvironment& environment) {
  for (const char* path : {"log", "state", "stale", "input/a"})
    environment.put(path, std::string("old ") + path);
}

void compute_first_part(const JobScript& job) {
  job.make("out", {S_IFDIR | 0755});
  job.write("out/one", "1");
  job.write("out/two", "2");
  job.write("out/draft", "draft");
  job.write("state", "halfway");
  job.write("log", ", first", Access::append);
}

// It renames and removes what has shipped, or what a checkpoint has published.
void compute_second_part(const JobScript& job) {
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

// A job's files wait a moment before they ship. Taking a snapshot ships them all at once.
void ship_now(Transaction& transaction) { static_cast<void>(transaction.snapshot_changes()); }

// Notes what the user is told if the ending fails.
void end_job(Transaction& transaction, ReportedOutcome& reported, const std::function<void()>& ending) {
  try {
    ending();
  } catch (const Error&) {
    reported.stalled = transaction.status() == TransactionStatus::stalled && !transaction.saved_in().empty();
    throw;
  }
}

void checkpoint_and_commit(const TestEnvironment& environment, FaultyStorage& storage,
                           ReportedOutcome& reported) {
  Transaction transaction(environment.options(storage));
  compute_first_part(JobScript(transaction));
  try {
    transaction.checkpoint();
    reported.checkpointed = true;
  } catch (const Error&) {
    if (transaction.status() != TransactionStatus::open) throw;
  }
  compute_second_part(JobScript(transaction));
  end_job(transaction, reported, [&] { transaction.commit(); });
  reported.committed = true;
}

void hold_job(const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome& reported) {
  Transaction transaction(environment.options(storage));
  compute_first_part(JobScript(transaction));
  ship_now(transaction);
  compute_second_part(JobScript(transaction));
  end_job(transaction, reported, [&] { transaction.hold(); });
  reported.held = true;
}

// The target takes no new hidden name after the first part, so the second is kept in scratch.
void stall_job(const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome& reported) {
  std::atomic<bool> is_full = false;
  storage.refuses = [&](Storage::Name name) { return is_full && is_hidden_name(name); };
  TransactionOptions options = environment.options(storage);
  options.target.retry_timeout =
      std::min<Duration>(options.target.retry_timeout, std::chrono::milliseconds(15));
  Transaction transaction(options);
  compute_first_part(JobScript(transaction));
  ship_now(transaction);
  is_full = true;
  compute_second_part(JobScript(transaction));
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
  fail_every_call(sweep, {}, checkpoint_and_commit);
}

TEST_CASE("a job that is held survives any fault", "[faults][job]") {
  fail_every_call(job_stakes(), {}, hold_job);
}

TEST_CASE("a job that stalls survives any fault", "[faults][job]") {
  fail_every_call(job_stakes(), {}, stall_job);
}

TEST_CASE("the commit of a stalled job survives any fault", "[faults][job]") {
  SweepOptions sweep = job_stakes();
  sweep.needs_scratch = true;
  fail_every_call(sweep, stall_job, commit_the_stalled);
}

}  // namespace
}  // namespace canny::test
