// The parts of a transaction that is being written, and the order in which it ends.
#pragma once

#include "txn/publish/commit.hpp"
#include "txn/shared/shared_directory.hpp"
#include "txn/ship/shipper.hpp"
#include "txn/snapshot/save_output.hpp"
#include "txn/transaction.hpp"

namespace canny {

// What bringing in other nodes' output takes. It is good until the next checkpoint.
struct Works {
  OpenTarget& target;
  Scratch& scratch;
  TreeContext& context;
  Manifest& manifest;
  ManifestWriter& manifest_writer;
  Shipper& shipper;
  const SharedDirectory* stage;
};

// The calls mean what Transaction's do.
class Engine : Immovable {
 public:
  explicit Engine(TransactionOptions options);
  // Takes up a stalled transaction, whose manifest the caller owns, from where its output was kept.
  Engine(OpenTarget& target, Manifest& manifest, ManifestHeader header, const Path& saved_in);
  ~Engine();

  [[nodiscard]] std::string id();
  [[nodiscard]] Workspace& workspace() { return *workspace_; }
  [[nodiscard]] Statistics statistics();
  [[nodiscard]] TransactionStatus status() const { return status_; }
  [[nodiscard]] Path saved_in();
  [[nodiscard]] std::exception_ptr cause_of_stall();
  void visit_outputs(const OutputVisitor& visit);
  [[nodiscard]] Works works() {
    return {
        *target_, *scratch_, *context_, *manifest_, *manifest_writer_, *shipper_, shared_directory_.get()};
  }

  CommitReport commit(OnConflict on_conflict);
  void hold();
  void rollback();
  CommitReport checkpoint(const OutputVisitor& visit);
  void abandon_target(Transaction::Rest rest);

 private:
  enum class Purpose { end, checkpoint };

  void open_target_and_manifest();
  void start_shipping(Shipper::Start start);
  void stop_shipping();

  // Drains, syncs and records the changes: `ready`. The tree is left frozen.
  Plan prepare(Purpose purpose);
  Plan prepare_or_stall();
  // Called while the cause is being handled.
  void stall();
  void save_the_rest(TreeLock& lock);
  void sync_staged_directories();
  void update_status_after_failure();
  void keep_what_has_shipped();
  void release_as_stalled();
  CommitReport publish(const Plan& changes, OnConflict on_conflict);
  void go_on_after_failed_checkpoint(Manifest& unused);

  TransactionOptions options_;
  ManifestHeader header_;
  std::unique_ptr<OpenTarget> own_target_;
  OpenTarget* target_ = nullptr;
  std::unique_ptr<Scratch> scratch_;
  std::unique_ptr<TreeContext> context_;
  std::unique_ptr<Workspace> workspace_;
  std::unique_ptr<SharedDirectory> shared_directory_;
  std::unique_ptr<SnapshotJournal> journal_;  // only of a stalled transaction that was taken up

  // A checkpoint replaces these three, with the tree locked.
  std::unique_ptr<Manifest> own_manifest_;
  Manifest* manifest_ = nullptr;
  std::unique_ptr<ManifestWriter> manifest_writer_;
  std::unique_ptr<Shipper> shipper_;

  std::atomic<TransactionStatus> status_ = TransactionStatus::open;
  Path saved_in_;  // guarded by the tree's lock, as are the next two
  std::exception_ptr cause_of_stall_;
  bool has_saved_ = false;  // this process has tried to keep the rest
};

}  // namespace canny
