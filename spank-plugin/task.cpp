#include "spank-plugin/task.hpp"

#include <poll.h>
#include <sys/mman.h>

#include <array>
#include <charconv>
#include <climits>
#include <cstdio>
#include <stdexcept>

#include "job/protocol/string_list.hpp"
#include "job/protocol/variables.hpp"
#include "spank-plugin/containers.hpp"
#include "spank-plugin/mounter.hpp"
#include "spank-plugin/options.hpp"
#include "spank-plugin/script_step.hpp"
#include "spank-plugin/supervisor_info.hpp"
#include "spank-plugin/task_program.hpp"
#include "txn/base/descriptor.hpp"

namespace canny::spank {
namespace {

using protocol::batch_step;
using Choice = NodeVote::Choice;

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

bool is_leader(spank_t spank) { return get_item<int>(spank, S_TASK_ID) == 0; }

void set_up_leader(spank_t spank, const SiteConfig& site, const StepContext& step,
                   const std::string& file_name, PreparedTask& task) {
  gid_t* groups = nullptr;
  int count = 0;
  check_spank(spank_get_item(spank, S_JOB_SUPPLEMENTARY_GIDS, &groups, &count));
  const UserIdentity user{
      get_item<uid_t>(spank, S_JOB_UID), get_item<gid_t>(spank, S_JOB_GID), {groups, groups + count}};
  task.holder = MountHolder::start(user);
  // Root's job may drop its privileges, and must still be able to use its view.
  const bool admits_others = site.allow_other || user.uid == 0;
  task.mounter = start_mounter(user, admits_others ? ViewAccess::everybody : ViewAccess::user_only);
  SupervisorInfo::of_this_process(user.uid, step.token).write(file_name);
  spank_unsetenv(spank, protocol::leader_variable);
  set_variable(spank, protocol::mounter_variable, std::to_string(task.mounter.get()));
  set_variable(
      spank, protocol::holder_variable,
      protocol::encode_list({std::to_string(task.holder.socket.get()), std::to_string(task.holder.pid)}));
}

// The tasks of a step get here in parallel, so a follower may have to wait for the leader's file.
void set_up_follower(spank_t spank, const StepContext& step, const std::string& name) {
  for (int waited_ms = 0; waited_ms < 20'000 && step.vote->choice != Choice::plain; waited_ms += 2) {
    if (const std::optional<SupervisorInfo> info = SupervisorInfo::read(name);
        info && info->token == step.token) {
      set_variable(spank, protocol::leader_variable, std::to_string(info->join() ? info->pid : 0));
      return;
    }
    ::poll(nullptr, 0, 2);
  }
  throw std::runtime_error("the step's first task did not start");
}

void set_up_transaction(spank_t spank, const SiteConfig& site, const StepContext& step, PreparedTask& task) {
  if (step.vote == nullptr) throw std::runtime_error("the plugin could not set up the step");
  if (has_container_variable(task_environment(spank))) throw container_error();
  const std::string program = site.find_program();
  const uint32_t step_id = get_item(spank, S_JOB_STEPID);
  const std::string file_name = info_file_name(spank, step, step_id);
  if (is_leader(spank)) {
    set_up_leader(spank, site, step, file_name, task);
  } else {
    set_up_follower(spank, step, file_name);
  }
  set_variable(spank, protocol::token_variable, step.token);
  set_variable(spank, protocol::own_step_variable, std::to_string(step_id));
  set_variable(spank, protocol::tasks_variable, std::to_string(get_item(spank, S_JOB_LOCAL_TASK_COUNT)));
  task.program = program;
}

void remove_private_variables(spank_t spank) {
  for (const char* name : protocol::private_variables) spank_unsetenv(spank, name);
}

// Call this for a task whose automatic transaction cannot begin. Only the task that makes the choice prints
// its obstacle. If the others start canny, this throws, because this task's writes would bypass their
// transaction.
void decline(spank_t spank, const StepContext& step, PreparedTask& task, const std::string& obstacle) {
  if (step.vote == nullptr ? is_leader(spank) : step.vote->try_choose(Choice::plain))
    task.obstacle = obstacle;
  if (step.vote != nullptr && step.vote->choice == Choice::canny) throw std::runtime_error(obstacle);
  task.program.clear();
  task.mounter.reset();
  task.holder.stop();
  remove_private_variables(spank);
}

// Returns when all tasks on the node are ready to start canny, and throws otherwise.
void await_other_tasks(spank_t spank, NodeVote& vote) {
  if (++vote.ready_tasks == get_item(spank, S_JOB_LOCAL_TASK_COUNT)) vote.try_choose(Choice::canny);
  for (int waited_ms = 0; waited_ms < 300'000 && vote.choice == Choice::pending; waited_ms += 2)
    ::poll(nullptr, 0, 2);
  if (vote.choice != Choice::canny) throw std::runtime_error("another task on this node did not start");
}

}  // namespace

StepContext StepContext::begin() {
  void* shared = ::mmap(nullptr, sizeof(NodeVote), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(shared != MAP_FAILED, "share memory between the tasks");
  return {own_mount_namespace(), random_token(), new (shared) NodeVote};
}

PreparedTask prepare_task(spank_t spank, const SiteConfig& site, const StepContext& step) {
  const bool is_batch = get_item(spank, S_JOB_STEPID) == batch_step;
  const std::string directory = task_variable(spank, protocol::directory_variable);
  for (const std::string& name : inherited_option_variables()) spank_unsetenv(spank, name.c_str());
  // In a multi-node transaction each step gets its own mounts, even on the node that runs the script.
  const bool is_participant = !task_variable(spank, protocol::part_variable).empty();
  bool has_joined = !is_batch && !is_participant && join_enclosing_transaction(spank, step);

  PreparedTask task;
  if (wants_transaction(spank, site, is_batch)) {
    task.is_automatic = task_variable(spank, protocol::txn_variable) == protocol::txn_auto;
    try {
      set_up_transaction(spank, site, step, task);
      has_joined = has_joined || !is_leader(spank);
    } catch (const std::exception& error) {
      if (!task.is_automatic) throw;
      decline(spank, step, task, error.what());
    }
  } else {
    remove_private_variables(spank);
  }
  if (is_participant) {
    task.directory.emplace(".");  // canny enters the real directory after it has mounted the view.
  } else if (has_joined && !directory.empty()) {
    task.directory.emplace(directory);
  }
  return task;
}

void start_task(spank_t spank, PreparedTask& task, const StepContext& step) {
  if (task.directory) task.directory->enter();
  try {
    if (task.is_automatic && !task.program.empty()) {
      if (is_leader(spank)) check_program_runs(spank, task.program);
      await_other_tasks(spank, *step.vote);
    }
    if (!task.program.empty()) replace_task_program(spank, task.program);
  } catch (const std::exception& error) {
    if (!task.is_automatic) throw;
    decline(spank, step, task, error.what());
  }
  if (!task.obstacle.empty())
    std::fputs(("canny: running without a transaction: " + task.obstacle + '\n').c_str(), stderr);
}

void clean_up(spank_t spank, const StepContext& step) {
  SupervisorInfo::remove(info_file_name(spank, step, get_item(spank, S_JOB_STEPID)));
}

}  // namespace canny::spank
