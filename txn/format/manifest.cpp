#include "txn/format/manifest.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <ctime>
#include <thread>
#include <utility>

#include "txn/api/tuning.hpp"
#include "txn/base/attributes.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/output_log.hpp"

namespace canny {
namespace {

std::optional<ManifestName> parse_name(std::string_view text) {
  const size_t at = text.find('@');
  const auto state = parse_state(text.substr(0, at));
  if (!state) return std::nullopt;
  if (at == std::string_view::npos) return ManifestName{*state, std::nullopt};
  auto owner = Owner::parse(text.substr(at + 1));
  if (!owner) return std::nullopt;
  return ManifestName{*state, std::move(owner)};
}

// An owner renames entries only within this time after it has confirmed its ownership. A process that takes
// over a half-published commit from an owner that may be alive waits this long before it acts.
constexpr Duration ownership_lease = std::chrono::seconds(1);

// A process that takes over from an owner that may be alive sets this mode bit on the manifest. The old owner
// can read the bit through its file descriptor even after the file has been deleted.
constexpr uint32_t takeover_bit = S_IXUSR;

// This mode bit on the manifest's directory says that an undo could not restore all old versions.
constexpr uint32_t incomplete_undo_bit = S_ISVTX;

// The lease uses this clock because it keeps running while the machine is suspended.
Duration time_since_boot() {
  timespec time{};
  ::clock_gettime(CLOCK_BOOTTIME, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec / 1000);
}

bool others_may_write(const Attributes& attributes) { return (attributes.mode & (S_IWGRP | S_IWOTH)) != 0; }

// Removes the write permission of other users, and returns the resulting attributes. An inherited NFSv4 ACL
// can override the mode that an entry is created with.
Attributes make_private(const MetadataHandle& entry, uint32_t permissions) {
  const Attributes created = entry.stat();
  if (!others_may_write(created)) return created;
  entry.set_permissions(permissions);
  return entry.stat(Freshness::fresh);
}

Directory make_manifest_directory(OpenTarget& target, const std::string& id) {
  std::optional<Directory> directory;
  try {
    retry_transient(target.options(), [&] {
      target.root().make_directory(manifest_directory_name(id), S_IRWXU);
      directory = target.root().open_directory(manifest_directory_name(id));
    });
  } catch (const IoError& error) {
    throw error.restated("write to", target.options().path.native());
  }
  return std::move(*directory);
}

// Recovery carries out a manifest's plan with the caller's permissions, so no other user may have been able
// to write the manifest.
bool is_trusted(const Attributes& directory, const MetadataHandle& manifest) {
  if (!others_may_write(directory)) return true;
  const std::optional<Attributes> file = manifest.find();
  return !file || (file->uid == directory.uid && !others_may_write(*file));
}

// Returns an empty list if the directory has been deleted.
std::vector<DirectoryItem> entries_of(const Directory& directory) {
  std::vector<DirectoryItem> items;
  ignore_missing([&] { items = directory.list(); });
  return items;
}

void require_records_for_state(const ManifestContents& contents, ManifestState state, std::string_view id) {
  const bool needs_plan = is_half_published(state) || state == ManifestState::done;
  const bool needs_header = state != ManifestState::open && state != ManifestState::dropped;
  if ((needs_header && !contents.header) || (state == ManifestState::ready && !contents.changes) ||
      (needs_plan && !contents.plan)) {
    throw Error(ErrorKind::bad_data, fmt::format("it is cut short at byte {}", contents.length));
  }
  if (contents.header && contents.header->id != id)
    throw Error(ErrorKind::bad_data, "it belongs to another transaction");
}

}  // namespace

std::string ManifestName::text() const {
  return std::string(name_of(state)) + (owner ? "@" + owner->token() : "");
}

std::optional<ManifestName> ManifestName::find_in(const Directory& directory) {
  // A listing can miss a name that is being renamed at the same time.
  constexpr int max_listings = 3;
  for (int listings = 0; listings < max_listings; ++listings) {
    for (const DirectoryItem& item : entries_of(directory)) {
      if (auto name = parse_name(item.name)) return name;
    }
  }
  return std::nullopt;
}

Manifest::Manifest(OpenTarget& target, ManifestHeader header)
    : Manifest(target, header.id, make_manifest_directory(target, header.id),
               {ManifestState::open, target.this_process()}) {
  header_ = std::move(header);
  try {
    create_file();
  } catch (const Error&) {
    try {
      destroy();
    } catch (const IoError& second) {
      log::debug("{}", second.what());
    }
    throw;
  }
}

void Manifest::create_file() {
  const std::string& path = target_.options().path.native();
  bool is_recoverable = false;
  try {
    retry_transient(target_.options(), [&] {
      const Attributes directory = make_private(directory_.metadata(), S_IRWXU);
      if (header_.started == Timestamp{}) header_.started = directory.changed;
      header_.file_owner = directory.uid;
      File file = directory_.open_file(name().text(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
      make_private(file.metadata(), S_IRUSR | S_IWUSR);
      is_recoverable = target_.is_owned_by_caller(directory_.metadata(), directory.uid) &&
                       is_trusted(directory, file.metadata());
      const MutexLock file_lock(file_mutex_);
      const MutexLock pending_lock(pending_mutex_);
      file_ = std::move(file);
      length_ = 0;
      pending_ = manifest_signature();
      encode(header_, pending_);
      ++appended_;
    });
    retry_transient(target_.options(), [&] {
      // The three syncs run in parallel, so together they cost one round trip.
      target_.pool().for_each(3, [&](size_t task) {
        if (task == 0) {
          sync();
        } else if (task == 1) {
          directory_.sync();
        } else {
          target_.root().sync();
        }
      });
    });
  } catch (const IoError& error) {
    throw error.restated("write to", path);
  }
  if (is_recoverable) return;
  throw Error(
      ErrorKind::io,
      fmt::format("{} does not keep a private file private, or gives it to another user", escape(path)),
      "canny could not recover a transaction there; choose another target, or run as an ordinary user");
}

void Manifest::recreate() {
  Directory directory = make_manifest_directory(target_, id_);
  {
    const MutexLock lock(file_mutex_);
    file_.reset();
    directory_ = std::move(directory);
  }
  create_file();
  presence_ = ManifestPresence::present;
}

Manifest::Manifest(OpenTarget& target, std::string id, Directory directory, ManifestName name)
    : target_(target),
      id_(std::move(id)),
      directory_(std::move(directory)),
      name_(std::move(name)),
      state_(name_.state) {}

void Manifest::in_directory(const std::function<void(const Directory&)>& action) {
  const MutexLock lock(file_mutex_);
  action(directory_);
}

ManifestContents Manifest::read(WithOutputs with_outputs) {
  const MutexLock lock(file_mutex_);
  std::string bytes;
  retry_transient(target_.options(),
                  [&] { bytes = directory_.open_file(name().text(), O_RDONLY).read_all(); });
  try {
    ManifestContents contents = decode_manifest(bytes, with_outputs);
    require_records_for_state(contents, state(), id_);
    retry_transient(target_.options(), [&] { add_output_log(directory_, with_outputs, contents); });
    length_ = contents.length;
    // Any user of a bucket may have written its manifests, so these must not vouch for anybody's local files.
    if (contents.header && target_.object_store() != nullptr) contents.header->file_owner.reset();
    if (contents.header) header_ = *contents.header;
    undo_history_ = contents.undo_history;
    has_torn_tail_ = length_ < bytes.size();
    if (contents.version == 1 && upgrade_.empty()) {
      encode_upgrade(upgrade_);
      append(upgrade_);
    }
    return contents;
  } catch (const IoError&) {
    throw;
  } catch (const Error& error) {
    const Path path = target_.options().path / manifest_directory_name(id_);
    throw Error(ErrorKind::bad_data,
                fmt::format("cannot use the manifest in {}: {}", escape(path.native()), error.what()),
                error.hint().empty()
                    ? "its output is untouched, under names that start with " + manifest_directory_name(id_)
                    : error.hint());
  }
}

std::unique_ptr<Manifest> Manifest::find(OpenTarget& target, std::string_view id) {
  return find_in(target, id, manifest_directory_name(id));
}

std::unique_ptr<Manifest> Manifest::find_in(OpenTarget& target, std::string_view id,
                                            const std::string& directory_name) {
  std::unique_ptr<Manifest> manifest;
  retry_transient(target.options(), [&] {
    std::optional<Directory> directory = target.root().find_directory(directory_name);
    const std::optional<Attributes> attributes =
        directory ? directory->metadata().find(Freshness::fresh) : std::nullopt;
    if (!attributes || !target.is_owned_by_caller(directory->metadata(), attributes->uid)) return;
    std::optional<ManifestName> name = ManifestName::find_in(*directory);
    if (!name) return;
    if (!is_trusted(*attributes, directory->at(name->text()))) {
      const std::string path = escape((target.options().path / directory_name).native());
      throw Error(ErrorKind::bad_data, fmt::format("{} holds no manifest that canny can trust", path),
                  "other users can write to it; if you trust them, run `chmod -R go-w` on it and try again");
    }
    manifest = std::make_unique<Manifest>(target, std::string(id), std::move(*directory), std::move(*name));
    manifest->is_undo_incomplete_ = (attributes->mode & incomplete_undo_bit) != 0;
  });
  return manifest;
}

ManifestName Manifest::name() const {
  const MutexLock lock(name_mutex_);
  return name_;
}

void Manifest::set_name(const ManifestName& new_name) {
  const MutexLock lock(name_mutex_);
  name_ = new_name;
  state_ = new_name.state;
}

Liveness Manifest::liveness() const {
  const std::optional<Owner> current = owner();
  return current ? liveness_of(*current, target_.options().liveness_check) : Liveness::dead;
}

void Manifest::take_over(Takeover takeover) {
  const std::optional<Owner> old_owner = owner();
  const Liveness verdict = require_may_take_over(takeover);
  // A verdict of death is certain only if the old owner ran on this kernel, in this pid namespace.
  const bool may_be_alive = old_owner && !(verdict == Liveness::dead && is_local_process(*old_owner));
  enter(state());
  if (may_be_alive) {
    retry_transient(target_.options(),
                    [&] { directory_.at(name().text()).set_permissions(S_IRUSR | S_IWUSR | takeover_bit); });
  }
  // The old owner may have run on another client. This client's cache must expire, so that this process sees
  // every rename that the old owner made.
  if (is_half_published(state()))
    std::this_thread::sleep_for(directory_.cache_lifetime() + (may_be_alive ? ownership_lease : Duration()));
}

Liveness Manifest::require_may_take_over(Takeover takeover) const {
  const std::optional<Owner> old_owner = owner();
  const Liveness verdict = liveness();
  if (verdict == Liveness::dead || (verdict == Liveness::unknown && takeover == Takeover::forced))
    return verdict;
  const std::string who = fmt::format("process {} on {}", old_owner->pid, old_owner->host);
  if (verdict == Liveness::alive) {
    throw Error(ErrorKind::busy, fmt::format("transaction {} is still running, as {}", id_, who),
                "wait for it to end, or end the job");
  }
  throw Error(ErrorKind::busy,
              fmt::format("transaction {} belongs to {}, which may still be running", id_, who),
              "make sure that it has ended, and then add --force");
}

ManifestPresence Manifest::probe_presence() {
  const MutexLock lock(file_mutex_);
  retry_transient(target_.options(), [&]() REQUIRES(file_mutex_) { presence_ = read_presence(); });
  return presence_;
}

// This lists the directory, because a client may answer a stat of the old name from its cache.
ManifestPresence Manifest::read_presence() {
  if (const std::optional<ManifestName> found = ManifestName::find_in(directory_)) {
    // One of this process's own renames may have taken effect although it reported a failure.
    if (found->text() != name().text() && found->owner == target_.this_process()) set_name(*found);
    return found->text() == name().text() ? ManifestPresence::present : ManifestPresence::taken_over;
  }
  std::optional<Attributes> file;
  if (file_) ignore_missing([&]() REQUIRES(file_mutex_) { file = file_->metadata().find(Freshness::fresh); });
  if (!file) return ManifestPresence::missing;
  return (file->mode & takeover_bit) != 0 ? ManifestPresence::taken_over : ManifestPresence::deleted;
}

void Manifest::require_presence(ManifestPresence presence) const {
  // No other process can finish or undo a commit whose manifest was deleted, so this process continues
  // without a manifest.
  const bool may_continue =
      presence == ManifestPresence::deleted && (is_half_published(state()) || state() == ManifestState::done);
  if (presence == ManifestPresence::present || may_continue) return;
  if (presence == ManifestPresence::deleted)
    throw Error(ErrorKind::io, fmt::format("something has deleted the manifest of transaction {}", id_));
  throw Error(ErrorKind::busy,
              fmt::format("another process has taken over transaction {}{}", id_,
                          presence == ManifestPresence::missing ? ", or deleted its manifest" : ""),
              "see: canny status");
}

void Manifest::confirm_ownership() { confirm_unless_within(Duration()); }

void Manifest::confirm_ownership_if_expired() { confirm_unless_within(ownership_lease); }

void Manifest::confirm_unless_within(Duration age) {
  const MutexLock lock(confirm_mutex_);
  if (time_since_boot() - confirmed_at_ < age) return;
  const Duration asked_at = time_since_boot();
  require_presence(probe_presence());
  confirmed_at_ = asked_at;
}

void Manifest::enter(ManifestState state) { rename_to({state, target_.this_process()}); }

void Manifest::release(ManifestState state) { rename_to({state, std::nullopt}); }

void Manifest::mark_undo_incomplete() {
  if (is_undo_incomplete_) return;
  is_undo_incomplete_ = true;
  try {
    retry_transient(target_.options(), [&] {
      directory_.metadata().set_permissions(S_IRWXU | incomplete_undo_bit);
      directory_.sync();
    });
  } catch (const IoError& error) {
    // The undo must continue, and this process still reports the loss.
    log::debug("{}", error.what());
  }
}

void Manifest::rename_to(const ManifestName& new_name) {
  const MutexLock lock(file_mutex_);
  log::debug("transaction {} is {}", id_, name_of(new_name.state));
  retry_transient(target_.options(), [&]() REQUIRES(file_mutex_) {
    require_allowed_change(id_, state(), new_name.state);
    try {
      if (name().text() != new_name.text()) directory_.rename(name().text(), directory_, new_name.text());
      set_name(new_name);
      directory_.sync();
    } catch (const IoError& error) {
      if (!is_gone(error)) throw;
      presence_ = read_presence();
      if (presence_ == ManifestPresence::present && name().text() != new_name.text()) throw;
      require_presence(presence_);
      set_name(new_name);
    }
  });
}

void Manifest::append(std::string_view records) {
  const MutexLock lock(pending_mutex_);
  pending_ += records;
  ++appended_;
}

void Manifest::sync() {
  MutexLock pending_lock(pending_mutex_);
  const uint64_t needed = appended_;
  pending_lock.unlock();

  const MutexLock file_lock(file_mutex_);
  pending_lock.lock();
  if (durable_ >= needed) return;  // Another thread has synced these records meanwhile.
  std::string bytes = std::exchange(pending_, {});
  const uint64_t included = appended_;
  pending_lock.unlock();
  try {
    write_and_sync(bytes);
  } catch (...) {
    const MutexLock lock(pending_mutex_);
    pending_.insert(0, bytes);
    throw;
  }
  pending_lock.lock();
  durable_ = included;
}

void Manifest::write_and_sync(const std::string& bytes) {
  try {
    if (!file_) file_ = directory_.open_file(name().text(), O_WRONLY);
    if (has_torn_tail_) file_->truncate(length_);
    file_->write(length_, bytes);
    file_->sync();
  } catch (const IoError& error) {
    // A failed fsync may discard the data and report that only once, so the next try writes all of the data
    // again.
    has_torn_tail_ = true;
    file_.reset();
    throw error.restated("write the manifest in", target_.options().path.native());
  }
  has_torn_tail_ = false;
  length_ += bytes.size();

  // The sync marker itself need not be durable. It is written again with the next records, in case it is
  // lost.
  std::string marker;
  encode_sync_marker(length_, marker);
  try {
    file_->write(length_, marker);
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
  const MutexLock lock(pending_mutex_);
  pending_.insert(0, marker);
}

void Manifest::log_plan(const Plan& plan) {
  std::string record;
  encode_plan(plan, record);
  append(record);
  retry_transient(target_.options(), [&] { sync(); });
  undo_history_.note_plan();
}

void Manifest::log_undo(const std::vector<TimeChange>& changes) {
  undo_history_.note_undo(changes);
  std::string record;
  encode_undo(changes, record);
  append(record);
  retry_transient(target_.options(), [&] { sync(); });
}

void Manifest::discard_unsynced() {
  const MutexLock file_lock(file_mutex_);
  const MutexLock pending_lock(pending_mutex_);
  pending_.clear();
  encode_sync_marker(length_, pending_);
  pending_ += upgrade_;
  durable_ = appended_;
}

void Manifest::close() {
  const MutexLock lock(file_mutex_);
  file_.reset();
}

void Manifest::delete_undo_data() {
  retry_transient(target_.options(), [&] {
    for (const DirectoryItem& item : entries_of(directory_)) {
      if (!parse_name(item.name)) directory_.unlink(item.name);
    }
  });
}

void Manifest::keep(const std::string& directory_name) {
  const MutexLock lock(file_mutex_);
  file_.reset();
  const Directory& root = target_.root();
  retry_transient(target_.options(), [&] {
    ignore_missing([&] { root.rename(manifest_directory_name(id_), root, directory_name); });
    root.sync();
  });
}

void Manifest::destroy() {
  const MutexLock lock(file_mutex_);
  // NFS keeps a deleted file for as long as it is open, and the directory could then not be removed.
  file_.reset();
  delete_undo_data();
  // Without this sync, a power cut could leave undo data that no manifest accounts for.
  retry_transient(target_.options(), [&] { ignore_missing([&] { directory_.sync(); }); });
  Backoff backoff(tuning::manifest_removal_first_delay, tuning::manifest_removal_max_delay);
  retry_transient(target_.options(), [&] { ignore_missing([&] { directory_.unlink(name().text()); }); });
  for (int tries_left = tuning::max_manifest_removal_retries;; --tries_left) {
    try {
      retry_transient(target_.options(),
                      [&] { target_.root().remove_directory(manifest_directory_name(id_)); });
      return;
    } catch (const IoError& error) {
      // Another process, such as `canny status`, may still have the manifest open.
      if (error.code() != ENOTEMPTY || tries_left == 0) throw;
    }
    backoff.sleep();
  }
}

}  // namespace canny
