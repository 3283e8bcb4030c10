// A transaction's manifest on the target: the file `.canny-<id>/<state>@<owner>`.
//
// Its name is the state and the owner, so changing either is one rename that only one party can win. A
// process that has been displaced finds its name gone at its next change of state or confirm(), and stops
// there.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "txn/exec/open_target.hpp"
#include "txn/format/records.hpp"
#include "txn/format/state.hpp"

namespace canny {

struct ManifestName {
  State state = State::open;
  std::optional<Owner> owner;

  [[nodiscard]] std::string text() const;
  // The one such name among a directory's entries.
  static std::optional<ManifestName> find_in(const Directory& directory);
};

// What has become of the manifest that this process owned.
enum class ManifestPresence {
  present,
  taken_over,  // by another process, which may have ended the transaction since
  deleted,     // by something other than canny, such as a purge
  missing,     // for one of those two reasons
};

// append(), sync() and confirm_after_pause() are for any thread; the rest is for the one that drives the
// transaction.
class Manifest : Immovable {
 public:
  // Makes a new one, synced and `open`. On failure nothing is left.
  Manifest(OpenTarget& target, ManifestHeader header);
  // Stands for one that was found, and changes nothing yet.
  Manifest(OpenTarget& target, std::string id, Directory directory, ManifestName name);

  // One of the caller's own. Null if there is none, or only its directory. Throws Error with
  // Failure::bad_data if somebody else could have written it.
  static std::unique_ptr<Manifest> find(OpenTarget& target, std::string_view id);

  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] const std::optional<Owner>& owner() const { return name_.owner; }
  // These two are known of a manifest that was found only once it has been read.
  [[nodiscard]] const ManifestHeader& header() const { return header_; }
  [[nodiscard]] const UndoHistory& undo_history() const { return undo_history_; }
  // Also holds the commit's undo data.
  [[nodiscard]] const Directory& directory() const { return directory_; }

  // Throws Error with Failure::bad_data unless it holds all that its state rests on.
  ManifestContents read(WithOutputs with_outputs);

  // Takes the state, and ownership, for this process. On return the name is synced. After a failure, state()
  // is the best that could be found out.
  void enter(State state);
  // Throws unless the manifest still has the name that this process gave it.
  void confirm();
  // The same, if the last confirmation is older than the lease. It costs nothing otherwise.
  void confirm_after_pause();
  // Asks the target. presence() gives the answer that this or any other call got last.
  ManifestPresence look();
  [[nodiscard]] ManifestPresence presence() const { return presence_; }
  // Makes a manifest that was deleted again, in the same state and with only its header.
  void recreate();
  // Takes ownership from an owner who is dead, or throws Error with Failure::busy.
  void take_over(Takeover takeover);
  [[nodiscard]] Liveness liveness() const;
  // As enter(), and leaves the manifest without an owner.
  void release(State state);

  // Records, without needing free space, that an undo has left the target neither old nor new.
  void mark_undo_incomplete();
  [[nodiscard]] bool is_undo_incomplete() const { return is_undo_incomplete_; }

  // Keeps framed records in memory until a sync succeeds. One that was found must have been read first.
  void append(std::string_view records);
  // On return, all that was appended before the call is durable. Concurrent calls share one round trip.
  void sync();
  // Each appends the record and syncs it. The undo history learns of an undo even if that fails.
  void log_plan(const Plan& plan);
  void log_undo(const std::vector<TimeChange>& changes);
  // Gives up what was appended and is not durable.
  void forget_unsynced();

  // Until the next sync, lets another node delete the file without leaving a trace.
  void close();

  // Deletes the undo data.
  void tidy();
  // Deletes the manifest and its directory.
  void destroy();

 private:
  void create_file();
  void set_name(const ManifestName& name);
  ManifestPresence look_locked();
  void confirm_unless_within(Duration age);
  void require_presence(ManifestPresence presence) const;
  void rename_to(const ManifestName& name);
  void write_out(const std::string& bytes);

  OpenTarget& target_;
  const std::string id_;
  Directory directory_;
  ManifestName name_;
  std::atomic<State> state_ = name_.state;  // for any thread
  ManifestHeader header_;
  UndoHistory undo_history_;
  bool is_undo_incomplete_ = false;
  std::atomic<ManifestPresence> presence_ = ManifestPresence::present;
  std::mutex confirm_mutex_;  // guards confirmed_at_; taken before file_mutex_
  Duration confirmed_at_{};   // since the boot

  std::mutex file_mutex_;  // guards these, and changes to name_; taken before pending_mutex_
  std::optional<File> file_;
  uint64_t length_ = 0;         // of what is durable
  bool has_torn_tail_ = false;  // bytes of unknown worth may follow
  std::string upgrade_;  // the record that must precede this release's, if an earlier one began the file

  std::mutex pending_mutex_;
  std::string pending_;
  uint64_t appended_ = 0;  // counts calls
  uint64_t durable_ = 0;
};

}  // namespace canny
