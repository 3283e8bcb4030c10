#pragma once

#include "txn/api/target_options.hpp"
#include "txn/exec/metered_storage.hpp"
#include "txn/exec/worker_pool.hpp"
#include "txn/storage/directory_cache.hpp"

namespace canny {

// An open target and the workers that serve it: what every step of a transaction works with. It must outlive
// all that is opened through it. Any thread may call.
class OpenTarget : Immovable {
 public:
  explicit OpenTarget(const TargetOptions& options);
  // For a directory that was reached without its path, which a view may cover.
  OpenTarget(TargetOptions options, const Directory& root);

  [[nodiscard]] const TargetOptions& options() const { return options_; }
  [[nodiscard]] const Directory& root() const { return *root_; }
  [[nodiscard]] const DirectoryRef& shared_root() const { return root_; }
  [[nodiscard]] WorkerPool& pool() { return pool_; }
  [[nodiscard]] const Owner& this_process() const { return this_process_; }

  // Whether a private directory belongs to the caller, also where the server maps the caller to another user,
  // as it does with root under root squash.
  [[nodiscard]] bool owns(const MetadataHandle& directory, uint32_t uid);

  // The best number of workers found so far.
  [[nodiscard]] unsigned workers() const;
  // How many ranges of a large file to write at once next, and how that went.
  [[nodiscard]] unsigned streams_for_batch();
  void note_batch(unsigned streams, uint64_t bytes, Duration took);

 private:
  [[nodiscard]] std::optional<uint32_t> probe_file_owner() const;
  void observe(CallKind kind, double units, Duration took);

  const TargetOptions options_;
  const Owner this_process_;
  mutable std::mutex mutex_;  // guards the tuners
  WorkerTuner tuner_;
  StreamTuner stream_tuner_;
  std::mutex probe_mutex_;  // guards file_owner_
  std::optional<uint32_t> file_owner_;
  MeteredStorage metered_;
  const DirectoryRef root_;
  WorkerPool pool_;
};

}  // namespace canny
