// The parts of a transaction that is being written, and the order in which it ends.
#pragma once

#include "txn/commit/commit.hpp"
#include "txn/parts/stage.hpp"
#include "txn/ship/shipper.hpp"
#include "txn/stall/keep.hpp"

namespace canny {

// What bringing in other nodes' output takes. It is good until the next checkpoint.
struct Works {
  Site& site;
  Scratch& scratch;
  Model& model;
  Manifest& manifest;
  Logbook& logbook;
  Shipper& shipper;
  const Stage* stage;
};

// The calls mean what Transaction's do.
class Engine : Immovable {
 public:
  explicit Engine(TransactionOptions options);
  // Takes up a stalled transaction, whose manifest the caller owns, from where its output was kept.
  Engine(Site& site, Manifest& manifest, Header header, const Path& kept_in);
  ~Engine();

  [[nodiscard]] std::string id();
  [[nodiscard]] Workspace& workspace() { return *workspace_; }
  [[nodiscard]] Statistics statistics();
  [[nodiscard]] Standing standing() const { return standing_; }
  [[nodiscard]] Path kept_in();
  [[nodiscard]] std::exception_ptr cause_of_stall();
  void visit_outputs(const OutputVisitor& visit);
  [[nodiscard]] Works works() {
    return {*site_, *scratch_, *model_, *manifest_, *logbook_, *shipper_, stage_.get()};
  }

  CommitReport commit(OnConflict on_conflict);
  void hold();
  void rollback();
  CommitReport checkpoint(const OutputVisitor& visit);
  void abandon_target(Transaction::Rest rest);

 private:
  enum class Purpose { end, checkpoint };

  void open_site_and_manifest();
  void start_shipping(Shipper::Start start);
  void stop_shipping();

  // Drains, syncs and records the changes: `ready`. The tree is left frozen.
  Plan prepare(Purpose purpose);
  Plan prepare_or_stall();
  // Called while the cause is being handled.
  void stall();
  void save_the_rest(TreeLock& lock);
  void sync_staged_directories();
  void note_standing_after_failure();
  void keep_what_has_shipped();
  void release_as_stalled();
  CommitReport publish(const Plan& changes, OnConflict on_conflict);
  void go_on_after_failed_checkpoint(Manifest& unused);

  TransactionOptions options_;
  Header header_;
  std::unique_ptr<Site> own_site_;
  Site* site_ = nullptr;
  std::unique_ptr<Scratch> scratch_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Workspace> workspace_;
  std::unique_ptr<Stage> stage_;
  std::unique_ptr<SnapshotJournal> journal_;  // only of a stalled transaction that was taken up

  // A checkpoint replaces these three, with the tree locked.
  std::unique_ptr<Manifest> own_manifest_;
  Manifest* manifest_ = nullptr;
  std::unique_ptr<Logbook> logbook_;
  std::unique_ptr<Shipper> shipper_;

  std::atomic<Standing> standing_ = Standing::open;
  Path kept_in_;  // guarded by the tree's lock, as are the next two
  std::exception_ptr cause_of_stall_;
  bool has_saved_ = false;  // this process has tried to keep the rest
};

}  // namespace canny
