// A transaction on one target, as seen by the process that writes it. doc/architecture.md describes its
// components. It may also be one branch of a MultiTargetTransaction.
//
// The class is implemented in six files: transaction.cpp (start and prepare phase), transaction_end.cpp
// (commit, hold and rollback), transaction_stall.cpp, transaction_checkpoint.cpp,
// transaction_written.cpp and transaction_multinode.cpp.
#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "txn/api/job_ending.hpp"
#include "txn/api/report.hpp"
#include "txn/api/timeline.hpp"
#include "txn/api/transaction_options.hpp"
#include "txn/api/transaction_status.hpp"
#include "txn/base/basics.hpp"
#include "txn/tree/tree_lock.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

class Directory;
class LocalDirectory;
class Manifest;
class ManifestWriter;
class OpenTarget;
class Scratch;
class SharedDirectory;
class Shipper;
class TimelineRecorder;
class SnapshotJournal;
struct BaseSnapshot;
struct Branch;
struct BaseVersion;
struct ManifestHeader;
struct MergeReport;
struct Plan;
struct TreeContext;
struct WrittenVisitor;

// Only one thread at a time may call commit(), hold(), rollback(), checkpoint(), snapshot_changes() or
// merge_part(). Any thread may use the workspace and call the const functions.
//
// The process's umask must be 0, because canny passes each mode to the target exactly as it should be set.
class Transaction : Immovable {
 public:
  // Starts a transaction. If another commit is in progress on the target, the constructor waits for it. If
  // that commit is this user's and its process has died, the constructor recovers it.
  //
  // On return the manifest is synced. After a failure nothing is left behind. The constructor opens all that
  // it needs of the target and of scratch, so a mount may cover their paths afterwards.
  explicit Transaction(TransactionOptions options);
  // Resumes a stalled transaction from its saved output, so that commit() can be called. The caller must own
  // the manifest. The target and the manifest must outlive this object, which has no workspace.
  Transaction(OpenTarget& target, Manifest& manifest, ManifestHeader header, const Path& saved_in);
  // Rolls the transaction back if its status is still `open`.
  ~Transaction();

  // Returns the id of the current interval, which changes at each checkpoint. See interval_id().
  [[nodiscard]] std::string id() const;
  [[nodiscard]] const TransactionOptions& options() const { return options_; }
  [[nodiscard]] Workspace& workspace() { return *workspace_; }
  [[nodiscard]] Statistics statistics() const;
  // Returns the history of the statistics up to now, through all checkpoints.
  [[nodiscard]] Timeline timeline() const;
  [[nodiscard]] TransactionStatus status() const { return status_; }
  // Returns the directory that holds the saved output, or an empty path if no output was saved.
  [[nodiscard]] Path saved_in() const;
  // Returns the exception that commit() or hold() is about to throw, once that call has begun to save the
  // unshipped output. Until then it returns null.
  [[nodiscard]] std::exception_ptr cause_of_stall() const;
  // Calls `visit` for each output that has shipped so far, in no particular order. This still works after the
  // commit. In any branch but the first, the paths are absolute.
  void visit_outputs(const OutputVisitor& visit) const;

  // Visits all that a rollback would now discard. A local or shared directory has no record of its changes,
  // so there it visits the entries whose times are later than `job_start`, and no removals.
  void visit_written(Timestamp job_start, const WrittenVisitor& visitor) const;

  // Returns the paths on the target that the writer has changed through direct files, in byte order. No
  // rollback undoes these changes.
  [[nodiscard]] std::vector<std::string> direct_changes() const;
  // Returns true if this transaction had to create its target, and the writer has written nothing there.
  [[nodiscard]] bool has_unused_new_target() const;

  // Returns null unless the options ask for a local directory. It lasts as long as this object, and longer if
  // the output can neither ship nor be saved.
  [[nodiscard]] LocalDirectory* local_directory() const { return local_directory_.get(); }

  // Notes in the manifest why the writer has ended as it did. Call this before commit() or hold(), which
  // sync the note. `reason` must be printable text.
  void log_reason(const std::string& reason);
  // Likewise notes how the job has ended. A later note replaces an earlier one.
  void log_job_ending(JobEnding ending);

  // Ships and syncs the remaining output, and publishes all output. Throws Conflict, Cancelled or Error.
  // status() then says what is kept.
  CommitReport commit(OnConflict on_conflict = OnConflict::fail);
  // Makes recovery keep a job's output, if this process is killed from now on. hold() begins with this.
  void keep_if_killed();
  // Ships and syncs the remaining output, and leaves the transaction held.
  void hold();
  // Deletes everything that the transaction has staged or saved.
  void rollback();
  // Commits all output so far while the writers wait, and then continues in a new interval. `visit` is
  // called for each published output. If this throws and status() is still `open`, nothing was published and
  // the job can continue.
  CommitReport checkpoint(const OutputVisitor& visit = {});

