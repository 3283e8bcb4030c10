#include "txn/commit/changes.hpp"

#include <fcntl.h>

#include <cerrno>
#include <unordered_map>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
#include "txn/base/process.hpp"
#include "txn/ship/orders.hpp"
#include "txn/tree/attributes.hpp"
#include "txn/tree/borrowed_block.hpp"

namespace canny {
namespace {

void extend(std::vector<Extent>& extents, Extent next) {
  if (!extents.empty() && extents.back().end() == next.offset) {
    extents.back().length += next.length;
  } else if (next.length > 0) {
    extents.push_back(next);
  }
}

Patch patch_of(const Node& node) {
  Patch patch{.size = node.attributes.size, .is_append = !node.was_overwritten, .old_size = node.seen->size};
  const uint64_t kept_size = std::min(patch.size, patch.old_size);
  uint64_t covered = 0;
  const auto note_gap_up_to = [&](uint64_t end) {
    if (covered < std::min(end, kept_size))
      extend(patch.erased, {covered, std::min(end, kept_size) - covered});
  };
  for (const Range& range : node.content->all()) {
    note_gap_up_to(range.offset);
    covered = range.end();
    if (range.where != Where::original) extend(patch.written, range);
  }
  note_gap_up_to(kept_size);
  return patch;
}

EntryDetails details_of(const Node& old) {
  return {.seen = old.version_known_to_job(),
          .seen_is_cached = !old.folder && !old.is_revalidated && !old.is_edited};
}

class Collector {
 public:
  Collector(ChangeTree& tree, std::string_view transaction) : tree_(tree), transaction_(transaction) {}

  Plan run() {
    tree_.for_each([&](const Node& node) { survey(node); });
    index_of(tree_.root());
    tree_.for_each([&](const Node& node) {
      if (!node.folder) return node.is_old() ? add_old_file(node) : add_new_file(node);
      if (is_changed_directory(node)) index_of(node);
    });
    while (!undescribed_.empty()) {
      const Node& directory = *undescribed_.back();
      undescribed_.pop_back();
      describe_directory(directory);
    }
    keep_times_of_busy_directories();
    plan_.next_slot = tree_.next_id();
    return std::move(plan_);
  }

 private:
  void survey(const Node& node) {
    const bool is_shipped = !node.is_old() || node.is_edited;
    const Name* name = node.lasting_name();
    if (is_shipped && name != nullptr && (!node.staging.place || is_behind(node))) {
      throw Error(Failure::io, "internal error: " + escape(ChangeTree::path_of(node)) + " has not shipped");
    }
    if (is_shipped && name != nullptr && node.closed_as > (last_ != nullptr ? last_->closed_as : 0))
      last_ = &node;
    if (!node.folder) return;
    for (const auto& [text, gone] : node.folder->gone) gone_[gone.node].push_back(&gone);
  }

  EntryIndex append(Entry entry) {
    plan_.entries.push_back(std::move(entry));
    return static_cast<EntryIndex>(plan_.entries.size() - 1);
  }

  // A directory is described later, so that a deep tree needs no deep stack.
  EntryIndex index_of(const Node& directory) {
    const auto [found, is_new] = indices_.try_emplace(&directory);
    if (is_new) {
      found->second = append({});
      undescribed_.push_back(&directory);
    }
    return found->second;
  }

  Spot spot_of(const Name& name) { return {index_of(*name.directory), std::string(name.text)}; }
  Spot spot_of(const StagedPlace& place) { return {index_of(*place.directory), place.name}; }
  Spot new_slot(const Node& directory) {
    return {index_of(directory), slot_name(transaction_, tree_.reserve_id())};
  }
  [[nodiscard]] static bool is_in_slot(const Node& node) {
    const Name* name = node.lasting_name();
    return name == nullptr || node.staging.place != StagedPlace{name->directory, std::string(name->text)};
  }

