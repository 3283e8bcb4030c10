#include "txn/commit/clean.hpp"

#include <boost/range/adaptor/reversed.hpp>
#include <cerrno>

#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
#include "txn/commit/lock.hpp"
#include "txn/commit/logged_directories.hpp"
#include "txn/commit/new_target.hpp"
#include "txn/commit/publisher.hpp"
#include "txn/parts/places.hpp"
#include "txn/work/retry.hpp"
#include "txn/work/tree_walk.hpp"

namespace canny {
namespace {

class SlotDeleter {
 public:
  SlotDeleter(Site& site, std::string_view transaction, const Plan& plan, Layout& layout)
      : site_(site), transaction_(transaction), plan_(plan), layout_(layout) {}

  void run() {
    const auto deleted = plan_.depths(&Entry::home, [](const Entry& entry) { return entry.is_deleted(); });
    // A tool's removal is refused where rm's would be. The rest was the job's to remove, or is canny's own.
    for (const ReadOnly read_only : {ReadOnly::override, ReadOnly::respect}) {
      std::vector<TreeTop> tops;
      std::vector<EntryIndex> owners;
      const auto add = [&](EntryIndex owner, const Spot& spot, uint32_t type) {
        if (spot.name.empty() || deleted[spot.directory] > 0) return;
        tops.push_back({[this, parent = spot.directory] { return layout_.find(parent); }, spot.directory,
                        spot.name, type});
        owners.push_back(owner);
        parents_.insert(spot.directory);
      };
      for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
        const Entry& entry = plan_.entries[index];
        if (entry.is_deleted() && entry.unseen == (read_only == ReadOnly::respect))
          add(index, entry.slot, entry.type);
        if (entry.patch() != nullptr && read_only == ReadOnly::override) add(0, entry.patch()->data, S_IFREG);
      }
      for (const TreeFinding& finding : delete_trees(site_, tops, read_only)) {
        note_leftover(owners[finding.top], tops[finding.top], finding);
      }
    }
    const std::vector<EntryIndex> parents(parents_.begin(), parents_.end());
    site_.pool().for_each(parents.size(), [&](size_t i) {
      persist(site_.target(), [&] {
        if (const SharedDirectory parent = layout_.find(parents[i])) parent->sync();
      });
    });
  }

  std::vector<Problem> leftovers;
  bool has_hidden_leftovers = false;
  bool has_locked = false;

 private:
  void note_leftover(EntryIndex owner, const TreeTop& top, const TreeFinding& finding) {
    const Entry& entry = plan_.entries[owner];
    // As with rm, what a tool cannot delete keeps its name. A job was told that its removals had succeeded.
    const bool may_return = entry.action == Action::remove && entry.unseen;
    if (may_return && !put_back_.contains(owner)) put_back_[owner] = put_back(entry);
    const bool is_back = may_return && put_back_[owner];
    has_hidden_leftovers = has_hidden_leftovers || !is_back;
    const Spot spot = is_back ? entry.from : Spot{static_cast<EntryIndex>(top.parent), top.name};
    leftovers.push_back({finding.path_from(plan_.path_of(spot)), describe_errno(finding.error)});
  }

  bool put_back(const Entry& entry) {
    try {
      // Without the lock, the next commit could take the name between the look and the rename.
      if (!std::exchange(has_locked, true)) acquire_lock(site_, transaction_, OwnLocks::ignore);
    } catch (const Error& error) {
      log::debug("{}", error.what());
    }
    bool is_free = false;
    persist(site_.target(),
            [&] { is_free = !layout_.open(entry.from.directory)->at(entry.from.name).exists(); });
    if (!is_free) return false;
    persist(site_.target(), [&] {
      layout_.open(entry.slot.directory)
          ->rename(entry.slot.name, *layout_.open(entry.from.directory), entry.from.name);
    });
    return true;
  }

