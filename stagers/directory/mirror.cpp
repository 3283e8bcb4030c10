#include "stagers/directory/mirror.hpp"

#include <fcntl.h>

#include <cerrno>
#include <unordered_set>
#include <utility>

#include "stagers/directory/trusted_times.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"

namespace canny::directory {
namespace {

bool holds_original(const MirrorEntry& top) {
  for (std::vector<const MirrorEntry*> left{&top}; !left.empty();) {
    const MirrorEntry& entry = *left.back();
    left.pop_back();
    if (entry.stands_for_original()) return true;
    for (const auto& [text, child] : entry.children) left.push_back(child.entry);
  }
  return false;
}

}  // namespace

Mirror::Mirror(Workspace& workspace, std::shared_ptr<Location> root, const Attributes& attributes)
    : workspace_(workspace),
      xattrs_(root->place()),
      feed_(workspace, *root, xattrs_),
      seeded_feed_(workspace, feed_, xattrs_,
                   root->place() == Place::scratch && notes_mapped_writes(root->open_directory().fd())),
      aside_id_(new_transaction_id()) {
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

MirrorEntry& Mirror::add_seeded(MirrorEntry& directory, const std::string& text, InodeId id,
                                const Attributes& copy, std::unique_ptr<SeededEntry> seeded) {
  MirrorEntry& entry = entries_[id];
  entry.id = id;
  entry.seen = copy;
  if (!entry.location)
    entry.location = std::make_shared<Location>(directory.location, text, InodeKey::of(copy));
  if (seeded) entry.seeded = std::move(seeded);
  by_key_[InodeKey::of(copy)] = &entry;
  attach(entry, {&directory, text});
  return entry;
}

void Mirror::keep_directories(DirectorySurvey& survey, const std::set<std::string>& paths) {
  const std::deque<SurveyedEntry>& entries = survey.entries();
  std::unordered_set<const MirrorEntry*> surviving;
  std::vector<bool> is_new(entries.size());
  for (size_t i = 1; i < entries.size() && !paths.empty(); ++i) {
    const SurveyedEntry& found = entries[i];
    if (!found.attributes.is_directory()) continue;
    const MirrorEntry* known = find(InodeKey::of(found.attributes));
    is_new[i] =
        known == nullptr ||
        (known->seeded && !known->seeded->is_same_inode(
                              survey.open(found.parent)->open_file(found.name, O_PATH), found.attributes));
    if (!is_new[i]) surviving.insert(known);
  }
  std::vector<MirrorEntry*> at_same_path(entries.size());
  at_same_path[0] = &root();
  for (size_t i = 1; i < entries.size(); ++i) {
    const SurveyedEntry& found = entries[i];
    MirrorEntry* parent = at_same_path[found.parent];
    if (parent == nullptr || !parent->children.contains(found.name) || !paths.contains(survey.path_of(i)))
      continue;
    MirrorEntry& entry = *parent->children.at(found.name).entry;
    at_same_path[i] = &entry;
    if (!is_new[i] || !entry.seeded || !entry.seen.is_directory() || surviving.contains(&entry)) continue;
    if (find(InodeKey::of(entry.seen)) == &entry) by_key_.erase(InodeKey::of(entry.seen));
    entry.seen = found.attributes;
    entry.location = std::make_shared<Location>(parent->location, found.name, InodeKey::of(entry.seen));
    entry.seeded->generation = 0;
    by_key_[InodeKey::of(entry.seen)] = &entry;
  }
}

void Mirror::examine_seeded(DirectorySurvey& survey, const ForEach& for_each) {
  struct Candidate {
    const SurveyedEntry* found;
    MirrorEntry* entry;
    SeededFeed::Identity identity = SeededFeed::Identity::other_entry;
  };
  std::vector<Candidate> candidates;
  std::unordered_set<const MirrorEntry*> linked;
  for (const SurveyedEntry& found : survey.entries()) {
    MirrorEntry* entry = found.attributes.mode != 0 ? find(InodeKey::of(found.attributes)) : nullptr;
    if (entry != nullptr && entry->seeded && (found.attributes.links == 1 || linked.insert(entry).second))
      candidates.push_back({&found, entry});
  }
  for_each(candidates.size(), [&](size_t i) {
    const SurveyedEntry& found = *candidates[i].found;
    candidates[i].identity = seeded_feed_.examine(*candidates[i].entry, *survey.open(found.parent),
                                                  found.name, found.attributes, for_each);
  });
  for (const Candidate& each : candidates) {
    if (each.identity != SeededFeed::Identity::same_entry)
      by_key_.erase(InodeKey::of(each.found->attributes));
  }
}

// Each change of a directory's entries would undo its mtime, and its mode may forbid such changes.
void Mirror::finish() {
  for (auto& [id, entry] : entries_) {
    if (entry.stands_for_original()) {
      seeded_feed_.finish(entry);
    } else if (entry.seen.is_directory() && id != root_inode) {
      workspace_.set_attributes(id, {.modified = entry.seen.modified});
    }
  }
}

void Mirror::restart() {
  for (auto& [id, entry] : entries_) {
    if (id == root_inode) continue;
    const MirrorEntry& directory = *entry.names.front().directory;
    seeded_feed_.restart(entry, directory.id == root_inode || (directory.seen.mode & S_IWUSR) != 0);
  }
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
  if (entry == nullptr || (occupant != entry && !try_to_add_name(*entry, name, found)))
    return create(name, found);

  MirrorEntry::Child& placed = directory.children.at(text);
  placed.seen_in = pass_;
  placed.missing_since = 0;
  entry->location->move(directory.location, text);
  // The last survey may have changed the mode of a file that it has already fed under another name.
  if (std::exchange(entry->placed_in, pass_) == pass_ && job_ == JobState::ended) return *entry;
  if (entry->stands_for_original()) {
    seeded_feed_.note_found(*entry, found, job_);
  } else {
    feed_.update(*entry, found, job_);
  }
  return *entry;
}

void Mirror::free_name(MirrorEntry& directory, const std::string& text) {
  if (directory.children.contains(text)) set_aside({&directory, text});
  if (directory.seeded) directory.seeded->has_new_names = true;
}

// Returns false if the entry that was found must become a new inode of the workspace.
bool Mirror::can_stand_for(const MirrorEntry& known, const Name& name, const Attributes& found) {
  const Attributes& seen = known.seen;
  if (known.id == root_inode || seen.type() != found.type()) return false;
  const auto child = name.directory->children.find(name.text);
  const bool has_moved = child == name.directory->children.end() || child->second.entry != &known;
  // A bind mount can show one directory twice.
  if (found.is_directory() && has_moved && job_ == JobState::ended && known.placed_in == pass_) return false;
  const Location where(name.directory->location, name.text, InodeKey::of(found));
  // In the last pass, examine_seeded() has made these checks.
  if (known.stands_for_original() && job_ == JobState::ended) return true;
  if (known.seeded && job_ == JobState::running && !SeededFeed::is_same_inode(known, where, found))
    return false;
  if (found.is_symlink() && workspace_.read_link(known.id) != EntryFeed::link_text(where)) return false;
  if (known.stands_for_original()) return true;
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
    if (found.is_file() && !entry.source) seeded_feed_.expect_bytes(entry, found);
    return entry;
  };
  seeded_feed_.prepare_directory(*name.directory);
  try {
    feed_.create(made, name.directory->id, name.text, found, job_);
  } catch (const IoError&) {
    if (made.id != no_inode) record();
    throw;
  }
  MirrorEntry& entry = record();
  // The empty file would ship if its bytes came only at the end of the pass.
  if (entry.seeded) seeded_feed_.finish(entry);
  return entry;
}

// The workspace refuses to give an old entry a temporary name, so the entry must become a new one.
bool Mirror::try_to_add_name(MirrorEntry& entry, const Name& name, const Attributes& found) {
  try {
    add_name(entry, name, found);
    return true;
  } catch (const IoError& error) {
    // While the job runs, the entry may yet move on to a name that is not temporary.
    if (error.code() != EXDEV || job_ == JobState::running) throw;
    return false;
  }
}

void Mirror::add_name(MirrorEntry& entry, const Name& name, const Attributes& found) {
  if (found.is_directory() || (found.links == 1 && entry.names.size() == 1)) {
    rename(Name(entry.names.front()), name);
    return;
  }
  seeded_feed_.prepare_directory(*name.directory);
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
  seeded_feed_.prepare_directory(*from.directory);
  seeded_feed_.prepare_directory(*to.directory);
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
    // A survey may miss an entry that is being moved, and the workspace could not get the original back.
    if (job_ == JobState::running && holds_original(*child->second.entry)) {
      child->second.missing_since = 0;
      return true;
    }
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
    seeded_feed_.prepare_directory(*name.directory);
    if (entry.seen.is_directory()) {
      for (const std::string& log : entry.logs) {
        if (workspace_.lookup(entry.id, log)) workspace_.unlink(entry.id, log);
      }
      workspace_.remove_directory(name.directory->id, name.text);
    } else {
      workspace_.unlink(name.directory->id, name.text);
    }
    if (entry.seeded && !removed_copy_) removed_copy_ = entry.location->path();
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
