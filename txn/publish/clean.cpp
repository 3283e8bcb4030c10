#include "txn/publish/clean.hpp"

#include <boost/range/adaptor/reversed.hpp>
#include <cerrno>

#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
#include "txn/exec/retry.hpp"
#include "txn/exec/tree_walk.hpp"
#include "txn/format/multinode_layout.hpp"
#include "txn/publish/lock.hpp"
#include "txn/publish/logged_directories.hpp"
#include "txn/publish/new_target.hpp"
#include "txn/publish/publisher.hpp"

namespace canny {
namespace {

class SlotDeleter {
 public:
  SlotDeleter(OpenTarget& target, std::string_view transaction, const Plan& plan, PlanProgress& progress)
      : target_(target), transaction_(transaction), plan_(plan), progress_(progress) {}

  void run() {
    const auto deleted = plan_.depths(&Entry::home, [](const Entry& entry) { return entry.is_deleted(); });
    // A tool's removal is refused where rm's would be. The rest was the job's to remove, or is canny's own.
    for (const ReadOnly read_only : {ReadOnly::override, ReadOnly::respect}) {
      std::vector<WalkRoot> tops;
      std::vector<EntryIndex> owners;
      const auto add = [&](EntryIndex owner, const EntryLocation& location, uint32_t type) {
        if (location.name.empty() || deleted[location.directory] > 0) return;
        tops.push_back({[this, parent = location.directory] { return progress_.find(parent); },
                        location.directory, location.name, type});
        owners.push_back(owner);
        parents_.insert(location.directory);
      };
      for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
        const Entry& entry = plan_.entries[index];
        if (entry.is_deleted() && entry.unseen == (read_only == ReadOnly::respect))
          add(index, entry.slot, entry.type);
        if (entry.patch() != nullptr && read_only == ReadOnly::override) add(0, entry.patch()->data, S_IFREG);
      }
      for (const WalkResult& finding : delete_trees(target_, tops, read_only)) {
        note_leftover(owners[finding.top], tops[finding.top], finding);
      }
    }
    const std::vector<EntryIndex> parents(parents_.begin(), parents_.end());
    target_.pool().for_each(parents.size(), [&](size_t i) {
      retry_transient(target_.options(), [&] {
        if (const DirectoryRef parent = progress_.find(parents[i])) parent->sync();
      });
    });
  }

  std::vector<Problem> leftovers;
  bool has_hidden_leftovers = false;
  bool has_locked = false;

 private:
  void note_leftover(EntryIndex owner, const WalkRoot& top, const WalkResult& finding) {
    const Entry& entry = plan_.entries[owner];
    // As with rm, what a tool cannot delete keeps its name. A job was told that its removals had succeeded.
    const bool may_return = entry.action == Action::remove && entry.unseen;
    if (may_return && !put_back_.contains(owner)) put_back_[owner] = put_back(entry);
    const bool is_back = may_return && put_back_[owner];
    has_hidden_leftovers = has_hidden_leftovers || !is_back;
    const EntryLocation location =
        is_back ? entry.from : EntryLocation{static_cast<EntryIndex>(top.parent), top.name};
    leftovers.push_back({finding.path_from(plan_.path_of(location)), describe_errno(finding.error)});
  }

  bool put_back(const Entry& entry) {
    try {
      // Without the lock, the next commit could take the name between the look and the rename.
      if (!std::exchange(has_locked, true)) acquire_lock(target_, transaction_, OwnLocks::ignore);
    } catch (const Error& error) {
      log::debug("{}", error.what());
    }
    bool is_free = false;
    retry_transient(target_.options(),
                    [&] { is_free = !progress_.open(entry.from.directory)->at(entry.from.name).exists(); });
    if (!is_free) return false;
    retry_transient(target_.options(), [&] {
      progress_.open(entry.slot.directory)
          ->rename(entry.slot.name, *progress_.open(entry.from.directory), entry.from.name);
    });
    return true;
  }