  [[nodiscard]] bool is_changed_directory(const Node& node) const {
    if (node.is_old()) return gone_.contains(&node) || !node.wanted_attributes().empty();
    return node.staging.place && (is_in_slot(node) || node.defers_attributes());
  }

  Entry staged_entry(const Node& node) {
    Entry entry{.type = node.attributes.type()};
    const Name* name = node.lasting_name();
    entry.action = name == nullptr ? Action::discard : is_in_slot(node) ? Action::add : Action::staged;
    (entry.action == Action::staged ? entry.from : entry.slot) = spot_of(node.staging.place);
    if (name != nullptr && entry.action == Action::add) entry.to = spot_of(*name);
    return entry;
  }

  Entry departure(const Name& name, const Name* new_name) {
    const Node& node = *name.node;
    Entry entry{.type = node.attributes.type(), .from = spot_of(name), .unseen = name.unseen};
    if (!name.unseen && !node.is_direct) entry.detail() = details_of(node);
    const Name* heir = ChangeTree::find_name(*name.directory, name.text);
    if (new_name != nullptr) {
      entry.action = Action::move;
      entry.to = spot_of(*new_name);
    } else if (name.directory->names == nullptr && name.directory->id != root_node) {
      entry.action = Action::covered;
      return entry;
    } else {
      const bool is_overwritten = heir != nullptr && !heir->is_temp && !heir->node->folder && !node.folder;
      entry.action = is_overwritten ? Action::replace : Action::remove;
    }
    // In a pen, making and deleting the slot need not take turns with the rest of the directory.
    const Node* pen = entry.action == Action::replace ? heir->node->staging.place.directory : nullptr;
    entry.slot = new_slot(pen != nullptr && pen->folder->pen_of == name.directory ? *pen : *name.directory);
    return entry;
  }

  void describe_directory(const Node& node) {
    Entry entry{.type = S_IFDIR};
    if (!node.is_old()) {
      entry = staged_entry(node);
    } else if (gone_.contains(&node)) {
      entry = departure(*node.origin, node.names);
    } else if (node.id != root_node) {
      entry.from = spot_of(*node.origin);
    }
    const bool lasts = node.id == root_node || node.lasting_name() != nullptr;
    if (lasts && (node.is_old() || node.defers_attributes()) && !node.wanted_attributes().empty()) {
      entry.detail().set = node.wanted_attributes();
      if (node.is_old()) entry.detail().seen = *node.seen;
    }
    plan_.entries[indices_.at(&node)] = std::move(entry);
  }

  // The commit's own steps in a staged directory would change the time that it was given.
  void keep_times_of_busy_directories() {
    std::vector<bool> is_busy(plan_.entries.size());
    for (const Entry& entry : plan_.entries) {
      is_busy[entry.slot.directory] = is_busy[entry.to.directory] = true;
      if (entry.patch() != nullptr) is_busy[entry.patch()->data.directory] = true;
    }
    for (const auto& [node, index] : indices_) {
      const bool has_time = node->wanted.modified || keeps_implied_time(tree_, *node);
      if (is_busy[index] && has_time && node->names != nullptr) {
        plan_.entries[index].detail().set.modified = node->attributes.modified;
      }
    }
  }

  void add_link(EntryIndex source, const Name& name) {
    append({.action = Action::link,
            .type = name.node->attributes.type(),
            .slot = new_slot(*name.directory),
            .to = spot_of(name),
            .source = source});
  }

  void add_new_file(const Node& node) {
    if (!node.staging.place) return;
    const Name* name = node.lasting_name();
    const bool is_appendable = node.is_file() && !node.was_overwritten && name != nullptr &&
                               name->next == nullptr && !name->directory->folder->gone.contains(name->text);
    if (!is_in_slot(node) && name->next == nullptr && !is_appendable && &node != last_) return;
    Entry entry = staged_entry(node);
    entry.appendable = is_appendable;
    const EntryIndex index = append(std::move(entry));
    if (&node == last_) plan_.last = index;
    for (; name != nullptr && name->next != nullptr; name = name->next) {
      if (!name->next->is_temp) add_link(index, *name->next);
    }
  }

