// What the supervisor decides from patterns, from a job's end and from what Slurm says.
#include <sys/wait.h>

#include <catch2/catch.hpp>

#include "cli/job/globs.hpp"
#include "cli/job/verdict.hpp"
#include "cli/slurm/submission.hpp"
#include "spank-plugin/protocol.hpp"

namespace canny {

using Words = std::vector<std::string>;

TEST_CASE("globs follow gitignore's rules") {
  const auto matches = [](const Words& patterns, const char* file) {
    return Globs(patterns, "/proj/out").match(file, false);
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
  const Fate fate = SlurmJob{.restarts = 1}.fate(JobRecord(text));
  const Ending ending = ending_for(judge({.fate = fate}), Settings());
  CHECK(ending.disposition == disposition);
  CHECK((ending.status == 0) == (disposition == Disposition::commit));
}

TEST_CASE("a SIGTERM passes for a warning only if the controller says that the job still runs") {
  const auto outcome = [](Fate fate, int status) {
    return judge({.wait_status = W_EXITCODE(status, 0),
                  .fate = fate,
                  .was_sent_sigterm = true,
                  .is_batch_script = true})
        .outcome;
  };
  CHECK(outcome(Fate::running, 0) == Outcome::success);
  CHECK(outcome(Fate::running, 1) == Outcome::interrupted);
  CHECK(outcome(Fate::unknown, 0) == Outcome::interrupted);
}

TEST_CASE("a submission keeps the names of exported variables, and not their values") {
  CHECK(without_exported_values({"--export=ALL,A=1,B", "-c3", "--export", "C='x,y',D=2", "--expo=E=3"}) ==
        Words{"--export=ALL,A,B", "-c3", "--export", "C,D", "--expo=E"});
  CHECK(without_exported_values({"--exclude=n1", "--export-file=a=b"}) ==
        Words{"--exclude=n1", "--export-file=a=b"});
}

TEST_CASE("any words survive the trip through a variable") {
  const Words words{"", "a b", "%", "%_", " ", "\n\xff"};
  CHECK(spank::decode_words(spank::encode_words(words)) == words);
}

}  // namespace canny
