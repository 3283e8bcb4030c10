// Tests what the supervisor concludes from patterns, from the way a job ended, and from Slurm's answers.
#include <sys/wait.h>

#include <catch2/catch.hpp>

#include "job/api/front_end.hpp"
#include "job/api/options.hpp"
#include "job/policy/path_patterns.hpp"
#include "job/policy/result.hpp"
#include "job/protocol/string_list.hpp"
#include "job/slurm/scontrol.hpp"
#include "job/slurm/slurm_job.hpp"
#include "job/slurm/submission.hpp"
#include "txn/base/error.hpp"

namespace canny {

using Strings = std::vector<std::string>;

TEST_CASE("globs follow gitignore's rules") {
  const auto matches = [](const Strings& patterns, const char* file) {
    return PathPatterns(patterns, "/proj/out").match(file, false);
  };
  CHECK(matches({"*.log"}, "a/b/.c.log"));
  CHECK_FALSE(matches({"*.log"}, "a.log.1"));
  CHECK(matches({"logs/"}, "a/logs/b/c"));
  CHECK_FALSE(matches({"logs/"}, "a/logs"));
  CHECK(matches({"a/**/b"}, "a/b"));
  CHECK(matches({"a/**/b"}, "a/x/y/b"));
  CHECK_FALSE(matches({"a/*/b"}, "a/x/y/b"));
  CHECK_FALSE(matches({"a/b"}, "x/a/b"));
  CHECK_FALSE(matches({"a/**"}, "a"));
  CHECK_FALSE(matches({"*.log", "!keep.log"}, "keep.log"));
  CHECK(matches({"logs", "!keep.log"}, "logs/keep.log"));
  for (const char* anchored : {"/a", "./a", "/proj/out/a"}) {
    CHECK(matches({anchored}, "a"));
    CHECK_FALSE(matches({anchored}, "b/a"));
  }
  for (const char* hopeless : {"/", "!", "../a", "a/./b"}) CHECK_THROWS_AS(matches({hopeless}, "a"), Error);
}

TEST_CASE("a job that Slurm has ended is no success, whatever its status") {
  const auto [text, disposition] = GENERATE(table<const char*, Disposition>({
      {"JobState=RUNNING Reason=None Restarts=1", Disposition::commit},
      {"JobState=COMPLETING Reason=TimeLimit Restarts=1", Disposition::hold},
      {"JobState=COMPLETING Reason=NodeDown Restarts=1", Disposition::hold},
      {"JobState=COMPLETING Reason=None Restarts=1 PreemptTime=1700000000", Disposition::hold},
      {"JobState=COMPLETING Reason=BeginTime Restarts=2", Disposition::hold},
      {"JobState=COMPLETING Reason=None Restarts=1 PreemptTime=None", Disposition::rollback},
      {"JobName=x JobState=RUNNING\n JobState=COMPLETING Reason=None Restarts=1", Disposition::rollback},
  }));
  CAPTURE(text);
  const SlurmJobState slurm_state = SlurmJob{.restarts = 1}.slurm_state(SlurmJobInfo(text));
  const TransactionEnding ending = ending_for(classify_exit({.slurm_state = slurm_state}), JobPolicy());
  CHECK(ending.disposition == disposition);
  CHECK((ending.exit_status == 0) == (disposition == Disposition::commit));
}

TEST_CASE("a SIGTERM passes for a warning only if the controller says that the job still runs") {
  const auto outcome = [](SlurmJobState slurm_state, int status) {
    return classify_exit({.wait_status = W_EXITCODE(status, 0),
                          .slurm_state = slurm_state,
                          .was_sent_sigterm = true,
                          .is_batch_script = true})
        .outcome;
  };
  CHECK(outcome(SlurmJobState::running, 0) == JobOutcome::success);
  CHECK(outcome(SlurmJobState::running, 1) == JobOutcome::interrupted);
  CHECK(outcome(SlurmJobState::unknown, 0) == JobOutcome::interrupted);
}

TEST_CASE("a submission keeps the names of exported variables, and not their values") {
  CHECK(without_exported_values({"--export=ALL,A=1,B", "-c3", "--export", "C='x,y',D=2", "--expo=E=3"}) ==
        Strings{"--export=ALL,A,B", "-c3", "--export", "C,D", "--expo=E"});
  CHECK(without_exported_values({"--exclude=n1", "--export-file=a=b"}) ==
        Strings{"--exclude=n1", "--export-file=a=b"});
}

TEST_CASE("any list of strings survives encoding as one variable") {
  const Strings strings{"", "a b", "%", "%_", " ", "\n\xff"};
  CHECK(protocol::decode_list(protocol::encode_list(strings)) == strings);
}

}  // namespace canny
