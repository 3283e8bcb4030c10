#include "txn/ship/plan_builder.hpp"

#include <fcntl.h>

#include <cerrno>
#include <unordered_map>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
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

Patch patch_of(const Inode& inode) {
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
    if (range.where != RangeLocation::original) extend(patch.written, range);
  }
  note_gap_up_to(kept_size);
  return patch;
}

EntryDetails details_of(const Inode& old) {
  return {.seen = old.version_known_to_job(),
          .seen_is_cached = !old.dir && !old.original.is_revalidated && !old.change.is_edited};
}

class Collector {
 public:
  Collector(ChangeTree& tree, std::string_view transaction) : tree_(tree), transaction_(transaction) {}

  Plan run() {
    tree_.for_each([&](const Inode& inode) { survey(inode); });
    index_of(tree_.root());
    tree_.for_each([&](const Inode& inode) {
      if (!inode.dir) return inode.is_old() ? add_old_file(inode) : add_new_file(inode);
      if (is_changed_directory(inode)) index_of(inode);
    });
    while (!undescribed_.empty()) {
      const Inode& directory = *undescribed_.back();
      undescribed_.pop_back();
      describe_directory(directory);
    }
    keep_times_of_busy_directories();
    plan_.next_slot = tree_.next_id();
    return std::move(plan_);
  }

 private:
  void survey(const Inode& inode) {
    const bool is_shipped = !inode.is_old() || inode.change.is_edited;
    const Dentry* name = inode.committed_name();
    if (is_shipped && name != nullptr && (!inode.staging.location || has_unshipped_changes(inode))) {
      throw Error(Failure::io, "internal error: " + escape(ChangeTree::path_of(inode)) + " has not shipped");
    }
    if (is_shipped && name != nullptr &&
        inode.change.close_order > (last_ != nullptr ? last_->change.close_order : 0))
      last_ = &inode;
    if (!inode.dir) return;
    for (const auto& [text, gone] : inode.dir->removed) gone_[gone.inode].push_back(&gone);
  }

  EntryIndex append(Entry entry) {
    plan_.entries.push_back(std::move(entry));
    return static_cast<EntryIndex>(plan_.entries.size() - 1);
  }

  // A directory is described later, so that a deep tree needs no deep stack.
  EntryIndex index_of(const Inode& directory) {
    const auto [found, is_new] = indices_.try_emplace(&directory);
    if (is_new) {
      found->second = append({});
      undescribed_.push_back(&directory);
    }
    return found->second;
  }

  EntryLocation location_of(const Dentry& name) {
    return {index_of(*name.directory), std::string(name.text)};
  }
  EntryLocation location_of(const StagedLocation& place) { return {index_of(*place.directory), place.name}; }
  EntryLocation new_slot(const Inode& directory) {
    return {index_of(directory), slot_name(transaction_, tree_.reserve_id())};
  }
  [[nodiscard]] static bool is_in_slot(const Inode& inode) {
    const Dentry* name = inode.committed_name();
    return name == nullptr ||
           inode.staging.location != StagedLocation{name->directory, std::string(name->text)};
  }

  [[nodiscard]] bool is_changed_directory(const Inode& inode) const {
    if (inode.is_old()) return gone_.contains(&inode) || !inode.dirty_attributes().empty();
    return inode.staging.location && (is_in_slot(inode) || inode.defers_attributes());
  }

  Entry staged_entry(const Inode& inode) {
    Entry entry{.type = inode.attributes.type()};
    const Dentry* name = inode.committed_name();
    entry.action = name == nullptr ? Action::discard : is_in_slot(inode) ? Action::add : Action::staged;
    (entry.action == Action::staged ? entry.from : entry.slot) = location_of(inode.staging.location);
    if (name != nullptr && entry.action == Action::add) entry.to = location_of(*name);
    return entry;
  }

  Entry departure(const Dentry& name, const Dentry* new_name) {
    const Inode& inode = *name.inode;
    Entry entry{.type = inode.attributes.type(), .from = location_of(name), .unseen = name.unseen};
    if (!name.unseen && !inode.change.is_direct) entry.detail() = details_of(inode);
    const Dentry* heir = ChangeTree::find_name(*name.directory, name.text);
    if (new_name != nullptr) {
      entry.action = Action::move;
      entry.to = location_of(*new_name);
    } else if (name.directory->names == nullptr && name.directory->id != root_inode) {
      entry.action = Action::covered;
      return entry;
    } else {
      const bool is_overwritten = heir != nullptr && !heir->is_temp && !heir->inode->dir && !inode.dir;
      entry.action = is_overwritten ? Action::replace : Action::remove;
    }
    // In a pen, making and deleting the slot need not take turns with the rest of the directory.
    const Inode* shard = entry.action == Action::replace ? heir->inode->staging.location.directory : nullptr;
    entry.slot = new_slot(
        shard != nullptr && shard->dir->sharding.shard_of == name.directory ? *shard : *name.directory);
    return entry;
  }

  void describe_directory(const Inode& inode) {
    Entry entry{.type = S_IFDIR};
    if (!inode.is_old()) {
      entry = staged_entry(inode);
    } else if (gone_.contains(&inode)) {
      entry = departure(*inode.original.dentry, inode.names);
    } else if (inode.id != root_inode) {
      entry.from = location_of(*inode.original.dentry);
    }
    const bool lasts = inode.id == root_inode || inode.committed_name() != nullptr;
    if (lasts && (inode.is_old() || inode.defers_attributes()) && !inode.dirty_attributes().empty()) {
      entry.detail().set = inode.dirty_attributes();
      if (inode.is_old()) entry.detail().seen = *inode.original.attributes;
    }
    plan_.entries[indices_.at(&inode)] = std::move(entry);
  }

