// A transaction's manifest on the target. The manifest is the append-only log `.canny-<id>/<state>@<owner>`.
//
// The file's name holds the state and the owner. So a change of either is one rename, and only one process
// can win it. After a takeover, the old owner finds that its name is gone at its next change of state or
// confirm_ownership(), and it stops there.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/api/owner.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/mutex.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/plan.hpp"
#include "txn/format/records.hpp"
#include "txn/format/state.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// The parts of a manifest's file name. A manifest that no process is working on has no owner.
struct ManifestName {
  ManifestState state = ManifestState::open;
  std::optional<Owner> owner;

  [[nodiscard]] std::string text() const;
  // Lists the directory, and returns the manifest's name. Returns nothing if the directory has no manifest.
  static std::optional<ManifestName> find_in(const Directory& directory);
};

// This says what has happened to a manifest that this process owned.
enum class ManifestPresence {
  present,
  taken_over,  // Another process has taken over, and may have ended the transaction since.
  deleted,     // Something other than canny, such as a purge, has deleted the manifest.
  missing,     // The manifest was either taken over or deleted, and canny cannot tell which.
};

// Any thread may call state(), owner(), presence(), probe_presence(), read(), append(), sync() and the two
// functions that confirm ownership. Only one thread at a time may call the other functions.
class Manifest : Immovable {
 public:
  // Creates a manifest in the state `open`, and syncs it. A failure leaves nothing on the target, unless the
  // removal fails too.
  Manifest(OpenTarget& target, ManifestHeader header);
  // Represents an existing manifest. This constructor neither reads nor changes the target.
  Manifest(OpenTarget& target, std::string id, Directory directory, ManifestName name);

