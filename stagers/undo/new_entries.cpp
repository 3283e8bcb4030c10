#include "stagers/undo/new_entries.hpp"

#include <cerrno>
#include <utility>
#include <vector>

#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"

namespace canny {
namespace {

// A directory whose entries are being removed.
struct OpenDirectory {
  NewEntry entry;
  std::vector<NamedInode> left;
  bool stays = false;
};

// The walk keeps its own stack, because a tree may have any depth.
class NewTreeRemover {
 public:
  NewTreeRemover(UndoState& state, const KeptInterval& interval, const PublishedIndex& index,
                 const std::set<InodeId>& staying)
      : state_(state), interval_(interval), index_(index), staying_(staying) {}

  void run(NewEntry top) {
    visit(std::move(top));
    while (!stack_.empty()) {
      OpenDirectory& directory = stack_.back();
      if (directory.left.empty()) {
        const OpenDirectory finished = std::move(directory);
        stack_.pop_back();
        if (finished.stays) {
          leave();
        } else {
          remove(finished.entry);
        }
        continue;
      }
      const NamedInode child = std::move(directory.left.back());
      directory.left.pop_back();
      const NewEntry& parent = directory.entry;
      visit({parent.now.id, child.name, parent.path + '/' + child.name, state_.with_final_mode(child.inode),
             index_.find(parent.published, child.name)});
    }
  }

 private:
  void visit(NewEntry entry) {
    if (staying_.contains(entry.now.id)) return leave();
    const bool is_same = state_.is_as_published(entry.now, entry.published, interval_);
    const bool was_directory = entry.published != nullptr && entry.published->attributes.is_directory();
    if (entry.now.attributes.is_directory() && was_directory) {
      const bool stays = !is_same && !may_overwrite(entry);
      enter(std::move(entry), stays);
    } else if (is_same || may_overwrite(entry)) {
      remove_tree(entry);
    } else {
      leave();
    }
  }

  void enter(NewEntry entry, bool stays) {
    try {
      std::vector<NamedInode> children = state_.workspace.list(entry.now.id);
      static_cast<void>(state_.workspace.pin(entry.now.id));
      stack_.push_back({std::move(entry), std::move(children), stays});
    } catch (const IoError& error) {
      if (error.code() != EACCES) throw;
      // The job has left a directory that even its owner cannot enter, so only its time can be compared.
      const bool is_same = entry.now.attributes.modified == entry.published->attributes.modified;
      if (stays || !(is_same || may_overwrite(entry))) return leave();
      remove_tree(entry);
    }
  }

  bool may_overwrite(const NewEntry& entry) {
    if (const std::optional<KeptName> kept = KeptName::parse(entry.name)) {
      return kept->expiry <= Timestamp::now().seconds ||
             state_.may_overwrite(entry.path, "has the old versions of a later commit");
    }
    if (!interval_.published) return state_.may_overwrite(entry.path, may_have_changed);
    return state_.may_overwrite(entry.path, entry.published == nullptr ? added_since : changed_since);
  }

  void leave() {
    if (!stack_.empty()) stack_.back().stays = true;
  }

  void remove(const NewEntry& entry) {
    state_.remove(entry.directory, entry.name, entry.now);
    state_.note_change(entry.path, OutputKind::removed, entry.now.attributes);
  }

  void remove_tree(const NewEntry& entry) {
    state_.remove_tree(entry.directory, entry.name, entry.now);
    state_.note_change(entry.path, OutputKind::removed, entry.now.attributes);
  }

  UndoState& state_;
  const KeptInterval& interval_;
  const PublishedIndex& index_;
  const std::set<InodeId>& staying_;
  std::vector<OpenDirectory> stack_;
};

}  // namespace

void remove_new_entry(UndoState& state, const KeptInterval& interval, const PublishedIndex& index,
                      const std::set<InodeId>& staying, NewEntry top) {
  NewTreeRemover(state, interval, index, staying).run(std::move(top));
}

}  // namespace canny
