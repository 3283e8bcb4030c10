#include "cli/commands/tools.hpp"

#include <utility>

#include "cli/driver/transaction_options.hpp"
#include "cli/lookup/covered_target.hpp"
#include "cli/report/json.hpp"
#include "cli/report/json_documents.hpp"
#include "cli/report/progress.hpp"
#include "cli/report/receipt.hpp"
#include "job/process/environment.hpp"
#include "job/protocol/variables.hpp"
#include "job/text/print.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"
#include "txn/stored.hpp"

namespace canny {
namespace {

Json dry_run_document(const Path& target, const std::vector<Output>& outputs, const Statistics& totals) {
  Json list = Json::array();
  for (const Output& output : outputs) {
    list.push(Json::object({{"path", escape(output.path)},
                            {"change", name_of(output.kind)},
                            {"type", name_of_type(output.type)},
                            {"bytes", output.size}}));
  }
  return Json::document({{"outcome", "dry_run"},
                         {"target", escape(target.string())},
                         {"exit_status", 0},
                         {"statistics", to_json(totals)},
                         {"outputs", list}});
}

std::string_view verb_for(OutputKind kind) {
  switch (kind) {
    case OutputKind::added: return "add";
    case OutputKind::removed: return "remove";
    case OutputKind::moved: return "move to";
    default: return "replace";
  }
}

}  // namespace

Command with_tool_options(Command command) {
  command.options.push_back(dry_run_option());
  command.needs_watchdog = true;
  return with_writing_options(std::move(command));
}

TransactionOptions tool_options(const Invocation& invocation, const Path& target) {
  TransactionOptions options =
      transaction_options(invocation, {resolve_target(target)}, WriterKind::tool).front();
  if (!joins_job(target)) return options;
  if (invocation.has("hold")) {
    throw Error(ErrorKind::usage,
                "cannot hold a change inside a job's transaction, with which it stands or falls",
                "give --hold to the job instead");
  }
  if (invocation.has("keep-old") && options.keep_old.count() > 0) {
    throw Error(ErrorKind::usage, "cannot keep old versions for a change inside a job's transaction",
                "give --keep-old to the job instead");
  }
  options.keep_old = {};
  options.job.labels[enclosing_job_label] = environment_value(protocol::id_variable).value_or("");
  return options;
}

DryRunSink dry_run_sink(const TargetOptions& target) {
  // The listing reports wrong keys and a missing bucket, as the real run would.
  if (target.is_object_store()) list_transactions(target);
  return DryRunSink(target.path);
}

WorkspaceSink workspace_sink(CliDriver& driver) {
  const bool is_object_store = driver.transaction().branch(0).options().target.is_object_store();
  return WorkspaceSink(driver.workspace(),
                       is_object_store ? XattrPolicy::drop_and_warn : XattrPolicy::keep_if_supported);
}

int report_dry_run(const Invocation& invocation, const Path& target, const std::vector<Output>& outputs) {
  Statistics totals;
  for (const Output& output : outputs) {
    if (output.kind == OutputKind::removed) {
      ++totals.removed;
    } else {
      ++totals.entries;
      totals.bytes += output.size;
    }
  }
  if (invocation.has("json")) {
    print_line(dry_run_document(target, outputs, totals).dump());
    return 0;
  }
  for (const Output& output : outputs) {
    const Path path = output.path.starts_with('/') ? output.path : target / output.path;
    print_line(fmt::format("{:7} {}{}", verb_for(output.kind), escape(path.string()),
                           S_ISDIR(output.type) ? "/" : ""));
  }
  // print_message() flushes the buffered list first. log::notice() would not, and its line would appear too
  // early.
  if (log::enabled(log::Level::notice)) {
    print_message(fmt::format("dry run: {}; nothing was changed", describe_contents(totals)));
  }
  return 0;
}

}  // namespace canny