  void add_old_file(const Node& node) {
    std::vector<const Name*> gone = gone_.contains(&node) ? gone_.at(&node) : std::vector<const Name*>{};
    std::vector<const Name*> kept;
    std::vector<const Name*> added;
    for (const Name* name = node.names; name != nullptr; name = name->next) {
      if (!name->is_temp) (name->on_disk ? kept : added).push_back(name);
    }
    if (node.will_be_replaced()) {
      gone.insert(gone.end(), kept.begin(), kept.end());
      for (const Name* name : gone) append(departure(*name, nullptr));
      return add_new_file(node);
    }

    const bool is_patched = node.is_edited && node.attributes.links > 0;
    const bool is_altered = is_patched || (node.attributes.links > 0 && !node.wanted_attributes().empty());
    if (node.staging.place && !is_patched)
      append({.action = Action::discard, .type = S_IFREG, .slot = spot_of(node.staging.place)});

    // The first entry stands for the inode: it takes the patch and the attributes, and links are made from
    // it.
    const auto first = static_cast<EntryIndex>(stand_in(node, kept, gone, added, is_altered));
    for (const Name* name : added) add_link(first, *name);
    if (!is_altered || first == 0) return;
    EntryDetails details = details_of(node);
    details.set = node.wanted_attributes();
    if (is_patched) {
      details.patch = patch_of(node);
      if (node.staging.place) details.patch->data = spot_of(node.staging.place);
    }
    plan_.entries[first].detail() = std::move(details);
    if (&node == last_) plan_.last = first;
  }

  // Pairs lost names with new ones as moves, and takes those out of `added`. Returns 0 if no entry is needed.
  EntryIndex stand_in(const Node& node, const std::vector<const Name*>& kept,
                      const std::vector<const Name*>& gone, std::vector<const Name*>& added,
                      bool is_altered) {
    EntryIndex first = 0;
    if (!kept.empty() && (is_altered || added.size() > gone.size())) {
      first = append({.type = node.attributes.type(), .from = spot_of(*kept.front())});
    }
    for (const Name* name : gone) {
      const EntryIndex index = append(departure(*name, added.empty() ? nullptr : added.back()));
      if (!added.empty()) added.pop_back();
      if (first == 0) first = index;
    }
    return first;
  }

  ChangeTree& tree_;
  const std::string_view transaction_;
  Plan plan_;
  std::unordered_map<const Node*, EntryIndex> indices_;
  std::vector<const Node*> undescribed_;
  std::unordered_map<const Node*, std::vector<const Name*>> gone_;
  const Node* last_ = nullptr;
};

}  // namespace

void absorb_originals(Model& model, TreeLock& lock) {
  size_t descriptors = spare_descriptors() / 8;
  model.tree.for_each([&](Node& node) {
    if (!node.may_be_replaced() || descriptors == 0) return;
    const uint64_t kept = node.content->bytes(Where::original);
    if (kept == 0 || kept > node.seen->size - kept) return;
    try {
      const auto original = std::make_shared<const File>(model.locator.open_original(lock, node, O_RDONLY));
      for (const Range& range : node.content->all()) {
        if (range.where != Where::original) continue;
        std::vector<Range> data = (Unlocked(lock), borrow(original, range));
        node.content->punch(range);
        for (Range& part : data) node.content->assign(std::move(part));
      }
      --descriptors;
    } catch (const IoError& error) {
      log::debug("{}", error.what());  // The check before the commit has the last word on this file.
    }
    node.staging.is_stale = true;
    model.tree.changed(node);
  });
}

Plan collect_changes(ChangeTree& tree, std::string_view transaction) {
  // An absorbed original is about to be deleted, and on NFS would linger for as long as it is open.
  tree.for_each([](Node& node) {
    if (node.will_be_replaced()) node.content->evict({0, node.attributes.size});
  });
  return Collector(tree, transaction).run();
}

}  // namespace canny
