// How the plugin and the canny program talk: through a task's environment. See doc/administration.md.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace canny::spank {

// Set by srun and sbatch. Slurm exports names that begin with SLURM_ even under --export=NONE, which makes
// it lose a plugin's options.
constexpr const char* txn_variable = "SLURM_CANNY_TXN";          // a directory, or one of the words below
constexpr const char* options_variable = "SLURM_CANNY_OPTIONS";  // `--name=value` words for `canny run`
constexpr const char* submit_variable = "SLURM_CANNY_SUBMIT";    // the directory, then the arguments
constexpr const char* directory_variable = "SLURM_CANNY_CHDIR";  // see directory.hpp
constexpr const char* seed_variable = "SLURM_CANNY_SEED";  // random; gives all nodes of an srun the same id
constexpr const char* part_variable =
    "SLURM_CANNY_PART";  // in a script on several nodes: its id, the first part

constexpr const char* txn_on = "on";  // in the working directory
constexpr const char* txn_off = "off";
constexpr const char* txn_auto = "auto";  // not asked for: on in the site's chosen partitions

// Set by slurmstepd, for the canny that it starts in place of the task.
constexpr const char* program_variable = "SLURM_CANNY_PROGRAM";    // the task's own argv[0]
constexpr const char* mounter_variable = "SLURM_CANNY_MOUNTER";    // for the first task: a socket
constexpr const char* leader_variable = "SLURM_CANNY_LEADER";      // for the others: the first one's pid
constexpr const char* tasks_variable = "SLURM_CANNY_TASKS";        // how many there are on this node
constexpr const char* token_variable = "SLURM_CANNY_TOKEN";        // the value for CANNY_CONTROL
constexpr const char* own_step_variable = "SLURM_CANNY_OWN_STEP";  // the value for SLURM_CANNY_STEP

// None of these may reach the job, where a nested sbatch would pass them on.
inline constexpr std::array private_variables{txn_variable,       options_variable, submit_variable,
                                              program_variable,   mounter_variable, leader_variable,
                                              tasks_variable,     token_variable,   own_step_variable,
                                              directory_variable, seed_variable,    part_variable};

// Set for the job.
constexpr const char* step_variable = "SLURM_CANNY_STEP";  // the step that owns the transaction
constexpr const char* control_variable = "CANNY_CONTROL";  // names the supervisor's sockets
constexpr const char* id_variable = "CANNY_TXN";
constexpr const char* out_variable = "CANNY_OUT";
constexpr const char* spread_variable = "SLURM_CANNY_SPREAD";  // the job's id, where no step can be started

// Between srun and the supervisor of a script on several nodes. Each answer starts with an exit status.
constexpr const char* socket_prefix = "canny/";
constexpr const char* begin_message = "begin";  // then the number of nodes; answered with variables
constexpr const char* end_message = "end";
inline std::string steps_socket(uint64_t user, uint64_t job) {
  return "steps-1/" + std::to_string(user) + "/" + std::to_string(job);
}

// What the mounter is asked to do with the directory that comes with the request.
enum MounterRequest : uint8_t { mount_view, bind_over_parent, unbind };

// A list of words as one value. Each ends in a space, and `%_` and `%%` stand for a space and a percent sign.
inline std::string encode_words(const std::vector<std::string>& words) {
  std::string text;
  for (const std::string& word : words) {
    for (const char letter : word) {
      if (letter == ' ' || letter == '%') text += '%';
      text += letter == ' ' ? '_' : letter;
    }
    text += ' ';
  }
  return text;
}

inline std::vector<std::string> decode_words(const std::string& text) {
  std::vector<std::string> words(1);
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == ' ') {
      words.emplace_back();
    } else if (text[i] == '%') {
      words.back() += text[++i] == '_' ? ' ' : '%';
    } else {
      words.back() += text[i];
    }
  }
  words.pop_back();
  return words;
}

// The file system type and options of every view.
constexpr const char* view_type = "fuse.canny";
constexpr const char* view_options = "default_permissions";

}  // namespace canny::spank
