#include "txn/format/manifest.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <thread>
#include <utility>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
#include "txn/exec/retry.hpp"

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

// An owner renames entries only within this time of confirming its ownership, and whoever displaces an owner
// that may be alive waits this long.
constexpr Duration lease = std::chrono::seconds(1);
// Whoever displaces such an owner sets this bit. The owner can see it even after the file is deleted.
constexpr uint32_t takeover_mark = S_IXUSR;

// This bit is on the manifest's directory.
constexpr uint32_t incomplete_undo_mark = S_ISVTX;

// This clock also counts a suspension of the machine.
Duration time_since_boot() {
  timespec time{};
  ::clock_gettime(CLOCK_BOOTTIME, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec / 1000);
}

bool others_may_write(const Attributes& attributes) { return (attributes.mode & (S_IWGRP | S_IWOTH)) != 0; }

// An inherited NFSv4 ACL can override the mode that an entry is made with.
Attributes make_private(const MetadataHandle& inode_number, uint32_t permissions) {
  const Attributes made = inode_number.stat();
  if (!others_may_write(made)) return made;
  inode_number.set_permissions(permissions);
  return inode_number.stat(Freshness::fresh);
}

Directory make_manifest_directory(OpenTarget& target, const std::string& id) {
  std::optional<Directory> directory;
  try {
    retry_transient(target.options(), [&] {
      target.root().make_directory(manifest_directory_name(id), S_IRWXU);
      directory = target.root().open_directory(manifest_directory_name(id));
    });
  } catch (const IoError& error) {
    throw IoError(error.code(), "write to", target.options().path.native());
  }
  return std::move(*directory);
}

// Recovery acts on a manifest with the caller's rights, so nobody else may have been able to write it.
bool is_trusted(const Attributes& directory, const MetadataHandle& manifest) {
  if (!others_may_write(directory)) return true;
  const std::optional<Attributes> file = manifest.find();
  return !file || (file->uid == directory.uid && !others_may_write(*file));
}

// Empty if the directory has been deleted.
std::vector<DirectoryItem> entries_of(const Directory& directory) {
  std::vector<DirectoryItem> items;
  ignore_missing([&] { items = directory.list(); });
  return items;
}

void require_all_that_state_needs(const ManifestContents& contents, State state, std::string_view id) {
  const bool needs_plan = is_half_published(state) || state == State::done;
  const bool needs_header = state != State::open && state != State::dropped;
  if ((needs_header && !contents.header) || (state == State::ready && !contents.changes) ||
      (needs_plan && !contents.plan)) {
    throw Error(Failure::bad_data, fmt::format("it is cut short at byte {}", contents.length));
  }
  if (contents.header && contents.header->id != id)
    throw Error(Failure::bad_data, "it belongs to another transaction");
}

}  // namespace

std::string ManifestName::text() const {
  return std::string(name_of(state)) + (owner ? "@" + owner->token() : "");
}

std::optional<ManifestName> ManifestName::find_in(const Directory& directory) {
  // A listing can miss a name that is being changed.
  for (int tries = 0; tries < 3; ++tries) {
    for (const DirectoryItem& item : entries_of(directory)) {
      if (auto name = parse_name(item.name)) return name;
    }
  }
  return std::nullopt;
}

Manifest::Manifest(OpenTarget& target, ManifestHeader header)
    : Manifest(target, header.id, make_manifest_directory(target, header.id),
               {State::open, target.this_process()}) {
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
      File file = directory_.open_file(name_.text(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
      make_private(file.metadata(), S_IRUSR | S_IWUSR);
      is_recoverable =
          target_.owns(directory_.metadata(), directory.uid) && is_trusted(directory, file.metadata());
      const std::scoped_lock lock(file_mutex_, pending_mutex_);
      file_ = std::move(file);
      length_ = 0;
      pending_ = manifest_signature();
      encode(header_, pending_);
      ++appended_;
    });
    retry_transient(target_.options(), [&] {
      target_.pool().for_each(3, [&](size_t part) {
        part == 0 ? sync() : part == 1 ? directory_.sync() : target_.root().sync();
      });
    });
  } catch (const IoError& error) {
    throw IoError(error.code(), "write to", path);
  }
  if (is_recoverable) return;
  throw Error(
      Failure::io,
      fmt::format("{} does not keep a private file private, or gives it to another user", escape(path)),
      "canny could not recover a transaction there; choose another target, or run as an ordinary user");
}

void Manifest::recreate() {
  Directory directory = make_manifest_directory(target_, id_);
  {
    const std::lock_guard lock(file_mutex_);
    file_.reset();
    directory_ = std::move(directory);
  }
  create_file();
  presence_ = ManifestPresence::present;
}

Manifest::Manifest(OpenTarget& target, std::string id, Directory directory, ManifestName name)
    : target_(target), id_(std::move(id)), directory_(std::move(directory)), name_(std::move(name)) {}

