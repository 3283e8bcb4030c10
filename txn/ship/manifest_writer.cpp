#include "txn/ship/manifest_writer.hpp"

#include <algorithm>

#include "txn/base/activity.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"
#include "txn/ship/next_action.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

OutputRecord record_of(const Inode& inode, const Dentry& name) {
  const StagingState& staging = inode.staging;
  const bool was_there = name.is_original || name.directory->dir->removed.contains(name.text);
  const bool has_moved = inode.is_old() && !name.is_original &&
                         ChangeTree::find_name(*inode.original.dentry->directory,
                                               inode.original.dentry->text) != inode.original.dentry;
  OutputRecord record{.id = inode.id,
                      .parent = name.directory->id,
                      .name = std::string(name.text),
                      .kind = has_moved   ? OutputKind::moved
                              : was_there ? OutputKind::changed
                                          : OutputKind::added,
                      .mode = inode.attributes.mode,
                      .size = inode.is_file() ? inode.attributes.size : 0,
                      .complete = true};
  if (!staging.location || &name != inode.committed_name()) return record;
  record.staged_in = staging.location.directory->id;
  if (staging.location.name != name.text) record.staged_name = staging.location.name;
  record.is_patch = inode.is_old() && !inode.will_be_replaced();
  record.complete = inode.references.writers == 0 && !has_unshipped_changes(inode);
  record.shipped_at = std::chrono::milliseconds(inode.transfer_stats.shipped_at_ms);
  record.transfer_time = inode.transfer_stats.transfer_time;
  record.hedged = inode.transfer_stats.was_hedged;
  return record;
}

}  // namespace

void ManifestWriter::start_reporting(std::function<Statistics()> statistics) {
  is_silent_ = false;
  reporter_ = start_thread([this, statistics = std::move(statistics)] {
    const activity::RoleScope heartbeat(activity::Role::heartbeat);
    Statistics logged;
    std::unique_lock lock(mutex_);
    while (!hushed_.wait_for(lock, 1s, [&] { return is_silent_; })) {
      try {
        if (const Statistics now = statistics(); now != logged) {
          std::string bytes;
          encode(ProgressRecord{Timestamp::now(), logged = now}, bytes);
          manifest_.append(bytes);
        }
        manifest_.sync();
      } catch (const std::exception& error) {
        log::debug("{}", error.what());
      }
    }
  });
}

void ManifestWriter::stop_reporting() {
  if (!reporter_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    is_silent_ = true;
  }
  hushed_.notify_all();
  reporter_.join();
}

void ManifestWriter::log_path(Inode& directory) {
  std::vector<Inode*> unlogged;
  for (Inode* at = &directory; at->is_old() && !at->dir->manifest.is_logged;
       at = at->current_location().directory)
    unlogged.push_back(at);
  if (unlogged.empty()) return;
  std::string bytes;
  for (; !unlogged.empty(); unlogged.pop_back()) {
    const Inode& inode = *unlogged.back();
    inode.dir->manifest.is_logged = true;
    const StagedLocation place = inode.current_location();
    encode(directories_[inode.id] = {inode.id, place.directory->id, place.name}, bytes);
  }
  manifest_.append(bytes);
}

void ManifestWriter::log_staging_directory(TreeLock& lock, Inode& directory) {
  if (!directory.is_old() || directory.dir->manifest.may_hold_slots) return;
  log_path(directory);
  std::string bytes;
  directories_.at(directory.id).holds_slots = true;
  encode(directories_.at(directory.id), bytes);
  manifest_.append(bytes);
  {
    const TreeUnlock unlocked(lock);
    manifest_.sync();
  }
  directory.dir->manifest.may_hold_slots = true;
}

