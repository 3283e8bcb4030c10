#include "txn/ship/plan_builder.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <unordered_map>

#include "txn/api/tuning.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"
#include "txn/ship/next_action.hpp"
#include "txn/tree/attributes.hpp"
#include "txn/tree/external_block.hpp"

namespace canny {
namespace {

void extend(std::vector<Extent>& extents, Extent next) {
  if (!extents.empty() && extents.back().end() == next.offset) {
    extents.back().length += next.length;
  } else if (next.length > 0) {
    extents.push_back(next);
  }
}

Patch patch_of(const Inode& inode) REQUIRES(tree_mutex) {
  Patch patch{.size = inode.attributes.size,
              .is_append = !inode.change.was_overwritten,
              .old_size = inode.original.attributes->size};
  const uint64_t kept_size = std::min(patch.size, patch.old_size);
  uint64_t covered = 0;
  const auto note_gap_up_to = [&](uint64_t end) {
    if (covered < std::min(end, kept_size))
      extend(patch.erased, {covered, std::min(end, kept_size) - covered});
  };
  for (const FileRange& range : inode.content->all()) {
    note_gap_up_to(range.offset);
    covered = range.end();
    if (range.location != RangeLocation::original) extend(patch.written, range);
  }
  note_gap_up_to(kept_size);
  return patch;
}

EntryDetails details_of(const Inode& old) REQUIRES(tree_mutex) {
  return {.expected = old.version_known_to_job(),
          .expected_may_be_stale = !old.dir && !old.original.is_revalidated && !old.change.is_edited};
}

// Returns the output that the writer closed last, or null.
const Inode* find_last_closed(const ChangeTree& tree) REQUIRES(tree_mutex) {
  InodeId last = no_inode;
  uint64_t highest = 0;
  tree.inspect_touched([&](const Inode& inode) REQUIRES(tree_mutex) {
    const bool is_output = (!inode.is_old() || inode.change.is_edited) && inode.committed_name() != nullptr;
    if (!is_output || inode.change.close_order <= highest) return;
    last = inode.id;
    highest = inode.change.close_order;
  });
  return tree.find(last);
}

class PlanBuilder {
 public:
  PlanBuilder(ChangeTree& tree, std::string_view transaction) : tree_(tree), transaction_(transaction) {}

  Plan run() REQUIRES(tree_mutex) {
    last_closed_ = find_last_closed(tree_);
    if (last_closed_ != nullptr) plan_.last_close_order = last_closed_->change.close_order;
    tree_.for_each_touched([&](const Inode& inode) REQUIRES(tree_mutex) { scan(inode); });
    index_of(tree_.root());
    tree_.for_each_touched([&](const Inode& inode) REQUIRES(tree_mutex) {
      if (inode.dir) {
        if (is_changed_directory(inode)) index_of(inode);
      } else if (inode.is_old()) {
        add_old_file(inode);
      } else {
        add_new_file(inode);
      }
    });
    while (!unfilled_directories_.empty()) {
      const Inode& directory = *unfilled_directories_.back();
      unfilled_directories_.pop_back();
      fill_directory_entry(directory);
    }
    restore_directory_times();
    note_old_directory_times();
    plan_.is_undo = !tree_.options().undoes.empty();
    plan_.next_slot = tree_.next_id();
    return std::move(plan_);
  }

 private:
  void scan(const Inode& inode) REQUIRES(tree_mutex) {
    const bool is_shipped = !inode.is_old() || inode.change.is_edited;
    const Dentry* name = inode.committed_name();
    if (is_shipped && name != nullptr && (!inode.staging.location || has_unshipped_changes(inode))) {
      throw Error(ErrorKind::io,
                  "internal error: " + escape(ChangeTree::path_of(inode)) + " has not shipped");
    }
    if (!inode.dir) return;
    if (inode.dir->sharding.shard_of != nullptr && inode.staging.location)
      shards_[inode.dir->sharding.shard_of].push_back(&inode);
    for (const auto& [text, removed] : inode.dir->removed) removed_names_[removed.inode].push_back(&removed);
  }