ManifestContents Manifest::read(WithOutputs with_outputs) {
  const std::lock_guard lock(file_mutex_);
  std::string bytes;
  retry_transient(target_.options(),
                  [&] { bytes = directory_.open_file(name_.text(), O_RDONLY).read_all(); });
  try {
    ManifestContents contents = decode_manifest(bytes, with_outputs);
    require_all_that_state_needs(contents, name_.state, id_);
    length_ = contents.length;
    if (contents.header) header_ = *contents.header;
    undo_history_ = contents.undo_history;
    has_torn_tail_ = length_ < bytes.size();
    if (contents.version == 1 && upgrade_.empty()) {
      encode_upgrade(upgrade_);
      append(upgrade_);
    }
    return contents;
  } catch (const Error& error) {
    const Path path = target_.options().path / manifest_directory_name(id_);
    throw Error(Failure::bad_data,
                fmt::format("cannot use the manifest in {}: {}", escape(path.native()), error.what()),
                error.hint().empty()
                    ? "its output is untouched, under names that start with " + manifest_directory_name(id_)
                    : error.hint());
  }
}

std::unique_ptr<Manifest> Manifest::find(OpenTarget& target, std::string_view id) {
  std::unique_ptr<Manifest> manifest;
  retry_transient(target.options(), [&] {
    std::optional<Directory> directory = target.root().find_directory(manifest_directory_name(id));
    const std::optional<Attributes> attributes =
        directory ? directory->metadata().find(Freshness::fresh) : std::nullopt;
    if (!attributes || !target.owns(directory->metadata(), attributes->uid)) return;
    std::optional<ManifestName> name = ManifestName::find_in(*directory);
    if (!name) return;
    if (!is_trusted(*attributes, directory->at(name->text()))) {
      const std::string path = escape((target.options().path / manifest_directory_name(id)).native());
      throw Error(Failure::bad_data, fmt::format("{} holds no manifest that canny can trust", path),
                  "other users can write to it; if you trust them, run `chmod -R go-w` on it and try again");
    }
    manifest = std::make_unique<Manifest>(target, std::string(id), std::move(*directory), std::move(*name));
    manifest->is_undo_incomplete_ = (attributes->mode & incomplete_undo_mark) != 0;
  });
  return manifest;
}

Liveness Manifest::liveness() const {
  return name_.owner ? liveness_of(*name_.owner, target_.options().liveness_check) : Liveness::dead;
}

void Manifest::take_over(Takeover takeover) {
  const Liveness seen = liveness();
  if (seen == Liveness::dead || (seen == Liveness::unknown && takeover == Takeover::forced)) {
    const bool may_wake = name_.owner && !(seen == Liveness::dead && is_visible_from_here(*name_.owner));
    enter(state());
    if (may_wake) {
      retry_transient(target_.options(), [&] {
        directory_.at(name_.text()).set_permissions(S_IRUSR | S_IWUSR | takeover_mark);
      });
    }
    // The last owner may have been on another client, and this one must see all that it did.
    if (is_half_published(state()))
      std::this_thread::sleep_for(directory_.cache_lifetime() + (may_wake ? lease : Duration()));
    return;
  }
  const std::string who = fmt::format("process {} on {}", name_.owner->pid, name_.owner->host);
  if (seen == Liveness::alive) {
    throw Error(Failure::busy, fmt::format("transaction {} is still running, as {}", id_, who),
                "wait for it to end, or end the job");
  }
  throw Error(Failure::busy,
              fmt::format("transaction {} belongs to {}, which may still be running", id_, who),
              "make sure that it has ended, and then add --force");
}

ManifestPresence Manifest::look() {
  const std::lock_guard lock(file_mutex_);
  retry_transient(target_.options(), [&] { look_locked(); });
  return presence_;
}

// A listing, since a client may answer a stat of the old name from its cache.
ManifestPresence Manifest::look_locked() {
  if (const std::optional<ManifestName> found = ManifestName::find_in(directory_)) {
    // A rename of this process's that reported a failure may have happened.
    if (found->text() != name_.text() && found->owner == target_.this_process()) set_name(*found);
    return presence_ =
               found->text() == name_.text() ? ManifestPresence::present : ManifestPresence::taken_over;
  }
  std::optional<Attributes> file;
  if (file_) ignore_missing([&] { file = file_->metadata().find(Freshness::fresh); });
  if (!file) return presence_ = ManifestPresence::missing;
  return presence_ =
             (file->mode & takeover_mark) != 0 ? ManifestPresence::taken_over : ManifestPresence::deleted;
}

void Manifest::require_presence(ManifestPresence presence) const {
  // Nobody else can finish or undo a commit whose manifest was deleted, so this process goes on without one.
  const bool goes_on =
      presence == ManifestPresence::deleted && (is_half_published(state()) || state() == State::done);
  if (presence == ManifestPresence::present || goes_on) return;
  if (presence == ManifestPresence::deleted)
    throw Error(Failure::io, fmt::format("something has deleted the manifest of transaction {}", id_));
  throw Error(Failure::busy,
              fmt::format("another process has taken over transaction {}{}", id_,
                          presence == ManifestPresence::missing ? ", or deleted its manifest" : ""),
              "see: canny status");
}

