#include <fmt/core.h>
#include <algorithm>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/export_refresh.hpp"
#include "cli/commands/inspection.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/commands/tools.hpp"
#include "cli/driver/driver.hpp"
#include "cli/lookup/lookup.hpp"
#include "cli/lookup/messages.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/object_url.hpp"
#include "txn/base/paths.hpp"
#include "txn/export/export.hpp"

namespace canny {
namespace {

int export_transaction(const Invocation& invocation) {
  // An export must see what it would replace, and a transaction in S3 sees no existing object.
  if (is_object_url(invocation.operands.at(1))) {
    throw Error(ErrorKind::usage, "an export cannot go to S3",
                "export to a directory, and upload that with canny cp");
  }
  const FoundTransaction found = find_transaction(invocation, invocation.operands.at(0));
  if (!found.stored) throw not_on_target_error(found);
  TransactionOptions options = tool_options(invocation, resolve(invocation.operands.at(1)));
  if (std::ranges::count(found.as_receipt().targets(), options.target.path) > 0) {
    throw Error(ErrorKind::usage,
                fmt::format("{} is the transaction's own target", escape(options.target.path.string())),
                "export it to another directory, or publish it with 'canny commit'");
  }
  options.job.labels[exported_job_label] = exported_job(found);
  options.job.labels[exported_id_label] = exported_interval(found);
  const Path directory = options.target.path;
  return run_tool_transaction(invocation, {std::move(options)}, [&](CliDriver& driver) {
    const Inspection inspection(invocation, found);
    const std::vector<Path> selection = inspection.locate_operands(invocation, 2);
    const ExportDestination copy = prepare_refresh(found, directory, selection, driver.workspace());
    const ExportReport report = export_outputs(inspection.output(), selection, copy);
    for (const Problem& target : inspection.output().left_out())
      log::warning("the export lacks the output for {}, which {}", escape(target.path), target.reason);
    driver.receipt().incomplete = report.incomplete;
    remember_export(report, driver.receipt());
  });
}

}  // namespace

Command export_command() {
  return with_writing_options({
      .name = "export",
      .summary = "Copy out what a running, held or dead transaction has",
      .examples = {{"canny export 81234 peek", "Look at what Slurm job 81234 has shipped so far."},
                   {"canny export 81234 peek logs md.cpt", "Take only one directory and one file."},
                   {"canny export f3c2a7 saved -t out",
                    "Save a dead job's output before 'canny recover' drops it."}},
      .description =
          "Copies a transaction's output into DIR, which is made if it is missing, and changes nothing "
          "in the transaction. A file that was still being written or shipped gets '.incomplete' added "
          "to its name. With several targets, the output of each goes under that target's whole path in "
          "DIR. With a PATH, only the output at or below that path is copied.\n"
          "A second export of the same job to DIR brings the copy up to date. An export replaces nothing "
          "else.",
      .operands = {"ID DIR [PATH...]", 2, OperandSpec::any},
      .options = {lookup_option(), from_option()},
      .needs_watchdog = true,
      .run = export_transaction,
  });
}

}  // namespace canny
