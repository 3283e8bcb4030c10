
#include <memory>
#include <utility>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/driver/driver.hpp"
#include "cli/driver/transaction_options.hpp"
#include "cli/settings/target.hpp"
#include "job/api/front_end.hpp"
#include "job/api/options.hpp"
#include "job/supervisor/run_job.hpp"

namespace canny {
namespace {

class CliFrontEnd final : public JobFrontEnd {
 public:
  explicit CliFrontEnd(const Invocation& invocation) : invocation_(invocation) {}

  [[nodiscard]] TargetOptions make_target(const Path& path) const override {
    return canny::make_target(invocation_.settings, path);
  }

  [[nodiscard]] TransactionOptions transaction_options(const Path& target) const override {
    return canny::transaction_options(invocation_, target, WriterKind::job);
  }

  [[nodiscard]] std::unique_ptr<TransactionDriver> begin_transaction(TransactionOptions options,
                                                                     PrivateNotes notes) const override {
    return std::make_unique<CliDriver>(invocation_, std::move(options), std::move(notes));
  }

 private:
  const Invocation& invocation_;
};

int run(const Invocation& invocation) {
  const RunOptions options{.command = invocation.operands,
                           .target = invocation.value("target"),
                           .hold = invocation.has("hold"),
                           .give_up_after = invocation.settings.give_up_after,
                           .policy = invocation.settings.job,
                           .requested = {.json_receipt = invocation.has("json"),
                                         .retries = invocation.has("retries"),
                                         .checkpoint_on = invocation.has("checkpoint-on"),
                                         .direct = invocation.has("direct"),
                                         .temp = invocation.has("temp")}};
  return run_job(options, CliFrontEnd(invocation));
}

}  // namespace

Command run_command() {
  return with_writing_options({
      .name = "run",
      .summary = "Run a command as a transaction",
      .examples = {{"canny run -t /proj/run7 -- ./simulate -o /proj/run7", "Publish only if it succeeds."},
                   {"canny run --on-failure=hold --direct '*.log' -- make",
                    "Watch the logs grow, and keep a failed build."},
                   {"canny run --checkpoint-on '*.cpt' -- gmx mdrun", "Commit at each checkpoint."}},
      .description =
          "Runs COMMAND unchanged. What it writes in the target goes to local scratch and travels to the "
          "target in the background, hidden. It appears there only if COMMAND succeeds.\n"
          "The job gets $CANNY_TXN, the transaction's id, and $CANNY_OUT, the path of the target as the job "
          "sees it. A GLOB is relative to the target and follows gitignore's rules.\n"
          "The exit status is 0 after a commit, and the job's own if it failed.",
      .operands = {"-- COMMAND...", 1, OperandSpec::any, true},
      .options = {{"target", "DIR", "Where the output goes (default: the working directory)", "t"}},
      .settings = {"on-failure", "on-interrupt", "retries", "capture", "node-timeout", "checkpoint-on",
                   "direct", "temp"},
      .run = run,
  });
}

}  // namespace canny
