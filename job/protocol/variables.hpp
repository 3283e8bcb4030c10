// Names the environment variables through which the Slurm plugin and the canny program talk. They travel in a
// task's environment. A list in a variable is
// encoded as in string_list.hpp.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace canny::protocol {

// The plugin sets the following variables in srun and sbatch. Under --export=NONE, Slurm loses a plugin's
// options, but it still exports every name that begins with SLURM_.
constexpr const char* txn_variable = "SLURM_CANNY_TXN";          // See below, and job/slurm/path_pattern.hpp.
constexpr const char* options_variable = "SLURM_CANNY_OPTIONS";  // This lists the options for `canny run`.
// This lists the directory in which srun or sbatch ran, and then its arguments.
constexpr const char* submit_variable = "SLURM_CANNY_SUBMIT";
// This is the directory in which the tasks should start. See spank-plugin/working_directory.hpp.
constexpr const char* directory_variable = "SLURM_CANNY_CHDIR";
// This lists the paths to which srun's own stdout and stderr lead.
constexpr const char* streams_variable = "SLURM_CANNY_STREAMS";
// `canny resubmit` gives sbatch a copy of the script, and sets this to the path of the original.
constexpr const char* script_variable = "SLURM_CANNY_SCRIPT";
// This is a random number, from which all nodes of one srun derive the same transaction id.
constexpr const char* seed_variable = "SLURM_CANNY_SEED";
// For a step of a multi-node script, this lists the transaction id and the number of the step's first part.
constexpr const char* part_variable = "SLURM_CANNY_PART";
// For a step, this lists what the controller said: the job's id, its number of restarts, its array's id or 0,
// and its index in the array. The id is 0 for a job that srun has yet to allocate. SPANK's own items for
// these are not used, because Slurm 22.05 always gives 0 restarts.
constexpr const char* identity_variable = "SLURM_CANNY_JOB";
// This is set if srun or sbatch was asked for a container.
constexpr const char* container_variable = "SLURM_CANNY_CONTAINER";

// For a job that is submitted from inside a transaction, this is the id of that transaction. It is "none" if
// the submitting command waits for the job. It is set whether or not the job has --canny-txn, because the job
// may call `canny run`. Its name lacks "CANNY", which a job that is no transaction has in none of its
// variables.
constexpr const char* parent_variable = "SLURM_PARENT_TXN";

// These are the special values of txn_variable. Any other value is a pattern for the target.
constexpr const char* txn_on = "on";  // The working directory is the target.
constexpr const char* txn_off = "off";
constexpr const char* txn_auto = "auto";  // The user did not ask, so the job's partition decides.

// Before it sets them, the plugin runs this internal command of canny. The command gets the job's options for
// `canny run`, and then these operands: the value of --canny-txn, "sbatch" or "srun", the number of Slurm's
// own arguments, and all arguments of that program. It prints a list of variables and their values.
constexpr const char* check_command = "check-submission";

// An srun that has asked for a transaction runs this internal command before it exits. The command gets the
// job's options for `canny run`, and then the value of seed_variable, the job's id and the step's id.
constexpr const char* end_step_command = "end-step";

// Where Slurm lets a plugin add arguments to a task, canny gets this word and then the task's whole command.
constexpr const char* task_command = "slurm-task";

// This is the step id of a batch script.
constexpr uint32_t batch_step = 0xffff'fffb;

// The plugin sets the following variables in slurmstepd, for the canny that starts in place of a task.
// This is the task's original argv[0], where canny has replaced it and does not get task_command.
constexpr const char* program_variable = "SLURM_CANNY_PROGRAM";
// The first task on a node gets the file descriptor of its socket to the mounter.
constexpr const char* mounter_variable = "SLURM_CANNY_MOUNTER";
// It also gets a list of the file descriptor of its socket to the mount holder, and of the holder's pid.
constexpr const char* holder_variable = "SLURM_CANNY_HOLDER";
// Every other task gets the pid of the first task.
constexpr const char* leader_variable = "SLURM_CANNY_LEADER";
constexpr const char* tasks_variable = "SLURM_CANNY_TASKS";  // This is the number of tasks on this node.
constexpr const char* token_variable = "SLURM_CANNY_TOKEN";  // The job gets this as CANNY_CONTROL.
constexpr const char* own_step_variable = "SLURM_CANNY_OWN_STEP";  // The job gets this as SLURM_CANNY_STEP.

// None of the variables above may reach the job, because a nested sbatch would pass them on.
inline constexpr std::array private_variables{
    txn_variable,      options_variable,   submit_variable,    program_variable,
    mounter_variable,  leader_variable,    tasks_variable,     token_variable,
    own_step_variable, directory_variable, seed_variable,      part_variable,
    streams_variable,  identity_variable,  container_variable, holder_variable};

// canny sets the following variables for the job.
constexpr const char* step_variable = "SLURM_CANNY_STEP";  // This step owns the transaction.
constexpr const char* control_variable = "CANNY_CONTROL";  // This names the supervisor's sockets.
constexpr const char* id_variable = "CANNY_TXN";
constexpr const char* out_variable = "CANNY_OUT";
// Returns that name for the first target, which has the index 0, and CANNY_OUT_2 and so on for the others.
inline std::string out_variable_of(size_t index) {
  return index == 0 ? out_variable : std::string(out_variable) + '_' + std::to_string(index + 1);
}
// This holds the Slurm job id inside a step of a multi-node transaction, where no further step may start.
constexpr const char* multi_node_variable = "SLURM_CANNY_SPREAD";

}  // namespace canny::protocol
