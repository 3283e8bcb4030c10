// An open target directory, together with the workers that make calls to it. Every step of a transaction
// reaches the target through an OpenTarget.
#pragma once

#include <cstdint>
#include <optional>

#include "txn/api/owner.hpp"
#include "txn/api/target_options.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/mutex.hpp"
#include "txn/exec/metered_storage.hpp"
#include "txn/exec/object_store.hpp"
#include "txn/exec/stream_tuner.hpp"
#include "txn/exec/worker_pool.hpp"
#include "txn/exec/worker_tuner.hpp"
#include "txn/storage/directory_cache.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// Measures the calls that are made through root(), and adjusts the number of workers to the results. It does
// not do that if the options fix the number of workers or supply a test double of Storage.
//
// An OpenTarget must outlive all files and directories that are opened through it. Any thread may call these
// functions.
class OpenTarget : Immovable {
 public:
  // Opens the directory `options.path`.
  explicit OpenTarget(const TargetOptions& options);
  // Uses a directory that is already open. That is necessary if a view is mounted over the target's path.
  OpenTarget(TargetOptions options, const Directory& root);

  [[nodiscard]] const TargetOptions& options() const { return options_; }
  [[nodiscard]] const Directory& root() const { return *root_; }
  [[nodiscard]] const DirectoryRef& root_ref() const { return root_; }
  // Returns null if the target is a file system.
  [[nodiscard]] ObjectStore* object_store() const { return object_store_.get(); }
  [[nodiscard]] WorkerPool& pool() { return pool_; }
  [[nodiscard]] const Owner& this_process() const { return this_process_; }

  // Returns true if a private directory, whose owner is `uid`, belongs to the calling user. The result is
  // also right if the server maps the caller to another user, as it does with root under root squash. To
  // detect such a mapping, the function may create and remove a hidden directory in the target.
  [[nodiscard]] bool is_owned_by_caller(const MetadataHandle& directory, uint32_t uid);

  // Returns the best number of workers that has been found so far.
  [[nodiscard]] unsigned best_worker_count() const;

  // Reports how long a worker has waited for bytes of a copy's source. More workers hide that wait too, so it
  // counts in the search for their number.
  void record_source_read(uint64_t bytes, Duration elapsed) EXCLUDES(tuner_mutex_);

  // Reports a request to an object store. Most calls to its Storage send none, so those are not measured.
  void record_request(CallKind kind, double units, Duration latency) EXCLUDES(tuner_mutex_);

  // Returns how many ranges of a large file the caller should write in parallel in its next batch.
  [[nodiscard]] unsigned streams_for_batch();
  // Reports how long such a batch took.
  void record_batch(unsigned streams, uint64_t bytes, Duration elapsed);

 private:
  // If `root` is null, this opens the path.
  OpenTarget(TargetOptions options, const Directory* root);
  [[nodiscard]] Directory open_root(const Directory* opened);
  [[nodiscard]] std::optional<uint32_t> probe_mapped_uid() const;
  void observe_call(CallKind kind, double units, Duration latency) EXCLUDES(tuner_mutex_);

  const TargetOptions options_;
  const Owner this_process_;

  mutable Mutex tuner_mutex_;
  WorkerTuner worker_tuner_ GUARDED_BY(tuner_mutex_);
  StreamTuner stream_tuner_ GUARDED_BY(tuner_mutex_);

  // The probe makes measured calls, so take this mutex before `tuner_mutex_`.
  Mutex probe_mutex_;
  // The target records this user as the owner of the entries that this process creates.
  std::optional<uint32_t> mapped_uid_ GUARDED_BY(probe_mutex_);

  MeteredStorage metered_storage_;
  const std::unique_ptr<ObjectStore> object_store_;
  const DirectoryRef root_;
  // The pool is the last field, so that its threads end before the other fields are destroyed.
  WorkerPool pool_;
};

}  // namespace canny
