#pragma once

#include "txn/storage/directory_cache.hpp"
#include "txn/target.hpp"
#include "txn/work/metered_storage.hpp"
#include "txn/work/pool.hpp"

namespace canny {

// An open target and the workers that serve it: what every step of a transaction works with. It must outlive
// all that is opened through it. Any thread may call.
class Site : Immovable {
 public:
  explicit Site(const Target& target);
  // For a directory that was reached without its path, which a view may cover.
  Site(Target target, const Directory& root);

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] const Directory& root() const { return *root_; }
  [[nodiscard]] const SharedDirectory& shared_root() const { return root_; }
  [[nodiscard]] Pool& pool() { return pool_; }
  [[nodiscard]] const Owner& me() const { return me_; }

  // Whether a private directory belongs to the caller, also where the server maps the caller to another user,
  // as it does with root under root squash.
  [[nodiscard]] bool owns(const Inode& directory, uint32_t uid);

  // The best number of workers found so far.
  [[nodiscard]] unsigned workers() const;
  // How many ranges of a large file to write at once next, and how that went.
  [[nodiscard]] unsigned streams_for_batch();
  void note_batch(unsigned streams, uint64_t bytes, Duration took);

 private:
  [[nodiscard]] std::optional<uint32_t> probe_file_owner() const;
  void observe(CallKind kind, double units, Duration took);

  const Target target_;
  const Owner me_;
  mutable std::mutex mutex_;  // guards the tuners
  Tuner tuner_;
  StreamTuner stream_tuner_;
  std::mutex probe_mutex_;  // guards file_owner_
  std::optional<uint32_t> file_owner_;
  MeteredStorage metered_;
  const SharedDirectory root_;
  Pool pool_;
};

}  // namespace canny
