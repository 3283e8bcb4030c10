#include "job/supervisor/captured_targets.hpp"

#include <utility>

#include "job/capture/local_capture.hpp"
#include "job/capture/mount_table.hpp"
#include "job/supervisor/seeding.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"
#include "txn/scratch/local_directory.hpp"
#include "txn/shared/shared_directory.hpp"

namespace canny {
namespace {

std::unique_ptr<Capture> capture_for(const JobPlan& plan, const Path& target, const Transaction& branch) {
  const LocalDirectory* local = branch.local_directory();
  if (local != nullptr && branch.options().target.is_object_store())
    return capture_without_mount(local->path());
  if (local != nullptr && plan.task)
    return capture_by_binding_local(target, local->fd(), plan.task->mounter.get());
  if (local != nullptr) return capture_locally(target, local->path());
  if (const SharedDirectory* shared_directory = branch.shared_directory())
    return capture_by_binding(target, shared_directory->directory().fd(), plan.task->mounter.get());
  if (plan.capture == CaptureMode::side)
    return capture_at_side(plan.common().scratch, plan.task ? plan.task->mounter.get() : -1);
  if (plan.task) return capture_by_mounter(target, plan.task->mounter.get());
  return capture_in_namespace(target, plan.common().scratch);
}

std::unique_ptr<InputBinds> binds_for(const JobPlan& plan, const InputSources& sources,
                                      const JobPaths& paths) {
  if (plan.task) return bind_inputs_by_mounter(sources, plan.task->mounter.get());
  std::vector<Path> places;
  places.reserve(plan.inputs.size());
  for (const Input& input : plan.inputs) places.push_back(paths.as_seen(input.place).value_or(input.place));
  return bind_inputs_in_namespace(sources, std::move(places));
}

}  // namespace

CapturedTargets::CapturedTargets(const JobPlan& plan, MultiTargetTransaction& transaction,
                                 const InputSources& sources, const std::function<void()>& on_limit)
    : plan_(plan) {
  for (size_t i = 0; i < plan.targets.size(); ++i) {
    Transaction& branch = transaction.branch(i);
    const Path& target = plan.targets[i].path();
    captures_.add(capture_for(plan, target, branch));
    if (!binds_directory(plan.capture)) {
      add_mount_points(branch.workspace(), plan.inputs, target, plan.common().umask);
      continue;
    }
    stagers_.push_back(seed_job_directory(plan, branch.options(), branch, on_limit));
    const LocalDirectory* local = branch.local_directory();
    const int directory = local != nullptr ? local->fd() : branch.shared_directory()->directory().fd();
    mount_points_.push_back(
        std::make_unique<DirectoryMountPoints>(directory, plan.inputs, target, plan.common().umask));
  }
  paths_ = {plan.named_targets, plan.target_paths(), captures_.outs()};
  inputs_ = binds_for(plan, sources, paths_);
  paths_.inputs = inputs_->places();
}

bool CapturedTargets::has_lost_a_mount(pid_t namespace_holder) const {
  for (size_t i = 0; i < paths_.outs.size(); ++i) {
    const Path& out = paths_.outs[i];
    const bool is_in_place = binds_directory(plan_.capture)
                                 ? out != paths_.targets[i] || has_mount_at(namespace_holder, out)
                                 : has_view_at(namespace_holder, out);
    if (!is_in_place) return true;
  }
  return false;
}

void CapturedTargets::prepare_checkpoint() {
  for (const auto& stager : stagers_) stager->prepare_checkpoint();
}

// A view passes a renamed directory on with all that is in it. A real directory holds only the mount point of
// an input, so the user must look at the result.
std::vector<std::string> CapturedTargets::remove_inputs(const std::vector<const Input*>& displaced) {
  std::vector<std::string> problems;
  for (const Input* input : displaced) {
    std::string problem = describe_displaced(*input);
    if (binds_directory(plan_.capture) && is_within_any(input->place, paths_.targets)) {
      problems.push_back(std::move(problem));
    } else {
      log::warning("{}", problem);
    }
  }
  inputs_->unbind();
  for (const auto& mount_points : mount_points_) {
    try {
      mount_points->remove();
    } catch (const IoError& error) {
      problems.emplace_back(error.what());
    }
  }
  return problems;
}

std::vector<std::string> CapturedTargets::finish(const std::function<bool()>& must_give_up) {
  std::vector<std::string> problems;
  for (const auto& stager : stagers_) {
    try {
      stager->finish(must_give_up);
    } catch (const std::exception& error) {
      problems.emplace_back(error.what());
    }
  }
  return problems;
}

void CapturedTargets::finish_logs() {
  for (const auto& stager : stagers_) stager->finish_logs();
}

}  // namespace canny