  // The commit's own steps in a staged directory would change the time that it was given.
  void keep_times_of_busy_directories() {
    std::vector<bool> is_busy(plan_.entries.size());
    for (const Entry& entry : plan_.entries) {
      is_busy[entry.slot.directory] = is_busy[entry.to.directory] = true;
      if (entry.patch() != nullptr) is_busy[entry.patch()->data.directory] = true;
    }
    for (const auto& [inode, index] : indices_) {
      const bool has_time = inode->change.dirty.modified || keeps_implied_time(tree_, *inode);
      if (is_busy[index] && has_time && inode->names != nullptr) {
        plan_.entries[index].detail().set.modified = inode->attributes.modified;
      }
    }
  }

  void add_link(EntryIndex source, const Dentry& name) {
    append({.action = Action::link,
            .type = name.inode->attributes.type(),
            .slot = new_slot(*name.directory),
            .to = location_of(name),
            .source = source});
  }

  void add_new_file(const Inode& inode) {
    if (!inode.staging.location) return;
    const Dentry* name = inode.committed_name();
    const bool is_appendable = inode.is_file() && !inode.change.was_overwritten && name != nullptr &&
                               name->next == nullptr && !name->directory->dir->removed.contains(name->text);
    if (!is_in_slot(inode) && name->next == nullptr && !is_appendable && &inode != last_) return;
    Entry entry = staged_entry(inode);
    entry.appendable = is_appendable;
    const EntryIndex index = append(std::move(entry));
    if (&inode == last_) plan_.last = index;
    for (; name != nullptr && name->next != nullptr; name = name->next) {
      if (!name->next->is_temp) add_link(index, *name->next);
    }
  }

  void add_old_file(const Inode& inode) {
    std::vector<const Dentry*> gone =
        gone_.contains(&inode) ? gone_.at(&inode) : std::vector<const Dentry*>{};
    std::vector<const Dentry*> kept;
    std::vector<const Dentry*> added;
    for (const Dentry* name = inode.names; name != nullptr; name = name->next) {
      if (!name->is_temp) (name->is_original ? kept : added).push_back(name);
    }
    if (inode.will_be_replaced()) {
      gone.insert(gone.end(), kept.begin(), kept.end());
      for (const Dentry* name : gone) append(departure(*name, nullptr));
      return add_new_file(inode);
    }

    const bool is_patched = inode.change.is_edited && inode.attributes.links > 0;
    const bool is_altered = is_patched || (inode.attributes.links > 0 && !inode.dirty_attributes().empty());
    if (inode.staging.location && !is_patched)
      append({.action = Action::discard, .type = S_IFREG, .slot = location_of(inode.staging.location)});

    // The first entry stands for the inode: it takes the patch and the attributes, and links are made from
    // it.
    const auto first = static_cast<EntryIndex>(stand_in(inode, kept, gone, added, is_altered));
    for (const Dentry* name : added) add_link(first, *name);
    if (!is_altered || first == 0) return;
    EntryDetails details = details_of(inode);
    details.set = inode.dirty_attributes();
    if (is_patched) {
      details.patch = patch_of(inode);
      if (inode.staging.location) details.patch->data = location_of(inode.staging.location);
    }
    plan_.entries[first].detail() = std::move(details);
    if (&inode == last_) plan_.last = first;
  }

  // Pairs lost names with new ones as moves, and takes those out of `added`. Returns 0 if no entry is needed.
  EntryIndex stand_in(const Inode& inode, const std::vector<const Dentry*>& kept,
                      const std::vector<const Dentry*>& gone, std::vector<const Dentry*>& added,
                      bool is_altered) {
    EntryIndex first = 0;
    if (!kept.empty() && (is_altered || added.size() > gone.size())) {
      first = append({.type = inode.attributes.type(), .from = location_of(*kept.front())});
    }
    for (const Dentry* name : gone) {
      const EntryIndex index = append(departure(*name, added.empty() ? nullptr : added.back()));
      if (!added.empty()) added.pop_back();
      if (first == 0) first = index;
    }
    return first;
  }

  ChangeTree& tree_;
  const std::string_view transaction_;
  Plan plan_;
  std::unordered_map<const Inode*, EntryIndex> indices_;
  std::vector<const Inode*> undescribed_;
  std::unordered_map<const Inode*, std::vector<const Dentry*>> gone_;
  const Inode* last_ = nullptr;
};

}  // namespace

void convert_patches_to_replacements(TreeContext& context, TreeLock& lock) {
  size_t descriptors = spare_descriptors() / 8;
  context.tree.for_each([&](Inode& inode) {
    if (!inode.may_be_replaced() || descriptors == 0) return;
    const uint64_t kept = inode.content->bytes(RangeLocation::original);
    if (kept == 0 || kept > inode.original.attributes->size - kept) return;
    try {
      const auto original = std::make_shared<const File>(context.opener.open_original(lock, inode, O_RDONLY));
      for (const FileRange& range : inode.content->all()) {
        if (range.where != RangeLocation::original) continue;
        std::vector<FileRange> data = (TreeUnlock(lock), external_ranges(original, range));
        inode.content->punch(range);
        for (FileRange& part : data) inode.content->assign(std::move(part));
      }
      --descriptors;
    } catch (const IoError& error) {
      log::debug("{}", error.what());  // The check before the commit has the last word on this file.
    }
    inode.staging.is_stale = true;
    context.tree.changed(inode);
  });
}

Plan build_plan(ChangeTree& tree, std::string_view transaction) {
  // An absorbed original is about to be deleted, and on NFS would linger for as long as it is open.
  tree.for_each([](Inode& inode) {
    if (inode.will_be_replaced()) inode.content->evict({0, inode.attributes.size});
  });
  return Collector(tree, transaction).run();
}

}  // namespace canny
