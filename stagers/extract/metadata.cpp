#include "stagers/extract/metadata.hpp"

#include <grp.h>
#include <pwd.h>

#include <cerrno>
#include <vector>

namespace canny {
namespace {

// Returns the id of a user or group name, or `fallback` if the system does not know the name. `known` caches
// the answers.
template <class Record, class Ids>
uint32_t id_of(const std::string& name, uint32_t fallback, Ids& known,
               int (*look_up)(const char*, Record*, char*, size_t, Record**), uint32_t Record::*id) {
  const auto [entry, is_unknown] = known.try_emplace(name);
  if (is_unknown && !name.empty()) {
    Record record{};
    Record* found = nullptr;
    std::vector<char> buffer(4 * kib);
    while (look_up(name.c_str(), &record, buffer.data(), buffer.size(), &found) == ERANGE) {
      buffer.resize(2 * buffer.size());
    }
    if (found != nullptr) entry->second = record.*id;
  }
  return entry->second.value_or(fallback);
}

}  // namespace

EntrySpec MetadataRules::entry_for(const ArchiveMember& member) {
  EntrySpec entry{.mode = member.mode, .device = member.device, .link_text = member.link_text};
  entry.attributes.modified = member.modified;

  const bool is_tar = member.convention == ModeAndOwnerRules::tar;
  const bool keeps_owner = is_tar && options_.same_owner.value_or(is_root_);
  if (keeps_owner) {
    entry.attributes.uid = id_of(member.user, member.uid, users_, ::getpwnam_r, &passwd::pw_uid);
    entry.attributes.gid = id_of(member.group, member.gid, groups_, ::getgrnam_r, &group::gr_gid);
  }
  if (!keeps_mode(member)) entry.umask = options_.umask;
  if (entry.umask || !is_tar) entry.mode &= S_IFMT | ACCESSPERMS;
  // If root extracts another user's set-id program and becomes its owner, the program must not run as root.
  if (is_root_ && !keeps_owner && !S_ISDIR(entry.mode)) entry.mode &= ~uint32_t{S_ISUID | S_ISGID};
  if (S_ISLNK(entry.mode)) {
    entry.mode = S_IFLNK | ACCESSPERMS;
    entry.umask.reset();
  }
  return entry;
}

bool MetadataRules::keeps_mode(const ArchiveMember& member) const {
  switch (member.convention) {
    case ModeAndOwnerRules::tar: return options_.same_permissions.value_or(is_root_);
    case ModeAndOwnerRules::zip: return options_.same_permissions.value_or(true);
    default: return false;
  }
}

}  // namespace canny