  EntryIndex append(PlanEntry entry) {
    plan_.entries.push_back(std::move(entry));
    return static_cast<EntryIndex>(plan_.entries.size() - 1);
  }

  // Returns a directory's index in the plan. Its entry is filled in later, so that a deep tree needs no
  // recursion.
  EntryIndex index_of(const Inode& directory) {
    const auto [found, is_new] = indices_.try_emplace(&directory);
    if (is_new) {
      found->second = append({});
      unfilled_directories_.push_back(&directory);
    }
    return found->second;
  }

  EntryLocation location_of(const Dentry& name) {
    return {index_of(*name.directory), std::string(name.text)};
  }
  EntryLocation location_of(const StagedLocation& location) {
    return {index_of(*location.directory), location.name};
  }
  EntryLocation new_slot(const Inode& directory) REQUIRES(tree_mutex) {
    return {index_of(directory), slot_name(transaction_, tree_.reserve_id())};
  }
  [[nodiscard]] static bool is_in_slot(const Inode& inode) REQUIRES(tree_mutex) {
    const Dentry* name = inode.committed_name();
    return name == nullptr ||
           inode.staging.location != StagedLocation{name->directory, std::string(name->text)};
  }

  [[nodiscard]] bool is_changed_directory(const Inode& inode) const REQUIRES(tree_mutex) {
    if (!inode.is_old()) return inode.staging.location && (is_in_slot(inode) || inode.defers_attributes());
    // Even a file that came and went may have changed the directory's time, which an undo should restore.
    const bool has_time_to_keep = tree_.options().keep_old.count() > 0 && inode.names != nullptr &&
                                  inode.attributes.modified != inode.original.attributes->modified;
    return removed_names_.contains(&inode) || !inode.dirty_attributes().empty() || has_time_to_keep;
  }

  PlanEntry staged_entry(const Inode& inode) REQUIRES(tree_mutex) {
    PlanEntry entry{.type = inode.attributes.type()};
    const Dentry* name = inode.committed_name();
    if (name == nullptr) {
      entry.action = PlanAction::discard;
      entry.slot = location_of(inode.staging.location);
    } else if (is_in_slot(inode)) {
      entry.action = PlanAction::add;
      entry.slot = location_of(inode.staging.location);
      entry.to = location_of(*name);
    } else {
      entry.action = PlanAction::staged;
      entry.from = location_of(inode.staging.location);
    }
    return entry;
  }

  PlanEntry removal_entry(const Dentry& name, const Dentry* new_name) REQUIRES(tree_mutex) {
    const Inode& inode = *name.inode;
    PlanEntry entry{
        .type = inode.attributes.type(), .from = location_of(name), .is_recursive = name.is_recursive};
    if (!name.is_recursive && !inode.change.is_direct) entry.mutable_details() = details_of(inode);
    const Dentry* replacement = tree_.find_name(*name.directory, name.text);
    if (new_name != nullptr) {
      entry.action = PlanAction::move;
      entry.to = location_of(*new_name);
    } else if (name.directory->names == nullptr && name.directory->id != root_inode) {
      entry.action = PlanAction::remove_with_parent;
      return entry;
    } else {
      const bool is_overwritten =
          replacement != nullptr && !replacement->is_temp && !replacement->inode->dir && !inode.dir;
      entry.action = is_overwritten ? PlanAction::replace : PlanAction::remove;
    }
    entry.slot =
        new_slot(entry.action == PlanAction::replace ? next_shard_of(*name.directory) : *name.directory);
    return entry;
  }

  // Returns the directory's shards in turn, or the directory itself if it has none.
  const Inode& next_shard_of(const Inode& directory) {
    const auto found = shards_.find(&directory);
    if (found == shards_.end()) return directory;
    std::vector<const Inode*>& shards = found->second;
    std::rotate(shards.begin(), shards.begin() + 1, shards.end());
    return *shards.front();
  }

