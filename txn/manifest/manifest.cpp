#include "txn/manifest/manifest.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <thread>
#include <utility>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
#include "txn/work/retry.hpp"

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

Directory make_private_directory(Site& site, const std::string& id) {
  std::optional<Directory> directory;
  try {
    persist(site.target(), [&] {
      site.root().make_directory(manifest_directory_name(id), S_IRWXU);
      directory = site.root().open_directory(manifest_directory_name(id));
    });
  } catch (const IoError& error) {
    throw IoError(error.code(), "write to", site.target().path.native());
  }
  return std::move(*directory);
}

Error displaced(std::string_view id) {
  return {Failure::busy, fmt::format("another process has taken over transaction {}", id),
          "see: canny status"};
}

// Nobody else can have put a manifest in it.
bool is_own_private(const Attributes& directory) {
  return directory.uid == ::geteuid() && (directory.mode & (S_IWGRP | S_IWOTH)) == 0;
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
  try {
    for (const DirectoryItem& item : directory.list()) {
      if (auto name = parse_name(item.name)) return name;
    }
  } catch (const IoError& error) {
    if (error.code() != ENOENT) throw;
  }
  return std::nullopt;
}

Manifest::Manifest(Site& site, const Header& header)
    : Manifest(site, header.id, make_private_directory(site, header.id), {State::open, site.me()}) {
  std::string start = manifest_signature();
  encode(header, start);
  append(start);
  try {
    persist(site.target(), [&] {
      file_ = directory_.open_file(name_.text(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
      site.pool().for_each(3, [&](size_t part) {
        part == 0 ? sync() : part == 1 ? directory_.sync() : site.root().sync();
      });
    });
  } catch (const IoError& error) {
    try {
      destroy();
    } catch (const IoError& second) {
      log::debug("{}", second.what());
    }
    throw IoError(error.code(), "write to", site.target().path.native());
  }
}

Manifest::Manifest(Site& site, std::string id, Directory directory, ManifestName name)
    : site_(site), id_(std::move(id)), directory_(std::move(directory)), name_(std::move(name)) {}

ManifestContents Manifest::read(WithOutputs with_outputs) {
  const std::lock_guard lock(file_mutex_);
  std::string bytes;
  persist(site_.target(), [&] { bytes = directory_.open_file(name_.text(), O_RDONLY).read_all(); });
  try {
    ManifestContents contents = decode_manifest(bytes, with_outputs);
    require_all_that_state_needs(contents, name_.state, id_);
    length_ = contents.length;
    has_torn_tail_ = length_ < bytes.size();
    if (contents.version == 1 && upgrade_.empty()) {
      encode_upgrade(upgrade_);
      append(upgrade_);
    }
    return contents;
  } catch (const Error& error) {
    const Path path = site_.target().path / manifest_directory_name(id_);
    throw Error(Failure::bad_data,
                fmt::format("cannot use the manifest in {}: {}", escape(path.native()), error.what()),
                error.hint().empty()
                    ? "its output is untouched, under names that start with " + manifest_directory_name(id_)
                    : error.hint());
  }
}

std::unique_ptr<Manifest> Manifest::find(Site& site, std::string_view id) {
  std::unique_ptr<Manifest> manifest;
  persist(site.target(), [&] {
    std::optional<Directory> directory = site.root().find_directory(manifest_directory_name(id));
    const std::optional<Attributes> attributes =
        directory ? directory->inode().find(Freshness::fresh) : std::nullopt;
    if (!attributes || !is_own_private(*attributes)) return;
    // A listing can miss a name that is being changed.
    for (int tries = 0; tries < 3 && !manifest; ++tries) {
      if (auto name = ManifestName::find_in(*directory)) {
        manifest = std::make_unique<Manifest>(site, std::string(id), std::move(*directory), std::move(*name));
      }
    }
  });
  return manifest;
}

Liveness Manifest::liveness() const {
  return name_.owner ? liveness_of(*name_.owner, site_.target().oracle) : Liveness::dead;
}

void Manifest::take_over(Takeover takeover) {
  const Liveness seen = liveness();
  if (seen == Liveness::dead || (seen == Liveness::unknown && takeover == Takeover::forced)) {
    // The last owner may have been on another client, and this one must see all that it did.
    if (is_half_published(state())) std::this_thread::sleep_for(directory_.cache_lifetime());
    try {
      return enter(state());
    } catch (const IoError& error) {
      // A rival has ended it, and removed its directory, from another client.
      if (error.code() != ESTALE) throw;
      throw displaced(id_);
    }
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

void Manifest::confirm() {
  bool exists = false;
  persist(site_.target(), [&] { exists = directory_.at(name_.text()).exists(); });
  if (!exists) throw displaced(id_);
}

void Manifest::enter(State state) { rename_to({state, site_.me()}); }

void Manifest::release(State state) { rename_to({state, std::nullopt}); }

void Manifest::rename_to(const ManifestName& name) {
  const std::lock_guard lock(file_mutex_);
  log::debug("transaction {} is {}", id_, name_of(name.state));
  try {
    persist(site_.target(), [&] {
      if (name_.text() != name.text()) directory_.rename(name_.text(), directory_, name.text());
      name_ = name;
      directory_.sync();
    });
  } catch (const IoError& error) {
    if (error.code() != ENOENT) throw;
    throw displaced(id_);
  }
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
    throw IoError(error.code(), "write the manifest in", site_.target().path.native());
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
  persist(site_.target(), [&] {
    for (const DirectoryItem& item : directory_.list()) {
      if (!parse_name(item.name)) directory_.unlink(item.name);
    }
  });
}

void Manifest::destroy() {
  const std::lock_guard lock(file_mutex_);
  file_.reset();  // NFS keeps a removed file while it is open, and then the directory cannot go.
  tidy();
  // Or a power cut could leave undo data with no manifest to say whose it is.
  persist(site_.target(), [&] { directory_.sync(); });
  Backoff backoff(std::chrono::milliseconds(2), std::chrono::milliseconds(500));
  persist(site_.target(), [&] { directory_.unlink(name_.text()); });
  for (int tries_left = 10;; --tries_left) {
    try {
      return persist(site_.target(), [&] { site_.root().remove_directory(manifest_directory_name(id_)); });
    } catch (const IoError& error) {
      if (error.code() != ENOTEMPTY || tries_left == 0) throw;  // `canny status` may be reading it.
    }
    backoff.sleep();
  }
}

}  // namespace canny