  // These do the same for all branches of a transaction, which must be in the order of their targets. The
  // source of a move must have had its prepare_to_commit() before commit().
  using All = std::span<Transaction* const>;
  static CommitReport commit(All all, OnConflict on_conflict);
  static void hold(All all);
  static void rollback(All all);
  static CommitReport checkpoint(All all, const OutputVisitor& visit);

  // This is the first step of commit(). It ships and syncs the remaining output, and returns the changes. On
  // return the status is `held`, and this process still owns the manifest.
  Plan prepare_to_commit();
  // Call this in the handler of the exception, if the commit fails in that step or a later one.
  void keep_after_failed_commit();

  enum class UnshippedOutput { save, drop };
  // Stops using a target that hangs. Any thread may call this, even while another is inside commit(). It
  // blocks all further calls to the target, so the process must exit afterwards. It then saves the unshipped
  // output if asked to, and status() says what is kept.
  void abandon_target(UnshippedOutput unshipped);

  // The remaining functions serve a job on several nodes; see doc/multinode-protocol.md.

  [[nodiscard]] OpenTarget& target() const { return *target_; }
  // Returns null unless the transaction was started with a shared directory.
  [[nodiscard]] SharedDirectory* shared_directory() const { return shared_directory_.get(); }
  // Ships all changes so far while the writers wait, and returns the snapshot that other nodes start from.
  [[nodiscard]] BaseSnapshot snapshot_changes();
  // Adds the changes of one part to this transaction. `snapshot` is what the part's node wrote at its end,
  // and `base` is the version that the part started from. After an exception, the caller can only roll back.
  void merge_part(std::string snapshot, BaseVersion base, const std::string& node_name, MergeReport& report);

  // Any thread may call such a function. It returns null if the directory no longer exists.
  using OpenDirectory = std::function<std::shared_ptr<const Directory>()>;
  // Returns a function for each new directory that `base` contains, which opens the directory's staged copy.
  [[nodiscard]] std::vector<OpenDirectory> staged_directories(BaseVersion base) const;

 private:
  enum class PrepareFor { end, checkpoint };

  // These are in transaction.cpp.
  [[nodiscard]] ManifestHeader make_header(const std::string& id, const Path& scratch) const;
  void open_target_and_manifest();
  void start_shipping();
  void start_reporting();
  void stop_shipping();
  Plan prepare(PrepareFor purpose);
  [[nodiscard]] static std::vector<Branch> branches_of(All all);
  [[nodiscard]] OutputVisitor with_reported_paths(const OutputVisitor& visit) const;

  // These are in transaction_end.cpp.
  void require_certain_ownership() const;
  [[nodiscard]] TransactionStatus status_from_manifest() const;
  void update_status_after_failure();
  [[nodiscard]] bool awaits_survey() const;
  [[nodiscard]] bool has_unseeded_shared_directory() const;
  bool try_to_commit_nothing();

  // These are in transaction_stall.cpp.
  Plan prepare_or_stall();
  void stall();
  void save_unshipped_output(TreeLock& lock) REQUIRES(tree_mutex);
  void sync_staged_directories();
  void keep_shipped_output();
  void release_as_stalled();

  // These are in transaction_checkpoint.cpp.
  void continue_after_checkpoint(std::unique_ptr<Manifest>& next, const OutputVisitor& visit);
  static std::vector<std::unique_ptr<Manifest>> create_next_manifests(All all);
  static void continue_after_failed_checkpoint(All all);
  bool try_to_reopen();
  void resume_writers();

  TransactionOptions options_;
  std::unique_ptr<ManifestHeader> header_;  // A checkpoint changes the header while it holds the tree's lock.
  std::unique_ptr<OpenTarget> own_target_;  // This is null in a resumed transaction, as is own_manifest_.
  OpenTarget* target_ = nullptr;
  std::unique_ptr<Scratch> scratch_;
  std::unique_ptr<LocalDirectory> local_directory_;  // This is null unless the job uses local capture.
  std::unique_ptr<TreeContext> context_;
  std::unique_ptr<Workspace> workspace_;
  std::unique_ptr<SharedDirectory> shared_directory_;
  std::unique_ptr<SnapshotJournal> journal_;  // Only a resumed transaction has a journal.
  const Clock::time_point began_ = Clock::now();
  std::unique_ptr<TimelineRecorder> timeline_;

  // A checkpoint replaces these objects while it holds the tree's lock.
  std::unique_ptr<Manifest> own_manifest_;
  Manifest* manifest_ = nullptr;
  std::unique_ptr<ManifestWriter> manifest_writer_;
  std::unique_ptr<Shipper> shipper_;

  uint64_t checkpoint_attempts_ = 0;  // This numbers the intervals, so that no id is used twice.
  std::atomic<TransactionStatus> status_ = TransactionStatus::open;

  Path saved_in_ GUARDED_BY(tree_mutex);
  std::exception_ptr cause_of_stall_ GUARDED_BY(tree_mutex);
  bool has_tried_to_save_ GUARDED_BY(tree_mutex) = false;
};

}  // namespace canny