  void fill_directory_entry(const Inode& inode) REQUIRES(tree_mutex) {
    PlanEntry entry{.type = S_IFDIR};
    if (!inode.is_old()) {
      entry = staged_entry(inode);
    } else if (removed_names_.contains(&inode)) {
      entry = removal_entry(*inode.original.dentry, inode.names);
    } else if (inode.id != root_inode) {
      entry.from = location_of(*inode.original.dentry);
    }
    const bool remains = inode.id == root_inode || inode.committed_name() != nullptr;
    if (remains && (inode.is_old() || inode.defers_attributes()) && !inode.dirty_attributes().empty()) {
      entry.mutable_details().new_attributes = inode.dirty_attributes();
      if (inode.is_old()) entry.mutable_details().expected = *inode.original.attributes;
    }
    plan_.entries[indices_.at(&inode)] = std::move(entry);
  }

  // The commit's own renames in a directory change its mtime, so the plan must set the job's mtime again.
  void restore_directory_times() REQUIRES(tree_mutex) {
    std::vector<bool> is_changed_by_commit(plan_.entries.size());
    for (const PlanEntry& entry : plan_.entries) {
      is_changed_by_commit[entry.slot.directory] = true;
      is_changed_by_commit[entry.to.directory] = true;
      if (entry.patch() != nullptr) is_changed_by_commit[entry.patch()->data.directory] = true;
    }
    for (const auto& [inode, index] : indices_) {
      const bool has_time = inode->change.dirty.modified || keeps_implied_time(tree_, *inode);
      if (is_changed_by_commit[index] && has_time && inode->names != nullptr) {
        plan_.entries[index].mutable_details().new_attributes.modified = inode->attributes.modified;
      }
    }
  }

  void note_old_directory_times() REQUIRES(tree_mutex) {
    for (const auto& [inode, index] : indices_) {
      if (inode->is_old()) plan_.old_directory_times.push_back({index, inode->original.attributes->modified});
    }
    std::ranges::sort(plan_.old_directory_times, {}, &DirectoryTime::directory);
  }

  void add_link(EntryIndex source, const Dentry& name) REQUIRES(tree_mutex) {
    append({.action = PlanAction::link,
            .type = name.inode->attributes.type(),
            .slot = new_slot(*name.directory),
            .to = location_of(name),
            .source = source});
  }

  void add_new_file(const Inode& inode) REQUIRES(tree_mutex) {
    if (!inode.staging.location) return;
    const Dentry* name = inode.committed_name();
    const bool is_appendable = inode.is_file() && !inode.change.was_overwritten && name != nullptr &&
                               name->next == nullptr && !name->directory->dir->removed.contains(name->text);
    if (!is_in_slot(inode) && name->next == nullptr && !is_appendable && &inode != last_closed_) return;
    PlanEntry entry = staged_entry(inode);
    entry.is_append_only = is_appendable;
    const EntryIndex index = append(std::move(entry));
    if (&inode == last_closed_) plan_.last_closed_file = index;
    for (; name != nullptr && name->next != nullptr; name = name->next) {
      if (!name->next->is_temp) add_link(index, *name->next);
    }
  }

