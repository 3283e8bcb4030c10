#include "txn/exec/open_target.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <string>
#include <utility>

#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

WorkerTuner tuner_for(const TargetOptions& options) {
  const WorkerCount& workers = options.workers;
  const auto descriptor_limit = static_cast<unsigned>(spare_descriptors() / tuning::descriptors_per_worker);
  const unsigned max_workers = std::max(1U, std::min(workers.max, descriptor_limit));
  unsigned initial_workers =
      options.is_object_store() ? tuning::initial_object_store_workers : tuning::default_initial_workers;
  if (workers.fixed > 0) {
    initial_workers = workers.fixed;
  } else if (workers.hint > 0) {
    initial_workers = workers.hint;
  }
  return {std::min(initial_workers, max_workers), max_workers};
}

bool is_tuned(const TargetOptions& options) {
  return options.workers.fixed == 0 &&
         (options.is_storage_real || &Storage::or_real(options.storage) == &Storage::real());
}

}  // namespace

OpenTarget::OpenTarget(const TargetOptions& options) : OpenTarget(options, nullptr) {}

OpenTarget::OpenTarget(TargetOptions options, const Directory& root)
    : OpenTarget(std::move(options), &root) {}

OpenTarget::OpenTarget(TargetOptions options, const Directory* root)
    : options_(std::move(options)),
      this_process_(Owner::this_process(options_.run_id)),
      worker_tuner_(tuner_for(options_)),
      metered_storage_(
          Storage::or_real(options_.storage),
          [this](CallKind kind, double units, Duration latency) { observe_call(kind, units, latency); }),
      object_store_(options_.is_object_store() && root == nullptr ? options_.open_object_store(*this)
                                                                  : nullptr),
      root_(std::make_shared<const Directory>(open_root(root))),
      pool_(worker_tuner_.limit()) {}

Directory OpenTarget::open_root(const Directory* opened) {
  if (object_store_) return Directory::open(object_store_->staging(), options_.path);
  Storage& storage = is_tuned(options_) ? metered_storage_ : Storage::or_real(options_.storage);
  return opened != nullptr ? opened->reopen(storage) : Directory::open(storage, options_.path);
}

void OpenTarget::record_request(CallKind kind, double units, Duration latency) {
  if (is_tuned(options_)) observe_call(kind, units, latency);
}

void OpenTarget::observe_call(CallKind kind, double units, Duration latency) {
  const MutexLock lock(tuner_mutex_);
  const unsigned previous_limit = worker_tuner_.limit();
  worker_tuner_.observe(kind, units, latency, Clock::now(), pool_.is_saturated());
  if (worker_tuner_.limit() == previous_limit) return;
  log::trace("trying {} workers; the best so far is {}", worker_tuner_.limit(), worker_tuner_.best());
  pool_.set_limit(worker_tuner_.limit());
}

void OpenTarget::record_source_read(uint64_t bytes, Duration elapsed) {
  if (!is_tuned(options_)) return;
  if (bytes < tuning::min_metered_data_request) {
    observe_call(CallKind::small_source_read, 1, elapsed);
  } else {
    observe_call(CallKind::large_source_read, static_cast<double>(bytes), elapsed);
  }
}

bool OpenTarget::is_owned_by_caller(const MetadataHandle& directory, uint32_t uid) {
  if (uid == ::geteuid()) return true;
  // A private directory that the caller can use may belong to the caller's mapped user, and a probe then
  // decides. But root can use everybody's directories, and should not write a probe into each target that it
  // inspects. So root probes only if the owner is one of the ids that servers use for an anonymous user.
  constexpr std::array<uint32_t, 5> anonymous_users{99, 60001, 65534, 65535, UINT32_MAX - 1};
  const bool is_anonymous = std::ranges::count(anonymous_users, uid) > 0;
  if ((::geteuid() == 0 && !is_anonymous) || !directory.allows(R_OK | W_OK | X_OK)) return false;
  const MutexLock lock(probe_mutex_);
  if (!mapped_uid_) mapped_uid_ = probe_mapped_uid();
  return mapped_uid_ == uid;
}

// The probe has the name of a trash directory, so that `canny recover` removes it if a crash leaves it
// behind.
std::optional<uint32_t> OpenTarget::probe_mapped_uid() const {
  const std::string name = trash_name(new_transaction_id());
  try {
    root_->make_directory(name, S_IRWXU);
    const uint32_t uid = root_->at(name).stat().uid;
    root_->remove_directory(name);
    return uid;
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    return std::nullopt;
  }
}

unsigned OpenTarget::best_worker_count() const {
  const MutexLock lock(tuner_mutex_);
  return worker_tuner_.best();
}

unsigned OpenTarget::streams_for_batch() {
  const MutexLock lock(tuner_mutex_);
  return stream_tuner_.next();
}

void OpenTarget::record_batch(unsigned streams, uint64_t bytes, Duration elapsed) {
  const MutexLock lock(tuner_mutex_);
  stream_tuner_.observe(streams, static_cast<double>(bytes) / std::chrono::duration<double>(elapsed).count());
}

}  // namespace canny