void ManifestWriter::restore_manifest(TreeLock& lock) {
  const ManifestPresence presence = (TreeUnlock(lock), manifest_.look());
  if (presence == ManifestPresence::present) return;
  if (presence == ManifestPresence::taken_over) return (TreeUnlock(lock), manifest_.confirm());
  log::warning("something has deleted the manifest of transaction {}; canny writes it again", transaction());
  is_ownership_in_doubt_ = is_ownership_in_doubt_ || presence == ManifestPresence::missing;
  (TreeUnlock(lock), manifest_.recreate());
  // A directory's record must follow its parent's.
  std::string bytes;
  std::set<InodeId> written{root_inode};
  for (const auto& [id, record] : directories_) {
    std::vector<InodeId> chain;
    for (InodeId at = id; written.insert(at).second; at = directories_.at(at).parent) chain.push_back(at);
    for (; !chain.empty(); chain.pop_back()) encode(directories_.at(chain.back()), bytes);
  }
  manifest_.append(bytes);
  record_staged();
  const TreeUnlock unlocked(lock);
  manifest_.sync();
}

void ManifestWriter::record_staged() {
  tree_.for_each([&](Inode& inode) {
    if (inode.staging.location && !inode.staging.may_not_exist) append_record_of(inode);
  });
}

void ManifestWriter::append(const OutputRecord& output, const Dentry& name) {
  log_path(*name.directory);
  std::string bytes;
  encode(output, bytes);
  manifest_.append(bytes);
}

void ManifestWriter::record(Inode& inode) {
  inode.transfer_stats.shipped_at_ms = static_cast<uint32_t>(since(began_) / 1ms);
  append_record_of(inode);
}

void ManifestWriter::append_record_of(Inode& inode) {
  const Dentry* name = inode.committed_name();
  if (name != nullptr && inode.staging.location) {
    log_path(*inode.staging.location.directory);
    return append(record_of(inode, *name), *name);
  }
  // A pen, or a directory on its way out, is no output, but the way to some leads through it.
  OutputRecord record{.id = inode.id};
  if (inode.dir && inode.staging.location) {
    log_path(*inode.staging.location.directory);
    record.name = inode.staging.location.name;
    record.staged_in = inode.staging.location.directory->id;
  }
  std::string bytes;
  encode(record, bytes);
  manifest_.append(bytes);
}

void ManifestWriter::record_changes_without_data() {
  std::string withdrawals;
  for (const InodeId id : std::exchange(rest_, {})) encode(OutputRecord{.id = id}, withdrawals);
  manifest_.append(withdrawals);
  for_each_output([&](OutputRecord record, const Dentry& name) {
    const Inode& inode = *name.inode;
    if (record.staged_in != no_inode && inode.references.writers == 0 && !inode.transfer_stats.was_hedged)
      return;
    if (record.kind == OutputKind::removed || &name != inode.committed_name()) {
      if (record.kind != OutputKind::removed) record.same_as = inode.id;
      rest_.push_back(record.id = tree_.reserve_id());
    }
    record.complete = true;
    append(record, name);
  });
}

void ManifestWriter::for_each_output(const Visitor& visit) const {
  tree_.for_each([&](const Inode& inode) {
    for (const Dentry* name = inode.names; name != nullptr && !inode.change.is_direct; name = name->next) {
      const bool is_changed =
          !name->is_original || inode.change.is_edited || !inode.dirty_attributes().empty();
      if (is_changed && !name->is_temp && (inode.is_old() || inode.staging.location))
        visit(record_of(inode, *name), *name);
    }
    if (!inode.dir) return;
    for (const auto& [text, name] : inode.dir->removed) {
      if (inode.dir->children.contains(text) ||
          (name.inode->names != nullptr && !name.inode->names->is_original))
        continue;
      const Attributes& was = *name.inode->original.attributes;
      visit({.parent = inode.id,
             .name = text,
             .kind = OutputKind::removed,
             .mode = was.mode,
             .size = was.is_file() ? was.size : 0,
             .complete = true},
            name);
    }
  });
}

void ManifestWriter::visit_outputs(const OutputVisitor& visit) const {
  for_each_output([&](const OutputRecord& record, const Dentry& name) {
    visit(output_of(record, ChangeTree::path_of(*name.directory, name.text)));
  });
}

}  // namespace canny
