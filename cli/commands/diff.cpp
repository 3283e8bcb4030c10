#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/diff_text.hpp"
#include "cli/commands/inspection.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/lookup/messages.hpp"
#include "cli/report/json_documents.hpp"
#include "job/text/print.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

// The move or removal of a directory also concerns each path below it.
bool concerns(const PreviewChange& change, const Path& wanted) {
  const auto is_related = [&](const Path& path) {
    return is_within(path, wanted) || is_within(wanted, path);
  };
  if (change.kind == OutputKind::moved) return is_related(change.path) || is_related(change.from);
  return change.kind == OutputKind::removed ? is_related(change.path) : is_within(change.path, wanted);
}

std::string compare_versions(const Inspection& inspection, const PreviewChange& change) {
  if (change.kind == OutputKind::moved && !change.has_data) return "";
  std::optional<ExportItem> before = inspection.preview().old_version_of(change);
  if (before) before->path = inspection.display(change.from.empty() ? change.path : change.from);
  if (change.kind == OutputKind::removed) return unified_diff(before, std::nullopt);
  std::optional<ExportItem> after = inspection.preview().find(change.path).item;
  const std::string name = inspection.display(change.path);
  if (!after) {
    log::warning("{} has not shipped, or the job has moved or removed it", name);
    return "";
  }
  if (!after->is_complete && change.is_complete) log::warning("{} is incomplete", name);
  after->path = name;
  return unified_diff(before, after);
}

std::string describe_change(const Inspection& inspection, const PreviewChange& change) {
  const auto name = [&](const Path& path) {
    return inspection.display(path) + (change.type == S_IFDIR ? "/" : "");
  };
  return fmt::format("{:7}  {}{}{}", name_of(change.kind),
                     change.from.empty() ? "" : name(change.from) + " -> ", name(change.path),
                     change.is_complete ? "" : "  (incomplete)");
}

Json change_to_json(const Inspection& inspection, const PreviewChange& change) {
  const Json output = to_json(Output{.kind = change.kind, .type = change.type});
  return Json::object({{"path", inspection.display(change.path)},
                       {"change", name_of(change.kind)},
                       {"from", change.from.empty() ? Json() : Json(inspection.display(change.from))},
                       {"type", output["type"]},
                       {"size", change.size},
                       {"complete", change.is_complete}});
}

// Returns true if the transaction may have changes that canny cannot list, and says so.
bool warn_if_partial(const TransactionOutput& output) {
  for (const Problem& target : output.left_out())
    log::warning("the list lacks the changes in {}, which {}", escape(target.path), target.reason);
  const bool is_partial = std::ranges::any_of(
      output.branches(), [](const ReadableBranch& branch) { return branch.output->is_partial; });
  if (is_partial)
    log::notice("this is only what has reached the target so far, and may lack the job's latest changes");
  return is_partial || !output.left_out().empty();
}

int diff(const Invocation& invocation) {
  const FoundTransaction found = find_transaction(invocation, invocation.operands.front());
  if (!found.stored) throw not_on_target_error(found);
  const Inspection inspection(invocation, found);
  const std::vector<Path> paths = inspection.locate_operands(invocation, 1);
  std::vector<PreviewChange> changes = inspection.preview().changes();
  std::erase_if(changes, [&](const PreviewChange& change) {
    return !paths.empty() &&
           std::ranges::none_of(paths, [&](const Path& path) { return concerns(change, path); });
  });
  const bool is_partial = warn_if_partial(inspection.output());

  if (invocation.format() == OutputFormat::text) {
    const bool is_terminal = ::isatty(STDOUT_FILENO) != 0;
    for (const PreviewChange& change : changes) {
      print_line(describe_change(inspection, change));
      if (paths.empty()) continue;
      const std::string text = compare_versions(inspection, change);
      print_text(is_terminal ? escape_for_terminal(text) : text);
    }
    return 0;
  }
  // The changes are appended as text, because a tree of millions of JSON values would take gigabytes.
  print_text(Json::document({{"id", found.id}, {"partial", is_partial}}).dump_up_to("changes") + '[');
  for (const PreviewChange& change : changes) {
    Json item = change_to_json(inspection, change);
    if (!paths.empty()) item.set("diff", escape(compare_versions(inspection, change)));
    print_text((&change == changes.data() ? "" : ",") + item.dump());
  }
  print_line("]}");
  return 0;
}

}  // namespace

Command diff_command() {
  return {
      .name = "diff",
      .summary = "List what a transaction would add, change, move and remove",
      .examples = {{"canny diff f3c2a7", "List what the commit of a held transaction would do."},
                   {"canny diff f3c2a7 params.toml", "Compare one file with the version in the target."}},
      .description =
          "Lists the changes of a running, held, stalled or dead transaction, and changes nothing. With a "
          "PATH, it lists only the changes at or below that path, each with a unified diff of its text. A "
          "binary file, or one above 8 MiB, gets one line instead. The exit status is 0 whether or not "
          "there are changes.\n"
          "A running or dead transaction has only what has shipped.",
      .operands = {"ID [PATH...]", 1, OperandSpec::any},
      .options = {lookup_option(), from_option(), json_option()},
      .run = diff,
  };
}

}  // namespace canny
