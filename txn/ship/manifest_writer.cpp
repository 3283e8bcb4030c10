#include "txn/ship/manifest_writer.hpp"

#include <set>

#include "txn/api/tuning.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"
#include "txn/ship/checksums.hpp"
#include "txn/ship/next_action.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

OutputKind kind_of(const Inode& inode, const Dentry& name) REQUIRES(tree_mutex) {
  if (inode.is_old() && !name.is_original) {
    const Dentry* original = inode.original.dentry;
    const DentryMap& siblings = original->directory->dir->unpacked;
    const auto found = siblings.find(original->text);
    if (found == siblings.end() || &found->second != original) return OutputKind::moved;
  }
  const bool name_existed = name.is_original || name.directory->dir->removed.contains(name.text);
  return name_existed ? OutputKind::changed : OutputKind::added;
}

// A receipt needs this to follow the checksums of earlier checkpoints to their new paths.
std::string old_path_of(const ChangeTree& tree, const Dentry& original) REQUIRES(tree_mutex) {
  return tree.options().checksums ? ChangeTree::old_path_of(original) : "";
}

void add_old_extents(const Inode& inode, OutputRecord& record) REQUIRES(tree_mutex) {
  std::vector<Extent> extents;
  for (const FileRange& range : inode.content->within({0, inode.original.attributes->size})) {
    if (range.location == RangeLocation::original) extents.push_back({range.offset, range.length});
  }
  if (extents.size() > tuning::max_logged_old_extents) return;
  record.old_inode_number = inode.original.attributes->inode_number;
  record.old_extents = std::move(extents);
}

OutputRecord record_of(const ChangeTree& tree, const Inode& inode, const Dentry& name) REQUIRES(tree_mutex) {
  const StagingState& staging = inode.staging;
  OutputRecord record{.id = inode.id,
                      .parent = name.directory->id,
                      .name = std::string(name.text),
                      .kind = kind_of(inode, name),
                      .mode = inode.attributes.mode,
                      .size = inode.is_file() ? inode.attributes.size : 0,
                      .complete = true,
                      .sha256 = known_checksum(inode)};
  if (record.kind == OutputKind::moved) record.old_path = old_path_of(tree, *inode.original.dentry);
  if (!staging.location || &name != inode.committed_name()) return record;
  record.staged_in = staging.location.directory->id;
  if (staging.location.name != name.text) record.staged_name = staging.location.name;
  record.is_patch = inode.is_old() && !inode.will_be_replaced();
  if (record.is_patch && name.is_original && inode.content) add_old_extents(inode, record);
  record.complete = inode.references.writers == 0 && !has_unshipped_changes(inode);
  record.shipped_at = std::chrono::milliseconds(inode.transfer_stats.shipped_at_ms);
  record.transfer_time = inode.transfer_stats.transfer_time;
  record.hedged = inode.transfer_stats.was_hedged;
  return record;
}

}  // namespace

void ManifestWriter::start_reporting(std::function<Statistics()> statistics) {
  const MutexLock lock(reporter_mutex_);
  should_stop_ = false;
  reporter_ = start_thread([this, statistics = std::move(statistics)] { report_until_stopped(statistics); });
}

void ManifestWriter::report_until_stopped(const std::function<Statistics()>& statistics) {
  const activity::CallRoleScope heartbeat(activity::CallRole::heartbeat);
  const auto should_stop = [&]() REQUIRES(reporter_mutex_) { return should_stop_; };
  Statistics logged;
  MutexLock lock(reporter_mutex_);
  for (bool is_last = false; !is_last;) {
    is_last = stop_requested_.wait_for(lock, tuning::progress_report_interval, should_stop);
    try {
      const Statistics now = is_last ? logged : statistics();
      report(now, now != std::exchange(logged, now), is_last);
    } catch (const std::exception& error) {
      log::debug("{}", error.what());
    }
  }
}

