#include "txn/s3/publish/object_publisher.hpp"

#include <cerrno>

#include "txn/exec/retry.hpp"
#include "txn/publish/conflict_copies.hpp"
#include "txn/s3/publish/object_form.hpp"

namespace canny::s3 {

bool ObjectPublisher::write(const CommitItem& item, const std::string& key, const Condition& condition,
                            bool may_exist) {
  Metadata metadata = object_metadata(area_.stat(item.node), manifest_.id());
  metadata.insert(common_metadata_.begin(), common_metadata_.end());
  if (!item.sha256.empty()) metadata[checksum_metadata] = item.sha256;
  const auto is_ours = [&](const std::optional<ObjectInfo>& found) {
    return found && metadata_value(*found, id_metadata) == manifest_.id();
  };

  bool is_published = false;
  int tries_left = 3;
  retry_transient(options_, [&] {
    manifest_.confirm_ownership_if_expired();
    // After a failure, the object may exist too.
    const std::optional<ObjectInfo> found = std::exchange(may_exist, true) ? bucket_.head(key) : std::nullopt;
    is_published = is_ours(found);
    if (is_published || (found && condition.must_be_new)) return;
    is_published = writer_.write(key, item.node, metadata, condition);
    if (is_published) return;
    const std::optional<ObjectInfo> rival = bucket_.head(key);
    is_published = is_ours(rival);
    // No output may be left out for an object that does not exist. That may have been deleted just now.
    if (rival || item.type == S_IFDIR) return;
    throw IoError(--tries_left > 0 ? EAGAIN : EINVAL, "write", key, "the key is taken, but has no object",
                  "");
  });
  return is_published;
}

void ObjectPublisher::write_conflict_copy(const CommitItem& item) {
  const size_t name_start = item.path.rfind('/') + 1;
  const std::string name = item.path.substr(name_start);
  // Long names are shortened, and two could then share one copy. So each of those has numbers of its own.
  const bool may_be_shortened =
      !conflict_name(name, manifest_.id(), tuning::max_conflict_keys).starts_with(name + ".conflict-");
  const unsigned first = 1 + (may_be_shortened ? item.entry * tuning::max_conflict_keys : 0);
  for (unsigned attempt = first; attempt < first + tuning::max_conflict_keys; ++attempt) {
    std::string path = item.path.substr(0, name_start) + conflict_name(name, manifest_.id(), attempt);
    const std::string key = object_key(url_, path, item.type);
    if (const auto reason = reason_to_refuse(key, item.type, 0))
      return refuse(item, "has a conflict, and its copy " + *reason);
    if (!write(item, key, {.must_be_new = true}, true)) continue;
    const MutexLock lock(mutex_);
    conflict_paths_[item.path] = std::move(path);
    return;
  }
  refuse(item, "has a conflict, and so has each name for its copy");
}

void ObjectPublisher::refuse(const CommitItem& item, std::string reason) {
  const MutexLock lock(mutex_);
  refused_.push_back({item.path, std::move(reason)});
}

void ObjectPublisher::publish(const CommitItem& item) {
  if (!item.refusal.empty()) return refuse(item, item.refusal);
  try {
    // A directory that exists already is no conflict.
    const bool is_directory = item.type == S_IFDIR;
    const Condition condition{.must_be_new = on_conflict_ != OnConflict::mine || is_directory};
    if (write(item, item.key, condition, item.exists) || is_directory) return;
    if (on_conflict_ == OnConflict::both) return write_conflict_copy(item);
    const MutexLock lock(mutex_);
    taken_.push_back({item.path, exists_in_bucket});
  } catch (const IoError& error) {
    if (error.code() != EINVAL) throw error.restated("publish", item.path);
    refuse(item, std::string("is refused by the server: ") + error.what());
  }
}

std::vector<Problem> ObjectPublisher::taken() {
  const MutexLock lock(mutex_);
  return taken_;
}

std::vector<Problem> ObjectPublisher::refused() {
  const MutexLock lock(mutex_);
  return refused_;
}

std::map<std::string, std::string> ObjectPublisher::conflict_paths() {
  const MutexLock lock(mutex_);
  return conflict_paths_;
}

}  // namespace canny::s3
