#include "stagers/directory/mirror.hpp"

#include <utility>

#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"

namespace canny::directory {

Mirror::Mirror(Workspace& workspace, std::shared_ptr<Location> root, const Attributes& attributes)
    : workspace_(workspace), feed_(workspace, *root), aside_id_(new_transaction_id()) {
  MirrorEntry& entry = entries_[root_inode];
  entry.id = root_inode;
  entry.seen = attributes;
  entry.location = std::move(root);
  by_key_[InodeKey::of(attributes)] = &entry;
}

MirrorEntry* Mirror::find(InodeKey key) const {
  const auto found = by_key_.find(key);
  return found != by_key_.end() ? found->second : nullptr;
}

void Mirror::begin_pass(JobState job) {
  ++pass_;
  job_ = job;
}

MirrorEntry& Mirror::place(MirrorEntry& directory, const std::string& text, const Attributes& found) {
  const Name name{&directory, text};
  MirrorEntry* entry = find(InodeKey::of(found));
  if (entry != nullptr && !can_stand_for(*entry, name, found)) entry = nullptr;

  const auto child = directory.children.find(text);
  const MirrorEntry* const occupant = child != directory.children.end() ? child->second.entry : nullptr;
  if (occupant != nullptr && occupant != entry) set_aside(name);
  if (entry == nullptr) return create(name, found);
  if (occupant != entry) add_name(*entry, name, found);

  MirrorEntry::Child& placed = directory.children.at(text);
  placed.seen_in = pass_;
  placed.missing_since = 0;
  entry->location->move(directory.location, text);
  // The last survey may have changed the mode of a file that it has already fed under another name.
  if (std::exchange(entry->placed_in, pass_) != pass_ || job_ == JobState::running)
    feed_.update(*entry, found, job_);
  return *entry;
}

// Returns false if the entry that was found must become a new inode of the workspace.
bool Mirror::can_stand_for(const MirrorEntry& known, const Name& name, const Attributes& found) {
  const Attributes& seen = known.seen;
  if (known.id == root_inode || seen.type() != found.type()) return false;
  const auto child = name.directory->children.find(name.text);
  const bool has_moved = child == name.directory->children.end() || child->second.entry != &known;
  // A bind mount can show one directory twice.
  if (found.is_directory() && has_moved && job_ == JobState::ended && known.placed_in == pass_) return false;
  if (found.is_symlink() &&
      workspace_.read_link(known.id) !=
          EntryFeed::link_text({name.directory->location, name.text, InodeKey::of(found)}))
    return false;
  // A staged copy gets new bytes before it gets a new mode. So if this may be another entry, and fewer people
  // may read it, it must not use the same copy.
  const bool may_be_another = has_moved || (found.is_file() && seen.modified != found.modified);
  return !may_be_another ||
         (seen.uid == found.uid && seen.gid == found.gid && !is_less_readable(seen.mode, found.mode));
}

MirrorEntry& Mirror::create(const Name& name, const Attributes& found) {
  MirrorEntry made;
  made.location = std::make_shared<Location>(name.directory->location, name.text, InodeKey::of(found));
  made.placed_in = pass_;
  const auto record = [&]() -> MirrorEntry& {
    MirrorEntry& entry = entries_[made.id];
    entry = std::move(made);
    by_key_[InodeKey::of(found)] = &entry;
    attach(entry, name);
    return entry;
  };
  try {
    feed_.create(made, name.directory->id, name.text, found, job_);
  } catch (const IoError&) {
    if (made.id != no_inode) record();
    throw;
  }
  return record();
}

void Mirror::add_name(MirrorEntry& entry, const Name& name, const Attributes& found) {
  if (found.is_directory() || (found.links == 1 && entry.names.size() == 1)) {
    rename(Name(entry.names.front()), name);
    return;
  }
  workspace_.link(entry.id, name.directory->id, name.text);
  attach(entry, name);
}

// Frees a name, but keeps its entry, which the job may have moved. No survey reports a hidden name, so the
// new name is free.
void Mirror::set_aside(const Name& name) {
  const Name aside{name.directory, slot_name(aside_id_, ++aside_count_)};
  rename(name, aside);
  mark_missing(*aside.directory, aside.text);
}

void Mirror::rename(const Name& from, const Name& to) {
  workspace_.rename(from.directory->id, from.text, to.directory->id, to.text, RenameMode::no_replace);
  attach(detach(from), to);
}

void Mirror::mark_missing(MirrorEntry& directory, const std::string& name) {
  const auto child = directory.children.find(name);
  if (child == directory.children.end() || child->second.missing_since != 0) return;
  child->second.missing_since = pass_;
  missing_.emplace_back(directory.id, name);
}

void Mirror::mark_unseen_missing(MirrorEntry& directory) {
  for (const auto& [text, child] : directory.children) {
    if (child.seen_in != pass_) mark_missing(directory, text);
  }
}

void Mirror::end_pass() {
  const uint64_t delay = job_ == JobState::running ? tuning::local_removal_delay_passes : 0;
  std::erase_if(missing_, [&](const auto& missing) {
    const auto directory = entries_.find(missing.first);
    if (directory == entries_.end()) return true;
    const auto child = directory->second.children.find(missing.second);
    if (child == directory->second.children.end() || child->second.missing_since == 0) return true;
    if (child->second.missing_since + delay > pass_) return false;
    remove({&directory->second, missing.second});
    return true;
  });
}

void Mirror::remove(const Name& top) {
  for (std::vector<Name> left{top}; !left.empty();) {
    const Name name = left.back();
    MirrorEntry& entry = *name.directory->children.at(name.text).entry;
    if (!entry.children.empty()) {
      left.push_back({&entry, entry.children.begin()->first});
      continue;
    }
    left.pop_back();
    if (entry.seen.is_directory()) {
      workspace_.remove_directory(name.directory->id, name.text);
    } else {
      workspace_.unlink(name.directory->id, name.text);
    }
    if (!detach(name).names.empty()) continue;
    if (find(InodeKey::of(entry.seen)) == &entry) by_key_.erase(InodeKey::of(entry.seen));
    entries_.erase(InodeId{entry.id});
  }
}

void Mirror::attach(MirrorEntry& entry, const Name& name) {
  name.directory->children[name.text] = {&entry, pass_, 0, entry.names.insert(entry.names.end(), name)};
}

MirrorEntry& Mirror::detach(const Name& name) {
  const MirrorEntry::Child child = name.directory->children.extract(name.text).mapped();
  child.entry->names.erase(child.name);
  return *child.entry;
}

}  // namespace canny::directory
