// Connects a command line of `canny run` to the job library.
#pragma once

#include <memory>
#include <utility>

#include "cli/arguments/command.hpp"
#include "cli/driver/driver.hpp"
#include "cli/driver/transaction_options.hpp"
#include "cli/report/progress.hpp"
#include "cli/settings/target.hpp"
#include "job/api/front_end.hpp"
#include "job/api/options.hpp"
#include "txn/base/log.hpp"

namespace canny {

class CliFrontEnd final : public JobFrontEnd {
 public:
  explicit CliFrontEnd(const Invocation& invocation) : invocation_(invocation) {}

  [[nodiscard]] TargetOptions make_target(const Path& path) const override {
    return canny::make_target(invocation_.settings, path);
  }

  [[nodiscard]] std::vector<TransactionOptions> transaction_options(
      const std::vector<Path>& targets) const override {
    return canny::transaction_options(invocation_, targets, WriterKind::job);
  }

  void show_stage_in(const Transaction& transaction, const ProgressDisplay::Fraction& fraction_read,
                     const std::function<void()>& work) const override {
    const std::atomic<CommitPhase> phase = CommitPhase::shipping;
    std::optional<ProgressDisplay> display;
    if (log::enabled(log::Level::notice))
      display.emplace([&] { return transaction.statistics(); }, fraction_read, phase, describe_stage_in);
    work();
  }

  void show_seeding(const ProgressDisplay::Source& progress,
                    const std::function<void()>& work) const override {
    const std::atomic<CommitPhase> phase = CommitPhase::shipping;
    std::optional<ProgressDisplay> display;
    // The total is not known while the target is being listed.
    const auto fraction = [&] { return progress().entries > 0 ? std::optional(1.0) : std::nullopt; };
    if (log::enabled(log::Level::notice)) display.emplace(progress, fraction, phase, describe_seeding);
    work();
  }

  [[nodiscard]] std::unique_ptr<TransactionDriver> begin_transaction(std::vector<TransactionOptions> options,
                                                                     PrivateNotes notes) const override {
    return std::make_unique<CliDriver>(invocation_, std::move(options), std::move(notes));
  }

 private:
  const Invocation& invocation_;
};

inline RunOptions run_options(const Invocation& invocation) {
  return {.command = invocation.operands,
          .targets = invocation.values("target"),
          .hold = invocation.has("hold"),
          .give_up_after = invocation.settings.give_up_after,
          .policy = invocation.settings.job,
          .requested = {.json_receipt = invocation.has("json"),
                        .retries = invocation.has("retries"),
                        .capture = invocation.has("capture"),
                        .checkpoint_on = invocation.has("checkpoint-on"),
                        .direct = invocation.has("direct"),
                        .temp = invocation.has("temp"),
                        .input = invocation.has("input"),
                        .stage_in = invocation.has("stage-in"),
                        .continuation = invocation.has("continue") && invocation.settings.continues,
                        .keep_old = invocation.has("keep-old") && invocation.settings.keep_old.count() > 0,
                        .checksums = invocation.has("checksums") && invocation.settings.checksums}};
}

}  // namespace canny
