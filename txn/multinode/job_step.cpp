#include "txn/multinode/job_step.hpp"

#include <sys/stat.h>

#include <cerrno>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "txn/exec/retry.hpp"
#include "txn/publish/logged_directories.hpp"
#include "txn/publish/part_logs.hpp"

namespace canny {
namespace {

// Creates a directory under the name of the part's snapshot, unless the snapshot exists already. A node that
// was only suspended then fails to write its snapshot, and so deletes what it has staged in the meantime.
void fence_part(const Directory& rendezvous_directory, PartNumber part) {
  const Directory trees = rendezvous_directory.open_directory(rendezvous::part_snapshot_directory);
  if (!trees.at(std::to_string(part)).exists()) trees.make_directory(std::to_string(part), S_IRWXU);
}

std::vector<std::string> read_direct_paths(const Directory& trees, PartNumber part) {
  std::istringstream text;
  ignore_missing([&] { text.str(rendezvous::read_file(trees, rendezvous::direct_paths_file(part))); });
  std::vector<std::string> paths;
  for (std::string path; std::getline(text, path, '\0');) paths.push_back(path);
  return paths;
}

}  // namespace

JobStep::JobStep(Transaction& transaction, PartNumber first_part, uint32_t parts, Duration timeout)
    : transaction_(transaction), target_(transaction.target()) {
  const StepParameters parameters{transaction.id(), first_part, parts, timeout};
  if (transaction.shared_directory() != nullptr) {
    coordinator_.emplace(target_, parameters, std::nullopt);
    return;
  }
  transaction.workspace().begin_step();
  try {
    BaseSnapshot base = transaction.snapshot_changes();
    base_ = base.version;
    coordinator_.emplace(target_, parameters, std::move(base.bytes));
  } catch (const std::exception&) {
    Workspace::StaleNames stale;
    transaction.workspace().end_step(stale);
    throw;
  }
}

MergeReport JobStep::finish() {
  MergeReport report;
  if (transaction_.shared_directory() == nullptr) {
    discard_incomplete_parts();
    merge_complete_parts(report);
    transaction_.workspace().end_step(report.stale);
  }
  coordinator_->remove_directory();
  return report;
}

void JobStep::discard_incomplete_parts() {
  const StepParameters& parameters = coordinator_->parameters();
  std::set<PartNumber> parts;
  for (uint32_t index = 0; index < parameters.parts; ++index) {
    if (!coordinator_->peers()[index].is_complete()) parts.insert(parameters.first_part + index);
  }
  if (parts.empty()) return;
  for (const PartNumber part : parts)
    retry_transient(target_.options(), [&] { fence_part(coordinator_->directory(), part); });
  delete_slots_of(parts);
}

void JobStep::delete_slots_of(const std::set<PartNumber>& parts) {
  // A part may have slots in the target's root, in the old directories that its log names, and in any
  // directory that the coordinator had staged before the step.
  const std::string& id = coordinator_->parameters().transaction;
  ManifestContents logged;
  add_unmerged_records(target_, id, WithOutputs::no, logged);
  LoggedDirectories old_directories(target_, logged);
  std::vector<Transaction::OpenDirectory> directories{[&] { return target_.root_ref(); }};
  for (const auto& [number, record] : logged.directories) {
    if (record.may_hold_slots)
      directories.emplace_back([&old_directories, each = number] { return old_directories.find(each); });
  }
  for (Transaction::OpenDirectory& staged : transaction_.staged_directories(base_))
    directories.push_back(std::move(staged));

  std::vector<std::vector<std::string>> slots(directories.size());
  target_.pool().for_each(directories.size(), [&](size_t i) {
    retry_transient(target_.options(), [&] {
      const DirectoryRef directory = directories[i]();
      if (!directory) return;
      for (DirectoryItem& item : directory->list()) {
        if (parts.contains(part_of_slot(item.name, id))) slots[i].push_back(std::move(item.name));
      }
    });
  });
  for (size_t i = 0; i < directories.size(); ++i) {
    if (slots[i].empty()) continue;
    const DirectoryRef directory = directories[i]();
    if (!directory) continue;  // The job's script has removed the directory, with the slots in it.
    delete_entries(target_, directory, slots[i]);
    // The deletion must be durable before the logs are deleted, because only the logs lead to these slots.
    directory->sync();
  }
}

void JobStep::merge_complete_parts(MergeReport& report) {
  const std::vector<PeerState>& peers = coordinator_->peers();
  std::optional<Directory> trees;
  retry_transient(target_.options(), [&] {
    trees = rendezvous::find_uncached(coordinator_->directory(), rendezvous::part_snapshot_directory);
  });
  std::vector<std::string> snapshots(peers.size());
  std::vector<std::vector<std::string>> direct_paths(peers.size());
  target_.pool().for_each(peers.size(), [&](size_t i) {
    if (!peers[i].is_complete()) return;
    if (!trees) throw IoError(ENOENT, "find", "the other nodes' changes");
    const auto part = static_cast<PartNumber>(coordinator_->parameters().first_part + i);
    retry_transient(target_.options(), [&] {
      snapshots[i] = rendezvous::read_file(*trees, std::to_string(part));
      if (transaction_.workspace().has_direct_files()) direct_paths[i] = read_direct_paths(*trees, part);
    });
  });
  for (const std::vector<std::string>& paths : direct_paths)
    transaction_.workspace().expect_direct_changes(paths, report.stale);
  for (size_t i = 0; i < peers.size(); ++i) {
    if (peers[i].is_complete())
      transaction_.merge_part(std::move(snapshots[i]), base_, peers[i].heartbeat.node_name, report);
  }
}

}  // namespace canny
