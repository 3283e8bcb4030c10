#include "spank-plugin/task.hpp"

#include <poll.h>

#include <array>
#include <charconv>
#include <climits>
#include <cstring>
#include <stdexcept>

#include "spank-plugin/mounter.hpp"
#include "spank-plugin/options.hpp"
#include "spank-plugin/protocol.hpp"
#include "spank-plugin/record.hpp"
#include "spank-plugin/script_step.hpp"

namespace canny::spank {
namespace {

constexpr uint32_t batch_step = 0xffff'fffb;

void require_of_slurm(spank_err_t result) {
  if (result != ESPANK_SUCCESS)
    throw std::runtime_error(std::string("Slurm refused: ") + spank_strerror(result));
}

template <class Number = uint32_t>
Number item(spank_t spank, spank_item_t which) {
  Number value{};
  require_of_slurm(spank_get_item(spank, which, &value));
  return value;
}

// Of the task, and so chosen by the user.
std::string variable(spank_t spank, const char* name) {
  std::array<char, PATH_MAX + 2> value{};
  return spank_getenv(spank, name, value.data(), value.size()) == ESPANK_SUCCESS ? value.data() : "";
}

void set_variable(spank_t spank, const char* name, const std::string& value) {
  require_of_slurm(spank_setenv(spank, name, value.c_str(), 1));
}

// The job's id comes from Slurm, so a task can reach no other job's record.
std::string record_name(spank_t spank, const Step& step, uint32_t step_id) {
  return std::to_string(step.node) + "-" + std::to_string(item(spank, S_JOB_ID)) + "." +
         std::to_string(step_id);
}

// Even a step whose environment was emptied joins the batch script's transaction.
bool join_enclosing_transaction(spank_t spank, const Step& step) {
  const std::string claim = variable(spank, step_variable);
  if (claim == refused_step) throw std::runtime_error("the step is refused");
  uint32_t owner = batch_step;
  std::from_chars(claim.data(), claim.data() + claim.size(), owner);
  const std::optional<Record> record = Record::read(record_name(spank, step, owner));
  if (record && record->uid == item<uid_t>(spank, S_JOB_UID) && record->join()) {
    set_variable(spank, step_variable, std::to_string(owner));
    set_variable(spank, control_variable, record->token);
    return true;
  }
  if (claim.empty()) return false;
  throw std::runtime_error("this step belongs to a transaction that has ended, or is on another node");
}

bool wants_transaction(spank_t spank, const Site& site, bool is_batch) {
  const std::string txn = variable(spank, txn_variable);
  if (txn != txn_auto && !txn.empty()) return txn != txn_off;
  if (txn.empty() && !is_batch) return false;
  if (!site.partitions.contains(variable(spank, "SLURM_JOB_PARTITION"))) return false;
  set_variable(spank, txn_variable, txn_auto);
  return true;
}

void lead(spank_t spank, const Site& site, const Step& step, const std::string& record) {
  gid_t* groups = nullptr;
  int count = 0;
  require_of_slurm(spank_get_item(spank, S_JOB_SUPPLEMENTARY_GIDS, &groups, &count));
  const Identity user{item<uid_t>(spank, S_JOB_UID), item<gid_t>(spank, S_JOB_GID), {groups, groups + count}};
  Descriptor mounter = start_mounter(user, site.allow_other ? Audience::everybody : Audience::user_only);
  Record::of_this_process(user.uid, step.token).write(record);
  spank_unsetenv(spank, leader_variable);
  set_variable(spank, mounter_variable, std::to_string(mounter.release()));
}

// The tasks of a step come here side by side.
void follow(spank_t spank, const Step& step, const std::string& name) {
  for (int waited_ms = 0; waited_ms < 20'000; waited_ms += 2) {
    if (const std::optional<Record> record = Record::read(name); record && record->token == step.token) {
      return set_variable(spank, leader_variable, std::to_string(record->join() ? record->pid : 0));
    }
    ::poll(nullptr, 0, 2);
  }
  throw std::runtime_error("the step's first task did not start");
}

// Before Slurm 23.11 a plugin cannot add arguments, but it can replace the first.
void put_in_place_of_task(spank_t spank, const std::string& program) {
  int count = 0;
  char** arguments = nullptr;
  require_of_slurm(spank_get_item(spank, S_JOB_ARGV, &count, &arguments));
  if (count < 1) throw std::runtime_error("the task has no command");
  set_variable(spank, program_variable, arguments[0]);
  arguments[0] = ::strdup(program.c_str());
}

}  // namespace

Step Step::begin() { return {own_mount_namespace(), random_token()}; }

std::optional<SecondTry> prepare_task(spank_t spank, const Site& site, const Step& step) {
  const uint32_t step_id = item(spank, S_JOB_STEPID);
  const std::string directory = variable(spank, directory_variable);
  for (const std::string& name : inherited_option_variables()) spank_unsetenv(spank, name.c_str());
  // In a transaction on several nodes each step gets mounts of its own, even on the script's node.
  const bool is_part = !variable(spank, part_variable).empty();
  bool has_joined = step_id != batch_step && !is_part && join_enclosing_transaction(spank, step);

  if (wants_transaction(spank, site, step_id == batch_step)) {
    const std::string program = site.find_program();
    const std::string record = record_name(spank, step, step_id);
    const bool is_first = item<int>(spank, S_TASK_ID) == 0;
    is_first ? lead(spank, site, step, record) : follow(spank, step, record);
    has_joined = has_joined || !is_first;
    set_variable(spank, token_variable, step.token);
    set_variable(spank, own_step_variable, std::to_string(step_id));
    set_variable(spank, tasks_variable, std::to_string(item(spank, S_JOB_LOCAL_TASK_COUNT)));
    put_in_place_of_task(spank, program);
  } else {
    for (const char* name : private_variables) spank_unsetenv(spank, name);
  }
  if (is_part) return SecondTry(".");  // canny enters the directory, once it is there.
  if (!has_joined || directory.empty()) return std::nullopt;
  return SecondTry(directory);
}

void clean_up(spank_t spank, const Step& step) {
  Record::remove(record_name(spank, step, item(spank, S_JOB_STEPID)));
}

}  // namespace canny::spank