  // Finds a manifest that belongs to the calling user. Returns null if there is none, or if only its
  // directory exists. Throws an Error with ErrorKind::bad_data if another user could have written it.
  static std::unique_ptr<Manifest> find(OpenTarget& target, std::string_view id);
  // Does the same for a manifest that keep() has left. The caller may only read it.
  static std::unique_ptr<Manifest> find_in(OpenTarget& target, std::string_view id,
                                           const std::string& directory_name);

  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] ManifestState state() const { return state_; }
  [[nodiscard]] std::optional<Owner> owner() const { return name().owner; }
  // For an existing manifest, these two are empty until read() has been called.
  [[nodiscard]] const ManifestHeader& header() const { return header_; }
  [[nodiscard]] const UndoHistory& undo_history() const { return undo_history_; }
  // Returns the manifest's directory, which also holds the commit's undo data. Any thread may use the
  // directory, except during recreate().
  [[nodiscard]] const Directory& directory() const { return directory_; }

  // Runs an action on that directory. Any thread may call this at any time.
  void in_directory(const std::function<void(const Directory&)>& action);

  // Reads the whole file, and the output log if there is one. Throws an Error with ErrorKind::bad_data if the
  // manifest is damaged, or lacks a record that its state needs.
  ManifestContents read(WithOutputs with_outputs);

  // Renames the manifest to this state, with this process as its owner, and syncs the rename. After a
  // failure, state() returns the last state that canny could find out.
  void enter(ManifestState state);
  // Does the same as enter(), but leaves the manifest without an owner.
  void release(ManifestState state);
  // Throws an Error unless the manifest still has the name that this process gave it. As an exception, a
  // commit that has begun to publish may continue if something other than canny has deleted its manifest.
  void confirm_ownership();
  // Does the same if the last confirmation is older than the lease of one second. Otherwise it makes no call
  // to the target.
  void confirm_ownership_if_expired();
  // Asks the target what has happened to the manifest.
  ManifestPresence probe_presence();
  // Returns the latest answer that any function has received to that question.
  [[nodiscard]] ManifestPresence presence() const { return presence_; }
  // Creates a deleted manifest again, in the same state. The new file holds only the header.
  void recreate();
  // Makes this process the owner. Throws an Error with ErrorKind::busy if the current owner is alive, or if
  // its liveness is unknown and the takeover is not forced.
  void take_over(Takeover takeover);
  // Throws that Error without taking over. Otherwise it returns the owner's liveness.
  Liveness require_may_take_over(Takeover takeover) const;
  // Returns whether the owner is alive. A manifest without an owner counts as one whose owner is dead.
  [[nodiscard]] Liveness liveness() const;

  // Records that an undo has left the target partly old and partly new. This needs no free space.
  void mark_undo_incomplete();
  [[nodiscard]] bool is_undo_incomplete() const { return is_undo_incomplete_; }

  // Keeps framed records in memory until a sync succeeds. For an existing manifest, call read() first.
  void append(std::string_view records);
  // On return, all records that were appended before the call are durable. Concurrent calls share one round
  // trip.
  void sync();
  // Each of these appends one record and syncs it. log_undo() updates undo_history() even if the sync fails.
  void log_plan(const Plan& plan);
  void log_undo(const std::vector<TimeChange>& changes);
  // Discards the records that were appended but are not durable yet.
  void discard_unsynced();

  // Closes the file descriptor until the next sync. If another node deleted the file while it is open here,
  // NFS would leave a hidden file behind.
  void close();

  // Deletes all files in the manifest's directory except the manifest.
  void delete_undo_data();
  // Deletes the undo data, the manifest and its directory.
  void destroy();
  // Ends the transaction as destroy() does, but gives the directory this name and keeps all that is in it.
  void keep(const std::string& directory_name);

 private:
  void create_file();
  [[nodiscard]] ManifestName name() const EXCLUDES(name_mutex_);
  void set_name(const ManifestName& new_name) REQUIRES(file_mutex_);
  ManifestPresence read_presence() REQUIRES(file_mutex_);
  void confirm_unless_within(Duration age);
  void require_presence(ManifestPresence presence) const;
  void rename_to(const ManifestName& new_name);
  void write_and_sync(const std::string& bytes) REQUIRES(file_mutex_);

  OpenTarget& target_;
  const std::string id_;
  // Only recreate() replaces the directory, and it holds file_mutex_ to do so. The functions that any thread
  // may call hold file_mutex_ to use it. The other functions need no lock, because they never run at the same
  // time as recreate().
  Directory directory_;
  ManifestHeader header_;
  UndoHistory undo_history_;
  bool is_undo_incomplete_ = false;
  std::atomic<ManifestPresence> presence_ = ManifestPresence::present;

  // The lock order is confirm_mutex_, file_mutex_, and then either pending_mutex_ or name_mutex_. Only the
  // first two are held during calls to the target.
  Mutex confirm_mutex_;
  Duration confirmed_at_ GUARDED_BY(confirm_mutex_){};  // This is measured from the boot.

  Mutex file_mutex_;
  std::optional<File> file_ GUARDED_BY(file_mutex_);
  uint64_t length_ GUARDED_BY(file_mutex_) = 0;  // This many bytes of the file are durable.
  // Bytes of an incomplete write may follow the durable ones.
  bool has_torn_tail_ GUARDED_BY(file_mutex_) = false;
  // If the file is in version 1, this holds the record that must precede all new records.
  std::string upgrade_ GUARDED_BY(file_mutex_);

  Mutex pending_mutex_;
  std::string pending_ GUARDED_BY(pending_mutex_);    // The next sync writes these bytes.
  uint64_t appended_ GUARDED_BY(pending_mutex_) = 0;  // This counts the calls of append().
  uint64_t durable_ GUARDED_BY(pending_mutex_) = 0;   // The records of this many calls are durable.

  // The name changes only while file_mutex_ is held too. It has a mutex of its own so that a reader does not
  // have to wait for a target that hangs.
  mutable Mutex name_mutex_;
  ManifestName name_ GUARDED_BY(name_mutex_);
  std::atomic<ManifestState> state_;  // This is a copy of name_.state.
};

}  // namespace canny