  Site& site_;
  const std::string_view transaction_;
  const Plan& plan_;
  Layout& layout_;
  std::set<EntryIndex> parents_;
  std::map<EntryIndex, bool> put_back_;
};

AttributeChange last_attributes(const Entry& entry) {
  if (!entry.is_directory() || !entry.details) return {};
  const AttributeChange& set = entry.details->set;
  const bool shuts_out = set.permissions && (*set.permissions & S_IRWXU) != S_IRWXU;
  return {.permissions = shuts_out ? set.permissions : std::nullopt,
          .accessed = set.accessed,
          .modified = set.modified};
}

void finish_directory(Site& site, const Plan& plan, Layout& layout, EntryIndex index,
                      const AttributeChange& change) {
  try {
    persist(site.target(), [&] { apply_durably(layout, plan, index, change); });
  } catch (const IoError& error) {
    // It was deleted, or an earlier run got as far as closing a directory above it.
    if (error.code() != ENOENT && error.code() != EACCES) throw;
  }
}

}  // namespace

std::vector<Problem> clean_up(Site& site, Manifest& manifest, const Plan& plan, Layout& layout) {
  const auto depth = plan.depths(&Entry::home, [](const Entry&) { return true; });
  std::map<uint32_t, std::vector<EntryIndex>> unfinished;
  for (EntryIndex index = 1; index < plan.entries.size(); ++index) {
    if (!last_attributes(plan.entries[index]).empty()) unfinished[depth[index]].push_back(index);
  }
  // Deleting a large tree takes long, and need not keep others waiting.
  if (unfinished.empty()) release_lock(site, manifest.id());
  SlotDeleter deleter(site, manifest.id(), plan, layout);
  deleter.run();
  for (const auto& wave : boost::adaptors::reverse(unfinished)) {
    site.pool().for_each(wave.second.size(), [&](size_t i) {
      finish_directory(site, plan, layout, wave.second[i], last_attributes(plan.entries[wave.second[i]]));
    });
  }
  if (!unfinished.empty() || deleter.has_locked) release_lock(site, manifest.id());

  // The target's own times are set on both sides of the manifest's deletion, which changes them.
  const AttributeChange root = last_attributes(plan.entries[0]);
  finish_directory(site, plan, layout, 0, {.accessed = root.accessed, .modified = root.modified});
  deleter.has_hidden_leftovers ? manifest.release(State::done) : manifest.destroy();
  if (!deleter.has_hidden_leftovers) finish_directory(site, plan, layout, 0, root);
  return std::move(deleter.leftovers);
}

void sweep(Site& site, Manifest& manifest, const ManifestContents& contents) {
  LoggedDirectories directories(site, contents);
  std::vector<NodeId> announced{root_node};
  for (const auto& [id, record] : contents.directories) {
    if (record.holds_slots) announced.push_back(id);
  }
  std::mutex mutex;
  std::vector<TreeTop> tops;
  const auto in_each = [&](const std::function<void(NodeId, const Directory&)>& action) {
    site.pool().for_each(announced.size(), [&](size_t i) {
      persist(site.target(), [&] {
        // A directory that somebody has deleted holds no slots any more.
        unless_gone([&] {
          if (const SharedDirectory directory = directories.find(announced[i]))
            action(announced[i], *directory);
        });
      });
    });
  };
  in_each([&](NodeId id, const Directory& directory) {
    for (const std::string& name : slots_in(id, directory, manifest)) {
      const std::lock_guard lock(mutex);
      tops.push_back({[&directories, id] { return directories.find(id); }, id, name});
    }
  });
  // Only the rolls say where other nodes' slots are, so they go last.
  const size_t rolls =
      std::erase_if(tops, [&](const TreeTop& top) { return top.name == rolls_name(manifest.id()); });
  std::vector<TreeFinding> leftovers = delete_trees(site, tops, ReadOnly::override);
  in_each([](NodeId, const Directory& directory) { directory.sync(); });
  if (rolls > 0 && leftovers.empty()) {
    tops = {{[&] { return site.shared_root(); }, root_node, rolls_name(manifest.id())}};
    leftovers = delete_trees(site, tops, ReadOnly::override);
  }
  release_lock(site, manifest.id());

  if (!leftovers.empty()) {
    manifest.release(State::dropped);
    const TreeFinding& first = leftovers.front();
    throw IoError(first.error, "remove", first.path_from(tops[first.top].name), "canny recover tries again");
  }
  manifest.destroy();
  if (contents.header) remove_made_directories(site, contents.header->made_levels);
}

}  // namespace canny