void Manifest::confirm() { confirm_unless_within(Duration()); }

void Manifest::confirm_after_pause() { confirm_unless_within(lease); }

void Manifest::confirm_unless_within(Duration age) {
  const std::lock_guard lock(confirm_mutex_);
  if (time_since_boot() - confirmed_at_ < age) return;
  const Duration asked_at = time_since_boot();
  require_presence(look());
  confirmed_at_ = asked_at;
}

void Manifest::enter(State state) { rename_to({state, target_.this_process()}); }

void Manifest::release(State state) { rename_to({state, std::nullopt}); }

void Manifest::mark_undo_incomplete() {
  if (std::exchange(is_undo_incomplete_, true)) return;
  try {
    retry_transient(target_.options(), [&] {
      directory_.metadata().set_permissions(S_IRWXU | incomplete_undo_mark);
      directory_.sync();
    });
  } catch (const IoError& error) {
    log::debug("{}", error.what());  // The undo must go on, and this process still reports the loss.
  }
}

void Manifest::set_name(const ManifestName& name) {
  name_ = name;
  state_ = name.state;
}

void Manifest::rename_to(const ManifestName& name) {
  const std::lock_guard lock(file_mutex_);
  log::debug("transaction {} is {}", id_, name_of(name.state));
  retry_transient(target_.options(), [&] {
    require_allowed_change(id_, state(), name.state);
    try {
      if (name_.text() != name.text()) directory_.rename(name_.text(), directory_, name.text());
      set_name(name);
      directory_.sync();
    } catch (const IoError& error) {
      if (!is_gone(error) || (look_locked() == ManifestPresence::present && name_.text() != name.text()))
        throw;
      require_presence(presence_);
      set_name(name);
    }
  });
}

void Manifest::append(std::string_view records) {
  const std::lock_guard lock(pending_mutex_);
  pending_ += records;
  ++appended_;
}

void Manifest::sync() {
  std::unique_lock pending_lock(pending_mutex_);
  const uint64_t needed = appended_;
  pending_lock.unlock();

  const std::lock_guard file_lock(file_mutex_);
  pending_lock.lock();
  if (durable_ >= needed) return;
  std::string bytes = std::exchange(pending_, {});
  const uint64_t covered = appended_;
  pending_lock.unlock();
  try {
    write_out(bytes);
  } catch (...) {
    pending_lock.lock();
    pending_.insert(0, bytes);
    throw;
  }
  pending_lock.lock();
  durable_ = covered;
}

void Manifest::write_out(const std::string& bytes) {
  try {
    if (!file_) file_ = directory_.open_file(name_.text(), O_WRONLY);
    if (has_torn_tail_) file_->truncate(length_);
    file_->write(length_, bytes);
    file_->sync();
  } catch (const IoError& error) {
    // A failed fsync may drop the data and report it only once, so the next try writes all of it again.
    has_torn_tail_ = true;
    file_.reset();
    throw IoError(error.code(), "write the manifest in", target_.options().path.native());
  }
  has_torn_tail_ = false;
  length_ += bytes.size();

  // The seal need not be durable itself. It is written again with the next records, in case it is lost.
  std::string seal;
  encode_seal(length_, seal);
  try {
    file_->write(length_, seal);
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
  const std::lock_guard lock(pending_mutex_);
  pending_.insert(0, seal);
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

void Manifest::forget_unsynced() {
  const std::scoped_lock lock(file_mutex_, pending_mutex_);
  pending_.clear();
  encode_seal(length_, pending_);
  pending_ += upgrade_;
  durable_ = appended_;
}

void Manifest::close() {
  const std::lock_guard lock(file_mutex_);
  file_.reset();
}

void Manifest::tidy() {
  retry_transient(target_.options(), [&] {
    for (const DirectoryItem& item : entries_of(directory_)) {
      if (!parse_name(item.name)) directory_.unlink(item.name);
    }
  });
}

void Manifest::destroy() {
  const std::lock_guard lock(file_mutex_);
  file_.reset();  // NFS keeps a removed file while it is open, and then the directory cannot go.
  tidy();
  // Or a power cut could leave undo data with no manifest to say whose it is.
  retry_transient(target_.options(), [&] { ignore_missing([&] { directory_.sync(); }); });
  Backoff backoff(std::chrono::milliseconds(2), std::chrono::milliseconds(500));
  retry_transient(target_.options(), [&] { ignore_missing([&] { directory_.unlink(name_.text()); }); });
  for (int tries_left = 10;; --tries_left) {
    try {
      return retry_transient(target_.options(),
                             [&] { target_.root().remove_directory(manifest_directory_name(id_)); });
    } catch (const IoError& error) {
      if (error.code() != ENOTEMPTY || tries_left == 0) throw;  // `canny status` may be reading it.
    }
    backoff.sleep();
  }
}

}  // namespace canny