// At the end, the caller of stop_reporting() decides whether the manifest is synced.
void ManifestWriter::report(const Statistics& statistics, bool has_changed, bool is_last) {
  std::string progress;
  encode(ProgressRecord{Timestamp::now(), statistics}, progress);
  {
    TreeLock lock(tree_);
    if (is_last && !sink_.uses_output_log()) return;
    if (has_changed) sink_.add(progress);
    sink_.flush(lock, [&]() REQUIRES(tree_mutex) {
      sink_.add(encode_directories() + progress);
      append_staged();
    });
  }
  if (is_last) return;
  manifest_.sync();
  name_log_.update(has_changed, [&](const Visitor& visit) REQUIRES(tree_mutex) {
    tree_.inspect_touched([&](const Inode& inode) REQUIRES(tree_mutex) { visit_outputs_of(inode, visit); });
  });
}

void ManifestWriter::stop_reporting() {
  if (!reporter_.joinable()) return;
  {
    const MutexLock lock(reporter_mutex_);
    should_stop_ = true;
  }
  stop_requested_.notify_all();
  reporter_.join();
}

// Logs an old directory and those of its ancestors that have no record yet.
void ManifestWriter::log_path(Inode& directory) {
  tree_.mark_touched(directory);
  std::vector<Inode*> unlogged;
  for (Inode* at = &directory; at->is_old() && !at->dir->manifest.is_logged;
       at = at->current_location().directory)
    unlogged.push_back(at);
  if (unlogged.empty()) return;
  std::string bytes;
  for (; !unlogged.empty(); unlogged.pop_back()) {
    const Inode& inode = *unlogged.back();
    inode.dir->manifest.is_logged = true;
    const StagedLocation location = inode.current_location();
    directories_[inode.id] = {inode.id, location.directory->id, location.name};
    encode(directories_[inode.id], bytes);
  }
  sink_.add_directories(bytes);
}

void ManifestWriter::log_staging_directory(TreeLock& lock, Inode& directory) {
  if (!directory.is_old() || directory.dir->manifest.may_hold_slots) return;
  log_path(directory);
  std::string bytes;
  directories_.at(directory.id).may_hold_slots = true;
  encode(directories_.at(directory.id), bytes);
  manifest_.append(bytes);
  {
    const TreeUnlock unlocked(lock);
    manifest_.sync();
  }
  directory.dir->manifest.may_hold_slots = true;
}

void ManifestWriter::restore_manifest(TreeLock& lock) {
  const ManifestPresence presence = without_lock(lock, [&] { return manifest_.probe_presence(); });
  if (presence == ManifestPresence::present) return;
  if (presence == ManifestPresence::taken_over) {
    const TreeUnlock unlocked(lock);
    manifest_.confirm_ownership();  // This throws the error that describes the takeover.
    return;
  }
  log::warning("something has deleted the manifest of transaction {}; canny writes it again", transaction());
  if (presence == ManifestPresence::missing) is_ownership_in_doubt_ = true;
  without_lock(lock, [&] { manifest_.recreate(); });
  manifest_.append(encode_directories());
  record_staged();
  const TreeUnlock unlocked(lock);
  manifest_.sync();
}

// A directory's record must come after its parent's record.
std::string ManifestWriter::encode_directories() const {
  std::string bytes;
  std::set<InodeId> written{root_inode};
  for (const auto& [id, record] : directories_) {
    std::vector<InodeId> chain;
    for (InodeId at = id; written.insert(at).second; at = directories_.at(at).parent) chain.push_back(at);
    for (; !chain.empty(); chain.pop_back()) encode(directories_.at(chain.back()), bytes);
  }
  return bytes;
}

void ManifestWriter::record_staged() {
  sink_.restart_in_manifest([this]() REQUIRES(tree_mutex) { append_staged(); });
}

void ManifestWriter::append_staged() {
  tree_.inspect_touched([&](const Inode& inode) REQUIRES(tree_mutex) {
    if (inode.staging.location && !inode.staging.may_not_exist) append_record_of(inode);
  });
}

