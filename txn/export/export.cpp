#include "txn/export/export.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "txn/base/escape.hpp"
#include "txn/base/paths.hpp"
#include "txn/export/export_writer.hpp"
#include "txn/export/transaction_output.hpp"

namespace canny {
namespace {

// Returns the indices of the entries to export, and removes from `unmatched` each path that has one. A new
// directory above a selected path is exported too, because its mode may be what keeps the files private.
std::vector<size_t> select_entries(const ReadableBranch& branch, const std::vector<Path>& selection,
                                   std::vector<Path>& unmatched) {
  std::vector<size_t> selected;
  const std::vector<PendingEntry>& entries = branch.output->entries;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!entries[i].has_data) continue;
    if (!selection.empty()) {
      const Path path = branch.path() / entries[i].path;
      const auto is_below = [&](const Path& wanted) { return is_within(wanted, path); };
      if (!is_within_any(path, selection) && std::ranges::none_of(selection, is_below)) continue;
      std::erase_if(unmatched, [&](const Path& wanted) { return is_within(path, wanted); });
    }
    selected.push_back(i);
  }
  return selected;
}

}  // namespace

Path export_directory_of(const Path& target) { return target.relative_path(); }

ExportReport export_outputs(const TransactionOutput& output, const std::vector<Path>& selection,
                            const ExportDestination& destination) {
  std::vector<Path> unmatched = selection;
  std::vector<std::vector<size_t>> selected;
  for (const ReadableBranch& branch : output.branches())
    selected.push_back(select_entries(branch, selection, unmatched));
  if (!unmatched.empty()) {
    throw Error(ErrorKind::usage, "the transaction has no new data for " + escape(unmatched.front().native()),
                "'canny diff' lists what it changes, and 'canny cat' also prints a moved or unchanged file");
  }
  ExportWriter writer(destination);
  for (size_t i = 0; i < selected.size(); ++i) {
    const ReadableBranch& branch = output.branches()[i];
    writer.write(branch.target->pool(), branch.directory, selected[i].size(),
                 [&](size_t each) { return branch.output->item(selected[i][each]); });
  }
  return writer.finish();
}

}  // namespace canny
