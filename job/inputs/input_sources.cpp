#include "job/inputs/input_sources.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>

#include "job/capture/local_capture.hpp"
#include "job/capture/mount_errors.hpp"
#include "job/capture/namespace_mount.hpp"
#include "txn/base/activity.hpp"

namespace canny {
namespace {

class NamespaceOnly final : public Capture {
 public:
  [[nodiscard]] ChildError enter(JobNamespace& job_namespace) const noexcept override {
    return job_namespace.enter();
  }
};

void require_namespace() {
  const ChildError error = try_in_child(NamespaceOnly());
  if (error.code == 0) return;
  throw Error(
      ErrorKind::io, fmt::format("cannot {} for the job's inputs: {}", error.action, reason_of(error)),
      "leave out --input and --stage-in, or use the Slurm plugin's --canny-txn; or " + namespace_remedy());
}

}  // namespace

InputSources::InputSources(const std::vector<Input>& inputs, const TransactionOptions& job,
                           const JobFrontEnd& front_end, Binder binder) {
  if (!inputs.empty() && binder == Binder::own_namespace) require_namespace();
  if (std::ranges::any_of(inputs, &Input::is_staged)) copies_.emplace(inputs, job, front_end);
  for (const Input& input : inputs) {
    InputSource source{input,
                       copies_ && input.is_staged() ? copies_->path_of(sources_.size()) : input.source};
    if (binder == Binder::mounter) {
      const activity::WatchedCall watched;
      source.parent.reset(::open(source.path.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
      if (!source.parent) throw IoError(errno, "open", source.path.parent_path().native());
    }
    sources_.push_back(std::move(source));
  }
}

}  // namespace canny
