#include "txn/work/site.hpp"

#include <algorithm>

#include "txn/base/process.hpp"

namespace canny {
namespace {

unsigned worker_count(const WorkerCount& workers) {
  constexpr size_t descriptors_per_worker = 6;
  const auto affordable = static_cast<unsigned>(spare_descriptors() / descriptors_per_worker);
  return std::max(1U, std::min({workers.fixed > 0 ? workers.fixed : 48, workers.most, affordable}));
}

}  // namespace

Site::Site(Target target) : Site(target, Directory::open(*target.storage, target.path)) {}

Site::Site(Target target, const Directory& root)
    : target_(std::move(target)),
      me_(Owner::this_process(target_.run)),
      root_(std::make_shared<const Directory>(root.reopen(*target_.storage))),
      pool_(worker_count(target_.workers)) {}

}  // namespace canny
