// Tests what the supervisor concludes from patterns, from the way a job ended, and from Slurm's answers.
#include <sys/wait.h>

#include "job/api/front_end.hpp"
#include "job/api/options.hpp"
#include "job/policy/glob_spelling.hpp"
#include "job/policy/path_patterns.hpp"
#include "job/policy/result.hpp"
#include "job/process/variables.hpp"
#include "job/protocol/string_list.hpp"
#include "job/slurm/job_identity.hpp"
#include "job/slurm/path_pattern.hpp"
#include "job/slurm/scontrol.hpp"
#include "job/slurm/script_arguments.hpp"
#include "job/slurm/slurm_job.hpp"
#include "job/slurm/submission.hpp"
#include "job/slurm/submit_options.hpp"
#include "tests/unit/catch.hpp"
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

TEST_CASE("a glob means the same with braces, and with spaces or quotes around it") {
  const std::string glob = GENERATE("*.{log,err}", "{*.log,*.e{rr,x}}", " *.{log,err}\r", "'*.{log,err}'",
                                    "\u201c*.{log,err}\u201d", "{/proj/out/,}{,d/}*.{log,err}");
  CAPTURE(glob);
  const PathPatterns patterns({glob, "other"}, "/proj/out");
  CHECK_FALSE(patterns.match("d/a.txt", false));
  CHECK(patterns.unmatched() == Strings{glob, "other"});
  CHECK(patterns.match("d/a.log", false));
  CHECK(patterns.match("d/a.err", false));
  CHECK(patterns.unmatched() == Strings{"other"});
  CHECK(pattern_warnings("temp", {glob}, {"/proj/out"}).empty());
}

TEST_CASE("braces without a comma, and escaped characters, match themselves") {
  for (const auto& [glob, name] :
       {std::pair{"{a}", "{a}"}, {"{a,b", "{a,b"}, {"\\{a,b}", "{a,b}"}, {"a\\ ", "a "}}) {
    const PathPatterns patterns({glob}, "/proj/out");
    CHECK(patterns.match(name, false));
    CHECK_FALSE(patterns.match("a", false));
  }
  std::string huge;
  for (int i = 0; i < 60; ++i) huge += "{a,b}";
  CHECK_THROWS_WITH(expand_braces(huge), Catch::Matchers::ContainsSubstring("1,024"));
}

TEST_CASE("a glob that is probably a mistake draws a hint, and is not widened") {
  for (const char* glob : {"*.log,*.err", "*.log *.err", "*.{err, log}", "'*'", "'*.log", "out/*.log",
                           "./out/*.log", "/usr/bin/*.log", "{1..3}.log"}) {
    CAPTURE(glob);
    CHECK(pattern_warnings("temp", {glob}, {"/proj/out"}).size() == 1);
    CHECK_FALSE(PathPatterns({glob}, "/proj/out").match("1.log", false));
  }
  CHECK(pattern_warnings("temp", {"My Results/", "a,b", "out/", "/tmp/", "/logs/*.log"}, {"/proj/out"})
            .empty());
}

TEST_CASE("a path keeps its meaning from the submission to the job") {
  const auto variable = [](const std::string& name) {
    return name == "V" ? std::optional<std::string>("~5%j$x") : std::nullopt;
  };
  for (const auto& [typed, meant] : {std::pair{"$V/a", "./~5%j$x/a"},
                                     {"a${V}b", "a~5%j$xb"},
                                     {"%%j$$V", "%j$V"},
                                     {"100%/$5/a%20b$", "100%/$5/a%20b$"}}) {
    CHECK(expand_in_job(expand_at_submission(typed, variable).pattern) == meant);
  }
  for (const char* bad : {"$W", "${V:-x}", "$(date)", "${V", "out-%N", "~no-such-user/a", "$SLURM_PROCID"})
    CHECK_THROWS_AS(expand_at_submission(bad, variable), Error);
}

TEST_CASE("a setting spells variables and dollar signs as a job's target does") {
  const auto variable = [](const std::string& name) {
    return name == "V" ? std::optional<std::string>("$x") : std::nullopt;
  };
  CHECK(expand_variables("/$V${V}a/$$V$$$V/%j%%$5$", variable) == "/$x$xa/$V$$x/%j%%$5$");
  CHECK_FALSE(expand_variables("/$V/$W", variable));
}

TEST_CASE("Slurm's own options are found in any spelling, and the command line overrides the script") {
  const std::string script =
      "#!/bin/sh\n#SBATCH -N 3 --chdir='a b' # -N 4\n\n#SBATCH --mem=1\ntrue\n#SBATCH -N 5\n";
  CHECK(SubmitOptions({}, script).value("nodes", 'N') == "3");
  CHECK(SubmitOptions({}, script).value("chdir", 'D') == "a b");
  CHECK_FALSE(SubmitOptions({}, script).value("mem-per-cpu"));
  for (const Strings& arguments :
       {Strings{"-Dx"}, Strings{"-D", "x"}, Strings{"--chdir", "x"}, Strings{"--chd=x"}})
    CHECK(SubmitOptions(arguments, script).value("chdir", 'D') == "x");
}

