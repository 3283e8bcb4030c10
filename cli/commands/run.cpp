

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/driver/front_end.hpp"
#include "job/api/front_end.hpp"
#include "job/api/options.hpp"
#include "job/supervisor/run_job.hpp"

namespace canny {
namespace {

int run(const Invocation& invocation) { return run_job(run_options(invocation), CliFrontEnd(invocation)); }

}  // namespace

Command run_command() {
  return with_writing_options({
      .name = "run",
      .summary = "Run a command as a transaction",
      .examples = {{"canny run -t /proj/run7 -- ./simulate -o /proj/run7", "Publish only if it succeeds."},
                   {"canny run --on-failure=hold --direct '*.log' -- make",
                    "Watch the logs grow, and keep a failed build."},
                   {"canny run --checkpoint-on '*.cpt' -- gmx mdrun", "Commit at each checkpoint."},
                   {"canny run --continue -- ./train", "Go on from what an interruption left held."},
                   {"canny run --input reads --stage-in ~/env -- ./align", "Read inputs at full speed."},
                   {"canny run -t s3://lab/run7 -- ./simulate",
                    "Start in an empty directory, and commit it to S3."}},
      .description =
          "Runs COMMAND unchanged. What it writes in the target goes to local scratch and travels to the "
          "target in the background, hidden. It appears there only if COMMAND succeeds.\n"
          "The job gets $CANNY_TXN, the transaction's id, and $CANNY_OUT, the path of the target as the job "
          "sees it. $CANNY_OUT_2 and so on are any further targets. A GLOB is relative to each target and "
          "follows gitignore's rules.\n"
          "With the target s3://BUCKET/PREFIX, the job starts in $CANNY_OUT, which is empty, and $OLDPWD is "
          "the directory where canny was started.\n"
          "The exit status is 0 after a commit, and the job's own if it failed.",
      .operands = {"-- COMMAND...", 1, OperandSpec::any, true},
      .options = {{"target", "DIR",
                   "Where the output goes (default: the working directory); repeat it for up to 16", "t",
                   true}},
      .settings = {"on-failure", "keep-evidence", "on-interrupt", "continue", "wait-for-parent", "retries",
                   "capture", "node-timeout", "checkpoint-on", "direct", "temp", "input", "stage-in"},
      .run = run,
  });
}

}  // namespace canny
