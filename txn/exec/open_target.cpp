#include "txn/exec/open_target.hpp"

#include <unistd.h>

#include <algorithm>

#include "txn/base/error.hpp"
#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

WorkerTuner tuner_for(const WorkerCount& workers) {
  constexpr size_t descriptors_per_worker = 6;
  constexpr unsigned cold_start = 16;
  const auto affordable = static_cast<unsigned>(spare_descriptors() / descriptors_per_worker);
  const unsigned most = std::max(1U, std::min(workers.most, affordable));
  return {std::min(workers.fixed > 0  ? workers.fixed
                   : workers.hint > 0 ? workers.hint
                                      : cold_start,
                   most),
          most};
}

bool is_tuned(const TargetOptions& options) {
  return options.workers.fixed == 0 && &Storage::or_real(options.storage) == &Storage::real();
}

}  // namespace

OpenTarget::OpenTarget(const TargetOptions& options)
    : OpenTarget(options, Directory::open(Storage::or_real(options.storage), options.path)) {}

OpenTarget::OpenTarget(TargetOptions options, const Directory& root)
    : options_(std::move(options)),
      this_process_(Owner::this_process(options_.run)),
      tuner_(tuner_for(options_.workers)),
      metered_([this](CallKind kind, double units, Duration took) { observe(kind, units, took); }),
      root_(std::make_shared<const Directory>(
          root.reopen(is_tuned(options_) ? metered_ : Storage::or_real(options_.storage)))),
      pool_(tuner_.limit()) {}

void OpenTarget::observe(CallKind kind, double units, Duration took) {
  const std::lock_guard lock(mutex_);
  const unsigned before = tuner_.limit();
  tuner_.observe(kind, units, took, Clock::now(), pool_.is_saturated());
  if (tuner_.limit() == before) return;
  log::trace("trying {} workers; the best so far is {}", tuner_.limit(), tuner_.best());
  pool_.set_limit(tuner_.limit());
}

bool OpenTarget::owns(const MetadataHandle& directory, uint32_t uid) {
  if (uid == ::geteuid()) return true;
  // Root may enter everybody's directories, and should not write a probe into each target that it looks at.
  constexpr std::array<uint32_t, 5> anonymous_users{99, 60001, 65534, 65535, UINT32_MAX - 1};
  const bool is_anonymous = std::ranges::count(anonymous_users, uid) > 0;
  if ((::geteuid() == 0 && !is_anonymous) || !directory.allows(R_OK | W_OK | X_OK)) return false;
  const std::lock_guard lock(probe_mutex_);
  if (!file_owner_) file_owner_ = probe_file_owner();
  return file_owner_ == uid;
}

// The probe has the name of a trash directory, so `canny recover` removes one that a crash leaves.
std::optional<uint32_t> OpenTarget::probe_file_owner() const {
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

unsigned OpenTarget::workers() const {
  const std::lock_guard lock(mutex_);
  return tuner_.best();
}

unsigned OpenTarget::streams_for_batch() {
  const std::lock_guard lock(mutex_);
  return stream_tuner_.next();
}

void OpenTarget::note_batch(unsigned streams, uint64_t bytes, Duration took) {
  const std::lock_guard lock(mutex_);
  stream_tuner_.observe(streams, static_cast<double>(bytes) / std::chrono::duration<double>(took).count());
}

}  // namespace canny