TEST_CASE("a script may use its arguments without naming them") {
  for (const char* script : {"for f; do\n", "  for f do\n", "for f\ndo\n"}) CHECK(may_use_arguments(script));
  CHECK_FALSE(may_use_arguments("for f in a b; do\n"));
}

TEST_CASE("a running job whose restart count is only a guess does not pass for requeued") {
  const SlurmJob job{.are_restarts_certain = false};
  CHECK(job.slurm_state(SlurmJobInfo("JobState=RUNNING Restarts=1")) == SlurmJobState::running);
  CHECK(job.slurm_state(SlurmJobInfo("JobState=COMPLETING Restarts=1")) == SlurmJobState::requeued);
}

TEST_CASE("a new script overrides the options that were derived from the old one") {
  Submission submission{.options = {"--partition=p", "--time=5", "--job-name=j"}, .script = "#SBATCH -t 5\n"};
  submission.replace_script("#SBATCH -t 50\n");
  CHECK(submission.options == Strings{"--partition=p", "--job-name=j"});
}

TEST_CASE("a job that Slurm has ended is no success, whatever its status") {
  const auto [text, disposition] = GENERATE(table<const char*, Disposition>({
      {"JobState=RUNNING Reason=None Restarts=1", Disposition::commit},
      {"JobState=COMPLETING Reason=TimeLimit Restarts=1", Disposition::hold},
      {"JobState=COMPLETING Reason=NodeDown Restarts=1", Disposition::hold},
      {"JobState=COMPLETING Reason=None Restarts=1 PreemptTime=1700000000", Disposition::hold},
      {"JobState=COMPLETING Reason=BeginTime Restarts=2", Disposition::hold},
      {"JobState=COMPLETING Reason=None Restarts=1 PreemptTime=None", Disposition::rollback},
      {"JobState=RUNNING Restarts=1 TimeLimit=01:00:00 StartTime=100 EndTime=320 PreemptTime=200 "
       "SuspendTime=250",
       Disposition::hold},
      {"JobState=RUNNING Restarts=1 TimeLimit=UNLIMITED StartTime=100 EndTime=320 PreemptTime=200",
       Disposition::hold},
      {"JobState=COMPLETING Reason=None Restarts=1 PreemptTime=200 SuspendTime=250", Disposition::rollback},
      {"JobState=COMPLETING Reason=None Restarts=1 PreemptTime=300 SuspendTime=250", Disposition::hold},
      {"JobName=x JobState=RUNNING\n JobState=COMPLETING Reason=None Restarts=1", Disposition::rollback},
  }));
  CAPTURE(text);
  const SlurmJobState slurm_state = SlurmJob{.restarts = 1}.slurm_state(SlurmJobInfo(text));
  const TransactionEnding ending = ending_for(classify_exit({.slurm_state = slurm_state}), JobPolicy());
  CHECK(ending.disposition == disposition);
  CHECK((ending.exit_status == 0) == (disposition == Disposition::commit));
}

TEST_CASE("a job's record is found among those of its array, and free text hides no field") {
  const SlurmJobInfo info(
      "JobId=8 ArrayJobId=7 ArrayTaskId=1 JobName=a\n   Restarts=0\n\n"
      "JobId=7 ArrayJobId=7 ArrayTaskId=2 JobName=a\n   Restarts=3 Odd=two words\n"
      "   SubmitLine=sbatch --wrap cd x\nWorkDir=wrong\n   WorkDir=/a b\n\n",
      "7");
  const JobIdentity identity = JobIdentity::from(7, info).value_or(JobIdentity());
  CHECK(identity.name() == "7_2");
  CHECK(identity.restarts == 3);
  CHECK(info.field("WorkDir") == "/a b");
  CHECK_FALSE(JobIdentity::from(9, info));
}

TEST_CASE("a script's arguments are recovered after exec, or are known to be unknown") {
  const Strings running{"canny", "run", "--", "app", "a b", "c"};
  const auto arguments = [&](const char* text, unsigned release) {
    return script_call_of(SlurmJobInfo(text), running, release).arguments;
  };
  CHECK(arguments("Command=/d/job.sh a b c", 2205) == Strings{"a b", "c"});
  CHECK_FALSE(arguments("Command=/d/job.sh", 2411));
  CHECK(arguments("Command=/d/job.sh\n   SubmitLine=sbatch --output=x/job.sh ./job.sh a b c", 2511) ==
        Strings{"a b", "c"});
  CHECK(arguments("Command=/d/job.sh\n   SubmitLine=sbatch job.sh", 2511) == Strings{});
  CHECK_FALSE(arguments("Command=/d/job.sh\n   SubmitLine=sbatch -J job.sh job.sh", 2511));
  CHECK(may_use_arguments("exec app \"${1}\""));
  CHECK_FALSE(may_use_arguments("exec app $HOME $$"));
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