  OpenTarget& target_;
  const std::string_view transaction_;
  const Plan& plan_;
  PlanProgress& progress_;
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

void finish_directory(OpenTarget& target, const Plan& plan, PlanProgress& progress, EntryIndex index,
                      const AttributeChange& change) {
  try {
    retry_transient(target.options(), [&] { apply_durably(progress, plan, index, change); });
  } catch (const IoError& error) {
    // It was deleted, or an earlier run got as far as closing a directory above it.
    if (error.code() != ENOENT && error.code() != EACCES) throw;
  }
}

}  // namespace

std::vector<Problem> clean_up(OpenTarget& target, Manifest& manifest, const Plan& plan,
                              PlanProgress& progress) {
  const auto depth = plan.depths(&Entry::home, [](const Entry&) { return true; });
  std::map<uint32_t, std::vector<EntryIndex>> unfinished;
  for (EntryIndex index = 1; index < plan.entries.size(); ++index) {
    if (!last_attributes(plan.entries[index]).empty()) unfinished[depth[index]].push_back(index);
  }
  // Deleting a large tree takes long, and need not keep others waiting.
  if (unfinished.empty()) release_lock(target, manifest.id());
  SlotDeleter deleter(target, manifest.id(), plan, progress);
  deleter.run();
  for (const auto& wave : boost::adaptors::reverse(unfinished)) {
    target.pool().for_each(wave.second.size(), [&](size_t i) {
      finish_directory(target, plan, progress, wave.second[i], last_attributes(plan.entries[wave.second[i]]));
    });
  }
  if (!unfinished.empty() || deleter.has_locked) release_lock(target, manifest.id());

  // The target's own times are set on both sides of the manifest's deletion, which changes them.
  const AttributeChange root = last_attributes(plan.entries[0]);
  finish_directory(target, plan, progress, 0, {.accessed = root.accessed, .modified = root.modified});
  deleter.has_hidden_leftovers ? manifest.release(State::done) : manifest.destroy();
  if (!deleter.has_hidden_leftovers) finish_directory(target, plan, progress, 0, root);
  return std::move(deleter.leftovers);
}

void sweep(OpenTarget& target, Manifest& manifest, const ManifestContents& contents) {
  LoggedDirectories directories(target, contents);
  std::vector<InodeId> announced{root_inode};
  for (const auto& [id, record] : contents.directories) {
    if (record.holds_slots) announced.push_back(id);
  }
  std::mutex mutex;
  std::vector<WalkRoot> tops;
  const auto in_each = [&](const std::function<void(InodeId, const Directory&)>& action) {
    target.pool().for_each(announced.size(), [&](size_t i) {
      retry_transient(target.options(), [&] {
        // A directory that somebody has deleted holds no slots any more.
        ignore_missing([&] {
          if (const DirectoryRef directory = directories.find(announced[i])) action(announced[i], *directory);
        });
      });
    });
  };
  in_each([&](InodeId id, const Directory& directory) {
    for (const std::string& name : slots_in(id, directory, manifest)) {
      const std::lock_guard lock(mutex);
      tops.push_back({[&directories, id] { return directories.find(id); }, id, name});
    }
  });
  // Only the rolls say where other nodes' slots are, so they go last.
  const size_t rolls = std::erase_if(
      tops, [&](const WalkRoot& top) { return top.name == rendezvous_root_name(manifest.id()); });
  std::vector<WalkResult> leftovers = delete_trees(target, tops, ReadOnly::override);
  in_each([](InodeId, const Directory& directory) { directory.sync(); });
  if (rolls > 0 && leftovers.empty()) {
    tops = {{[&] { return target.shared_root(); }, root_inode, rendezvous_root_name(manifest.id())}};
    leftovers = delete_trees(target, tops, ReadOnly::override);
  }
  release_lock(target, manifest.id());

  if (!leftovers.empty()) {
    manifest.release(State::dropped);
    const WalkResult& first = leftovers.front();
    throw IoError(first.error, "remove", first.path_from(tops[first.top].name), "canny recover tries again");
  }
  manifest.destroy();
  if (contents.header) remove_made_directories(target, contents.header->made_levels);
}

}  // namespace canny
