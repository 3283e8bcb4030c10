#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/inspection.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/lookup/messages.hpp"
#include "cli/receipts/receipt_store.hpp"
#include "cli/report/json.hpp"
#include "job/text/print.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

// Stops the reading of a large file once nobody takes the output, as after `| head`.
struct ClosedStdout {};

// Prints the JSON piece by piece, because a file may be larger than memory.
void print_file_as_json(const ExportItem& file) {
  const Json known =
      Json::object({{"path", file.path}, {"size", file.attributes.size}, {"complete", file.is_complete}});
  print_text(known.dump_up_to("content") + '"');
  read_with_holes(file, [](std::string_view bytes) {
    const std::string quoted = Json(escape(bytes)).dump();
    print_text(std::string_view(quoted).substr(1, quoted.size() - 2));
    if (std::ferror(stdout) != 0) throw ClosedStdout();
  });
  print_text("\"}");
}

// The `path` of each file must be printable. main() reports a failed write.
void print_files(const std::vector<ExportItem>& files, OutputFormat format) {
  try {
    if (format == OutputFormat::text) {
      for (const ExportItem& file : files) {
        read_with_holes(file, [](std::string_view bytes) {
          print_text(bytes);
          if (std::ferror(stdout) != 0) throw ClosedStdout();
        });
      }
      return;
    }
    print_text(Json::document().dump_up_to("files") + '[');
    for (const ExportItem& file : files) {
      if (&file != files.data()) print_text(",");
      print_file_as_json(file);
    }
    print_line("]}");
  } catch (const ClosedStdout&) {
    log::debug("standard output is closed");
  }
}

ExportItem file_to_print(const Inspection& inspection, const std::string& operand) {
  const Path path = inspection.locate(operand, Preview::FollowLast::yes);
  const std::string name = inspection.display(path);
  PreviewEntry entry = inspection.preview().find(path);
  if (entry.state == PreviewEntry::State::removed) {
    for (const PreviewChange& change : inspection.preview().changes()) {
      if (change.kind != OutputKind::moved || !is_within(path, change.from)) continue;
      throw Error(ErrorKind::usage,
                  fmt::format("the transaction moves {} to {}", inspection.display(change.from),
                              inspection.display(change.path)));
    }
    throw Error(ErrorKind::usage, "the transaction removes " + name);
  }
  if (!entry.item)
    throw Error(ErrorKind::usage, name + " has not shipped, or the job has moved or removed it");
  if (entry.item->attributes.is_directory()) throw Error(ErrorKind::usage, name + " is a directory");
  if (!entry.item->attributes.is_file()) throw Error(ErrorKind::usage, name + " is not a regular file");
  if (!entry.item->is_complete)
    log::warning("{} is incomplete: its end may be missing, and missing bytes before that read as zeros",
                 name);
  if (entry.is_partial && entry.state == PreviewEntry::State::old)
    log::notice(
        "no data for {} has shipped, so these are the bytes that the target has; the job may have changed "
        "them",
        name);
  entry.item->path = name;
  return std::move(*entry.item);
}

// The operand may be the path that the receipt gives, an absolute path, or one from the working directory.
ExportItem kept_end_of(const std::string& operand, const Evidence& evidence, const Receipt& receipt) {
  const Path given(operand);
  for (const Path& path : {given.is_absolute() ? resolve(given) : (receipt.target / given).lexically_normal(),
                           resolve_target(given)}) {
    for (const auto& [name, end] : evidence.ends) {
      if ((name.starts_with('/') ? Path(name) : receipt.target / name) != path) continue;
      const auto listed = std::ranges::find(evidence.discarded, name, &Output::path);
      const bool is_whole = listed != evidence.discarded.end() && listed->size == end.size();
      if (!is_whole) log::notice("the rollback has kept only the end of {}", escape(name));
      return {.path = escape(name),
              .attributes = {.size = end.size(), .mode = S_IFREG},
              .is_complete = is_whole,
              .read = [&text = end](const DataSink& sink) { sink(0, text); }};
    }
  }
  throw Error(ErrorKind::usage,
              fmt::format("{} has been rolled back, and nothing of {} was kept", receipt.id, escape(operand)),
              fmt::format("'canny show {}' lists the files whose ends were kept", receipt.id));
}

// Handles a transaction that is no longer on its target.
int cat_from_ended_transaction(const Invocation& invocation, const FoundTransaction& found) {
  const Receipt receipt = found.as_receipt();
  if (receipt.outcome == TransactionStatus::committed)
    throw Error(ErrorKind::usage, not_on_target_error(found).what(), "read its files there");
  const Evidence evidence = ReceiptStore(ReceiptStore::Mode::read).evidence(found.id);
  if (evidence.empty()) throw not_on_target_error(found);
  std::vector<ExportItem> files;
  for (size_t i = 1; i < invocation.operands.size(); ++i)
    files.push_back(kept_end_of(invocation.operands[i], evidence, receipt));
  print_files(files, invocation.format());
  return 0;
}

int cat(const Invocation& invocation) {
  const FoundTransaction found = find_transaction(invocation, invocation.operands.front());
  if (!found.stored) return cat_from_ended_transaction(invocation, found);
  const Inspection inspection(invocation, found);
  std::vector<ExportItem> files;
  for (size_t i = 1; i < invocation.operands.size(); ++i)
    files.push_back(file_to_print(inspection, invocation.operands[i]));
  print_files(files, invocation.format());
  return 0;
}

}  // namespace

Command cat_command() {
  return {
      .name = "cat",
      .summary = "Print a file as a transaction's commit would leave it",
      .examples = {{"canny cat f3c2a7 results/energy.txt", "Read one file of a held transaction."},
                   {"canny cat 81234 md.log | tail", "See what Slurm job 81234 has shipped of its log."}},
      .description =
          "Prints files of a running, held, stalled or dead transaction, and changes nothing. A PATH is "
          "relative to the target, or absolute. It may also be relative to the working directory, if it "
          "then leads into a target.\n"
          "A running or dead transaction has only what has shipped. canny warns if a file is incomplete. "
          "After a rollback, it prints the ends of the few files that were kept as evidence.",
      .operands = {"ID PATH...", 2, OperandSpec::any},
      .options = {lookup_option(), from_option(), json_option()},
      .run = cat,
  };
}

}  // namespace canny
