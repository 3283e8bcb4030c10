#include "cli/commands/export_refresh.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <unordered_set>

#include "cli/receipts/receipt_store.hpp"
#include "job/text/parse.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

constexpr const char* fingerprints_note = "export.fingerprints";

struct EarlierExports {
  // This maps each path to the transaction whose output it is. In this order, a directory follows its
  // contents.
  std::map<std::string, std::string, std::greater<>> paths;
  std::unordered_set<uint64_t> fingerprints;
};

std::string value_of(const std::map<std::string, std::string>& values, const char* key) {
  return values.contains(key) ? values.at(key) : "";
}

EarlierExports earlier_exports(const std::string& job, const Path& directory) {
  const ReceiptStore store(ReceiptStore::Mode::read);
  EarlierExports earlier;
  for (const Receipt& receipt : store.latest_receipts(std::numeric_limits<size_t>::max())) {
    if (receipt.target != directory || value_of(receipt.job.labels, exported_job_label) != job) continue;
    for (const Output& output : store.outputs(receipt.id))
      earlier.paths[output.path] = value_of(receipt.job.labels, exported_id_label);
    for (const std::string& number : split(value_of(receipt.notes, fingerprints_note), ' '))
      earlier.fingerprints.insert(parse_number(number, 16));
  }
  return earlier;
}

// Never follows a symlink.
std::optional<InodeInfo> find(Workspace& workspace, const Path& path) {
  std::optional<InodeInfo> found = workspace.stat(root_inode);
  for (const Path& name : path) {
    if (!found || !found->attributes.is_directory()) return std::nullopt;
    found = workspace.lookup(found->id, name.native());
  }
  return found;
}

// Returns the paths that the transaction's outputs have in an export, and those of their directories. A
// complete copy stays while the job rewrites the file.
std::set<std::string> wanted_paths(const FoundTransaction& found) {
  const Receipt receipt = found.as_receipt();
  std::set<std::string> paths;
  for (const Output& output : outputs_of(found)) {
    if (output.kind == OutputKind::removed) continue;
    Path path(output.path);
    if (!receipt.other_targets.empty())
      path = export_directory_of(path.is_absolute() ? path : receipt.target / path);
    if (!output.complete)
      paths.insert((path.parent_path() / incomplete_name(path.filename().native())).native());
    for (Path above = path; !above.empty() && paths.insert(above.native()).second;)
      above = above.parent_path();
  }
  return paths;
}

bool is_selected(const Path& path, const std::vector<Path>& selection) {
  return selection.empty() || std::ranges::any_of(selection, [&](const Path& wanted) {
           return is_within(path, wanted) ||
                  path == wanted.parent_path() / incomplete_name(wanted.filename().native());
         });
}

// A directory that is not empty stays.
void remove_outdated(Workspace& workspace, const Path& path) {
  const InodeId parent = find(workspace, path.parent_path()).value().id;
  const InodeInfo inode = workspace.lookup(parent, path.filename().native()).value();
  if (!inode.attributes.is_directory()) {
    workspace.unlink(parent, path.filename().native());
  } else if (workspace.list(inode.id).empty()) {
    workspace.remove_directory(parent, path.filename().native());
  }
}

// Returns true if the entry is as an earlier export left it. It also makes such a directory writable.
bool claim_entry(Workspace& workspace, const std::string& path, const EarlierExports& earlier) {
  const std::optional<InodeInfo> inode = find(workspace, path);
  if (!inode) return false;
  const Attributes& attributes = inode->attributes;
  if (!attributes.is_directory()) {
    const std::string link_text = attributes.is_symlink() ? workspace.read_link(inode->id) : "";
    return earlier.fingerprints.contains(export_fingerprint(path, attributes, link_text));
  }
  if ((attributes.mode & S_IRWXU) != S_IRWXU)
    workspace.set_attributes(inode->id, {.permissions = attributes.permissions() | S_IRWXU});
  return true;
}

}  // namespace

std::string exported_job(const FoundTransaction& found) {
  return found.stored->scratch.empty() ? found.id : found.stored->scratch.filename().native();
}

std::string exported_interval(const FoundTransaction& found) {
  return found.stored->interval.empty() ? found.id : found.stored->interval;
}

ExportDestination prepare_refresh(const FoundTransaction& found, const Path& directory,
                                  const std::vector<Path>& selection, Workspace& workspace) {
  ExportDestination destination{workspace};
  if (workspace.list(root_inode).empty()) return destination;
  const EarlierExports earlier = earlier_exports(exported_job(found), directory);
  for (const auto& [path, transaction] : earlier.paths) {
    if (claim_entry(workspace, path, earlier)) destination.replaceable.insert(path);
  }
  // The manifest of a stalled transaction does not list what was saved, so nothing can be called outdated.
  if (earlier.paths.empty() || found.stored->state == ManifestState::stalled) return destination;
  const std::set<std::string> wanted = wanted_paths(found);
  const Receipt receipt = found.as_receipt();
  const Path top = receipt.other_targets.empty() ? receipt.target : Path("/");
  for (const auto& [path, transaction] : earlier.paths) {
    if (!is_selected(top / path, selection)) continue;
    if (transaction == exported_interval(found) && destination.replaceable.contains(path) &&
        !wanted.contains(path))
      remove_outdated(workspace, path);
  }
  return destination;
}

void remember_export(const ExportReport& report, Receipt& receipt) {
  receipt.notes[fingerprints_note] = fmt::format("{:x}", fmt::join(report.fingerprints, " "));
}

}  // namespace canny
