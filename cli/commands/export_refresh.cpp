#include "cli/commands/export_refresh.hpp"

#include <sys/stat.h>

#include <limits>
#include <set>

#include <map>
#include "cli/receipts/receipt_store.hpp"

namespace canny {
namespace {

struct EarlierEntry {
  uint64_t size = 0;
  std::string transaction;  // The entry is a copy of this transaction's output.
};

using EarlierEntries = std::map<std::string, EarlierEntry>;  // The key is the path.

std::string label_of(const Receipt& receipt, const char* key) {
  return receipt.job.labels.contains(key) ? receipt.job.labels.at(key) : "";
}

EarlierEntries earlier_entries(const std::string& job, const Path& directory) {
  const ReceiptStore store(ReceiptStore::Mode::read);
  EarlierEntries entries;
  for (const Receipt& receipt : store.latest_receipts(std::numeric_limits<size_t>::max())) {
    if (receipt.target != directory || receipt.outcome != TransactionStatus::committed) continue;
    const bool is_same_job = label_of(receipt, exported_job_label) == job;
    for (const Output& output : store.outputs(receipt.id)) {
      if (is_same_job && output.kind != OutputKind::removed) {
        entries[output.path] = {output.size, label_of(receipt, exported_id_label)};
      } else if (output.type != S_IFDIR || output.kind == OutputKind::removed) {
        entries.erase(output.path);
      }
    }
  }
  return entries;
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
  std::set<std::string> paths;
  for (const Output& output : outputs_of(found)) {
    if (output.kind == OutputKind::removed) continue;
    const Path path(output.path);
    if (!output.complete)
      paths.insert((path.parent_path() / incomplete_name(path.filename().native())).native());
    for (Path above = path; !above.empty() && paths.insert(above.native()).second;)
      above = above.parent_path();
  }
  return paths;
}

// A file that the user has changed since the export stays, and so does a directory that is not empty.
void remove_outdated(Workspace& workspace, const Path& path, const EarlierEntry& entry) {
  const std::optional<InodeInfo> inode = find(workspace, path);
  if (!inode) return;
  const InodeId parent = find(workspace, path.parent_path()).value().id;
  if (inode->attributes.is_directory()) {
    if (workspace.list(inode->id).empty()) workspace.remove_directory(parent, path.filename().native());
  } else if (!inode->attributes.is_file() || inode->attributes.size == entry.size) {
    workspace.unlink(parent, path.filename().native());
  }
}

}  // namespace

std::string exported_job(const FoundTransaction& found) {
  return found.stored->scratch.empty() ? found.id : found.stored->scratch.filename().native();
}

ExportDestination prepare_refresh(const FoundTransaction& found, const Path& directory,
                                  Workspace& workspace) {
  ExportDestination destination{workspace};
  if (workspace.list(root_inode).empty()) return destination;
  const EarlierEntries earlier = earlier_entries(exported_job(found), directory);
  for (const auto& [path, entry] : earlier) {
    destination.replaceable.insert(path);
    const std::optional<InodeInfo> inode = find(workspace, path);
    if (inode && inode->attributes.is_directory() && (inode->attributes.mode & S_IRWXU) != S_IRWXU)
      workspace.set_attributes(inode->id, {.permissions = inode->attributes.permissions() | S_IRWXU});
  }
  // The manifest of a stalled transaction does not list what was saved, so nothing can be called outdated.
  if (earlier.empty() || found.stored->state == ManifestState::stalled) return destination;
  const std::set<std::string> wanted = wanted_paths(found);
  for (auto entry = earlier.rbegin(); entry != earlier.rend(); ++entry) {
    if (entry->second.transaction == found.id && !wanted.contains(entry->first))
      remove_outdated(workspace, entry->first, entry->second);
  }
  return destination;
}

}  // namespace canny