  void add_old_file(const Inode& inode) REQUIRES(tree_mutex) {
    std::vector<const Dentry*> removed =
        removed_names_.contains(&inode) ? removed_names_.at(&inode) : std::vector<const Dentry*>{};
    std::vector<const Dentry*> kept;
    std::vector<const Dentry*> added;
    for (const Dentry* name = inode.names; name != nullptr; name = name->next) {
      if (name->is_temp) continue;
      if (name->is_original) {
        kept.push_back(name);
      } else {
        added.push_back(name);
      }
    }
    if (inode.will_be_replaced()) {
      removed.insert(removed.end(), kept.begin(), kept.end());
      for (const Dentry* name : removed) append(removal_entry(*name, nullptr));
      add_new_file(inode);
      return;
    }

    const bool is_patched = inode.change.is_edited && inode.attributes.links > 0;
    const bool is_altered = is_patched || (inode.attributes.links > 0 && !inode.dirty_attributes().empty());
    if (inode.staging.location && !is_patched)
      append({.action = PlanAction::discard, .type = S_IFREG, .slot = location_of(inode.staging.location)});

    // The first plan entry represents the inode. It gets the patch and the attributes, and it is the source
    // of new hard links.
    const auto first =
        static_cast<EntryIndex>(add_entries_for_names(inode, kept, removed, added, is_altered));
    for (const Dentry* name : added) add_link(first, *name);
    if (!is_altered || first == 0) return;
    EntryDetails details = details_of(inode);
    details.new_attributes = inode.dirty_attributes();
    if (is_patched) {
      details.patch = patch_of(inode);
      if (inode.staging.location) details.patch->data = location_of(inode.staging.location);
    }
    plan_.entries[first].mutable_details() = std::move(details);
    if (&inode == last_closed_) plan_.last_closed_file = first;
  }

  // Adds entries for the names that an old file has lost. Each lost name is paired with a new one as a move,
  // and that new name is removed from `added`. Returns the entry that represents the inode, or 0 if none is
  // needed.
  EntryIndex add_entries_for_names(const Inode& inode, const std::vector<const Dentry*>& kept,
                                   const std::vector<const Dentry*>& removed,
                                   std::vector<const Dentry*>& added, bool is_altered) REQUIRES(tree_mutex) {
    EntryIndex first = 0;
    if (!kept.empty() && (is_altered || added.size() > removed.size())) {
      first = append({.type = inode.attributes.type(), .from = location_of(*kept.front())});
    }
    for (const Dentry* name : removed) {
      const EntryIndex index = append(removal_entry(*name, added.empty() ? nullptr : added.back()));
      if (!added.empty()) added.pop_back();
      if (first == 0) first = index;
    }
    return first;
  }

  ChangeTree& tree_;
  const std::string_view transaction_;
  Plan plan_;
  std::unordered_map<const Inode*, EntryIndex> indices_;
  std::vector<const Inode*> unfilled_directories_;
  std::unordered_map<const Inode*, std::vector<const Dentry*>> removed_names_;
  std::unordered_map<const Inode*, std::vector<const Inode*>> shards_;
  const Inode* last_closed_ = nullptr;
};

}  // namespace

void convert_patches_to_replacements(TreeContext& context, TreeLock& lock) {
  size_t descriptors = spare_descriptors() / tuning::replacement_descriptor_divisor;
  context.tree.for_each_touched([&](Inode& inode) REQUIRES(tree_mutex) {
    if (!inode.may_be_replaced() || descriptors == 0) return;
    const uint64_t kept = inode.content->bytes(RangeLocation::original);
    if (kept == 0 || kept > inode.original.attributes->size - kept) return;
    try {
      const auto original = std::make_shared<const File>(context.opener.open_original(lock, inode, O_RDONLY));
      for (const FileRange& range : inode.content->all()) {
        if (range.location != RangeLocation::original) continue;
        std::vector<FileRange> data = without_lock(lock, [&] { return external_ranges(original, range); });
        inode.content->punch(range);
        for (FileRange& part : data) inode.content->assign(std::move(part));
      }
      --descriptors;
    } catch (const IoError& error) {
      log::debug("{}", error.what());  // The check before the commit decides what happens to this file.
    }
    inode.staging.is_stale = true;
    context.tree.mark_changed(inode);
  });
}

Plan build_plan(ChangeTree& tree, std::string_view transaction) {
  // Close the old files that are about to be replaced. NFS would keep an open file under a hidden name.
  tree.for_each_touched([](Inode& inode) REQUIRES(tree_mutex) {
    if (inode.will_be_replaced()) inode.content->evict({0, inode.attributes.size});
  });
  return PlanBuilder(tree, transaction).run();
}

}  // namespace canny