void ManifestWriter::append(const OutputRecord& output, const Dentry& name) {
  log_path(*name.directory);
  std::string bytes;
  encode(output, bytes);
  sink_.add(bytes);
}

void ManifestWriter::record(Inode& inode) {
  inode.transfer_stats.shipped_at_ms = static_cast<uint32_t>(since(began_) / 1ms);
  append_record_of(inode);
}

void ManifestWriter::append_record_of(const Inode& inode) {
  const Dentry* name = inode.committed_name();
  if (name != nullptr && inode.staging.location) {
    log_path(*inode.staging.location.directory);
    append(record_of(tree_, inode, *name), *name);
    return;
  }
  // A shard or a removed directory is not an output, but it is logged because staged files may be below it.
  OutputRecord record{.id = inode.id};
  if (inode.dir && inode.staging.location) {
    log_path(*inode.staging.location.directory);
    record.name = inode.staging.location.name;
    record.staged_in = inode.staging.location.directory->id;
  }
  std::string bytes;
  encode(record, bytes);
  sink_.add(bytes);
}

void ManifestWriter::record_changes_without_data() {
  if (sink_.uses_output_log()) record_staged();
  std::string cancellations;
  for (const InodeId id : ids_without_data_) encode(OutputRecord{.id = id}, cancellations);
  ids_without_data_.clear();
  manifest_.append(cancellations);
  const Visitor record_if_needed = [&](OutputRecord record, const Dentry& name) REQUIRES(tree_mutex) {
    const Inode& inode = *name.inode;
    // An entry keeps its slot when it is renamed, so no worker has logged its new name.
    const bool is_current = record.staged_in != no_inode && inode.references.writers == 0 &&
                            !inode.transfer_stats.was_hedged &&
                            !is_slot_of(inode.staging.location.name, transaction());
    if (is_current) return;
    if (record.kind == OutputKind::removed || &name != inode.committed_name()) {
      if (record.kind != OutputKind::removed) record.hard_link_of = inode.id;
      record.id = tree_.reserve_id();
      ids_without_data_.push_back(record.id);
    }
    record.complete = true;
    append(record, name);
  };
  tree_.for_each_touched([&](const Inode& inode)
                             REQUIRES(tree_mutex) { visit_outputs_of(inode, record_if_needed); });
}

// Visits the changed names of an inode, and the names that were removed from it if it is a directory.
void ManifestWriter::visit_outputs_of(const Inode& inode, const Visitor& visit) const {
  for (const Dentry* name = inode.names; name != nullptr && !inode.change.is_direct; name = name->next) {
    const bool is_changed = !name->is_original || inode.change.is_edited || !inode.dirty_attributes().empty();
    if (is_changed && !name->is_temp && (inode.is_old() || inode.staging.location))
      visit(record_of(tree_, inode, *name), *name);
  }
  if (!inode.dir) return;
  for (const auto& [text, name] : inode.dir->removed) {
    if (inode.dir->has_child(text) || (name.inode->names != nullptr && !name.inode->names->is_original))
      continue;
    const Attributes& original = *name.inode->original.attributes;
    visit({.parent = inode.id,
           .name = text,
           .kind = OutputKind::removed,
           .mode = original.mode,
           .size = original.is_file() ? original.size : 0,
           .complete = true,
           .old_path = old_path_of(tree_, name)},
          name);
  }
}

void ManifestWriter::visit_outputs(const OutputVisitor& visit) const {
  const Visitor convert = [&](const OutputRecord& record, const Dentry& name) REQUIRES(tree_mutex) {
    visit(output_of(record, ChangeTree::path_of(*name.directory, name.text)));
  };
  tree_.inspect_touched([&](const Inode& inode) REQUIRES(tree_mutex) { visit_outputs_of(inode, convert); });
}

}  // namespace canny
