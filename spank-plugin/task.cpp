#include "spank-plugin/task.hpp"

#include <poll.h>

#include <array>
#include <charconv>
#include <climits>
#include <cstring>
#include <stdexcept>

#include "job/protocol/variables.hpp"
#include "spank-plugin/mounter.hpp"
#include "spank-plugin/options.hpp"
#include "spank-plugin/script_step.hpp"
#include "spank-plugin/supervisor_info.hpp"
#include "txn/base/descriptor.hpp"

namespace canny::spank {
namespace {

constexpr uint32_t batch_step = 0xffff'fffb;

void check_spank(spank_err_t result) {
  if (result != ESPANK_SUCCESS)
    throw std::runtime_error(std::string("Slurm refused: ") + spank_strerror(result));
}

template <class Number = uint32_t>
Number get_item(spank_t spank, spank_item_t which) {
  Number value{};
  check_spank(spank_get_item(spank, which, &value));
  return value;
}

// Returns a variable from the task's environment. The user controls these values, so do not trust them.
std::string task_variable(spank_t spank, const char* name) {
  std::array<char, PATH_MAX + 2> value{};
  return spank_getenv(spank, name, value.data(), value.size()) == ESPANK_SUCCESS ? value.data() : "";
}

void set_variable(spank_t spank, const char* name, const std::string& value) {
  check_spank(spank_setenv(spank, name, value.c_str(), 1));
}

// The job id comes from Slurm and not from the user, so a task cannot reach the file of another job.
std::string info_file_name(spank_t spank, const StepContext& step, uint32_t step_id) {
  return std::to_string(step.slurmd_namespace) + "-" + std::to_string(get_item(spank, S_JOB_ID)) + "." +
         std::to_string(step_id);
}

// A step that names no owner tries the batch step. So even a step with an empty environment joins the batch
// script's transaction.
bool join_enclosing_transaction(spank_t spank, const StepContext& step) {
  const std::string claimed_step = task_variable(spank, protocol::step_variable);
  if (claimed_step == refused_step) throw std::runtime_error("the step is refused");
  uint32_t owner = batch_step;
  std::from_chars(claimed_step.data(), claimed_step.data() + claimed_step.size(), owner);
  const std::optional<SupervisorInfo> info = SupervisorInfo::read(info_file_name(spank, step, owner));
  if (info && info->uid == get_item<uid_t>(spank, S_JOB_UID) && info->join()) {
    set_variable(spank, protocol::step_variable, std::to_string(owner));
    set_variable(spank, protocol::control_variable, info->token);
    return true;
  }
  if (claimed_step.empty()) return false;
  throw std::runtime_error("this step belongs to a transaction that has ended, or is on another node");
}

bool wants_transaction(spank_t spank, const SiteConfig& site, bool is_batch) {
  const std::string txn = task_variable(spank, protocol::txn_variable);
  if (txn != protocol::txn_auto && !txn.empty()) return txn != protocol::txn_off;
  if (txn.empty() && !is_batch) return false;
  if (!site.partitions.contains(task_variable(spank, "SLURM_JOB_PARTITION"))) return false;
  set_variable(spank, protocol::txn_variable, protocol::txn_auto);
  return true;
}

void set_up_leader(spank_t spank, const SiteConfig& site, const StepContext& step,
                   const std::string& file_name) {
  gid_t* groups = nullptr;
  int count = 0;
  check_spank(spank_get_item(spank, S_JOB_SUPPLEMENTARY_GIDS, &groups, &count));
  const UserIdentity user{
      get_item<uid_t>(spank, S_JOB_UID), get_item<gid_t>(spank, S_JOB_GID), {groups, groups + count}};
  // Root's job may drop its privileges, and must still be able to use its view.
  const bool admits_others = site.allow_other || user.uid == 0;
  Descriptor mounter = start_mounter(user, admits_others ? ViewAccess::everybody : ViewAccess::user_only);
  SupervisorInfo::of_this_process(user.uid, step.token).write(file_name);
  spank_unsetenv(spank, protocol::leader_variable);
  set_variable(spank, protocol::mounter_variable, std::to_string(mounter.release()));
}

// The tasks of a step get here in parallel, so a follower may have to wait for the leader's file.
void set_up_follower(spank_t spank, const StepContext& step, const std::string& name) {
  for (int waited_ms = 0; waited_ms < 20'000; waited_ms += 2) {
    if (const std::optional<SupervisorInfo> info = SupervisorInfo::read(name);
        info && info->token == step.token) {
      set_variable(spank, protocol::leader_variable, std::to_string(info->join() ? info->pid : 0));
      return;
    }
    ::poll(nullptr, 0, 2);
  }
  throw std::runtime_error("the step's first task did not start");
}

// Before Slurm 23.11 a plugin cannot add arguments to a task, but it can replace argv[0].
void replace_task_program(spank_t spank, const std::string& program) {
  int count = 0;
  char** arguments = nullptr;
  check_spank(spank_get_item(spank, S_JOB_ARGV, &count, &arguments));
  if (count < 1) throw std::runtime_error("the task has no command");
  set_variable(spank, protocol::program_variable, arguments[0]);
  arguments[0] = ::strdup(program.c_str());
}

}  // namespace

StepContext StepContext::begin() { return {own_mount_namespace(), random_token()}; }

std::optional<DeferredChdir> prepare_task(spank_t spank, const SiteConfig& site, const StepContext& step) {
  const uint32_t step_id = get_item(spank, S_JOB_STEPID);
  const std::string directory = task_variable(spank, protocol::directory_variable);
  for (const std::string& name : inherited_option_variables()) spank_unsetenv(spank, name.c_str());
  // In a multi-node transaction each step gets its own mounts, even on the node that runs the script.
  const bool is_participant = !task_variable(spank, protocol::part_variable).empty();
  bool has_joined = step_id != batch_step && !is_participant && join_enclosing_transaction(spank, step);

  if (wants_transaction(spank, site, step_id == batch_step)) {
    const std::string program = site.find_program();
    const std::string file_name = info_file_name(spank, step, step_id);
    const bool is_first = get_item<int>(spank, S_TASK_ID) == 0;
    if (is_first) {
      set_up_leader(spank, site, step, file_name);
    } else {
      set_up_follower(spank, step, file_name);
      has_joined = true;
    }
    set_variable(spank, protocol::token_variable, step.token);
    set_variable(spank, protocol::own_step_variable, std::to_string(step_id));
    set_variable(spank, protocol::tasks_variable, std::to_string(get_item(spank, S_JOB_LOCAL_TASK_COUNT)));
    replace_task_program(spank, program);
  } else {
    for (const char* name : protocol::private_variables) spank_unsetenv(spank, name);
  }
  // canny enters the real directory after it has mounted the view.
  if (is_participant) return DeferredChdir(".");
  if (!has_joined || directory.empty()) return std::nullopt;
  return DeferredChdir(directory);
}

void clean_up(spank_t spank, const StepContext& step) {
  SupervisorInfo::remove(info_file_name(spank, step, get_item(spank, S_JOB_STEPID)));
}

}  // namespace canny::spank
