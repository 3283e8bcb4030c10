#include "txn/work/site.hpp"

#include <algorithm>

#include "txn/base/log.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

Tuner tuner_for(const WorkerCount& workers) {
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

bool is_tuned(const Target& target) {
  return target.workers.fixed == 0 && target.storage == &Storage::real();
}

}  // namespace

Site::Site(const Target& target) : Site(target, Directory::open(*target.storage, target.path)) {}

Site::Site(Target target, const Directory& root)
    : target_(std::move(target)),
      me_(Owner::this_process(target_.run)),
      tuner_(tuner_for(target_.workers)),
      metered_([this](CallKind kind, double units, Duration took) { observe(kind, units, took); }),
      root_(std::make_shared<const Directory>(root.reopen(is_tuned(target_) ? metered_ : *target_.storage))),
      pool_(tuner_.limit()) {}

void Site::observe(CallKind kind, double units, Duration took) {
  const std::lock_guard lock(mutex_);
  const unsigned before = tuner_.limit();
  tuner_.observe(kind, units, took, Clock::now(), pool_.is_saturated());
  if (tuner_.limit() == before) return;
  log::trace("trying {} workers; the best so far is {}", tuner_.limit(), tuner_.best());
  pool_.set_limit(tuner_.limit());
}

unsigned Site::workers() const {
  const std::lock_guard lock(mutex_);
  return tuner_.best();
}

unsigned Site::streams_for_batch() {
  const std::lock_guard lock(mutex_);
  return stream_tuner_.next();
}

void Site::note_batch(unsigned streams, uint64_t bytes, Duration took) {
  const std::lock_guard lock(mutex_);
  stream_tuner_.observe(streams, static_cast<double>(bytes) / std::chrono::duration<double>(took).count());
}

}  // namespace canny
