// Puts all targets of a job under capture, with the job's inputs above them, and takes in what the job has
// written to real directories.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "job/capture/captures.hpp"
#include "job/inputs/input_binds.hpp"
#include "job/inputs/mount_points.hpp"
#include "job/launch/launch_spec.hpp"
#include "job/policy/plan.hpp"
#include "stagers/directory/directory_stager.hpp"

namespace canny {

// The caller serves the views, if the job has any.
class CapturedTargets : Immovable {
 public:
  // DirectoryStager describes `on_limit`.
  CapturedTargets(const JobPlan& plan, MultiTargetTransaction& transaction, const InputSources& sources,
                  const std::function<void()>& on_limit);

  [[nodiscard]] const Captures& captures() const { return captures_; }
  [[nodiscard]] InputBinds& inputs() const { return *inputs_; }
  [[nodiscard]] const JobPaths& paths() const { return paths_; }

  // Returns true if a target is no longer under its capture, in the namespace of this process.
  [[nodiscard]] bool has_lost_a_mount(pid_t namespace_holder) const;

  // Gives the transaction all that the job has written to shared directories so far.
  void prepare_checkpoint();

  // Call the following functions when the job has ended. Each returns the reasons, if there are any, why the
  // transaction may now lack some of the output.

  [[nodiscard]] std::vector<std::string> remove_inputs(const std::vector<const Input*>& displaced);
  // These two are for directory capture. See DirectoryStager.
  [[nodiscard]] std::vector<std::string> finish(const std::function<bool()>& must_give_up);
  void finish_logs();

 private:
  const JobPlan& plan_;
  Captures captures_;
  // These two are empty if the job has views.
  std::vector<std::unique_ptr<DirectoryStager>> stagers_;
  std::vector<std::unique_ptr<DirectoryMountPoints>> mount_points_;
  std::unique_ptr<InputBinds> inputs_;
  JobPaths paths_;
};

}  // namespace canny
