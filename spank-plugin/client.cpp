#include "spank-plugin/client.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string_view>

#include "job/protocol/sbatch_directives.hpp"
#include "job/protocol/string_list.hpp"
#include "job/protocol/variables.hpp"
#include "spank-plugin/containers.hpp"
#include "spank-plugin/options.hpp"
#include "spank-plugin/spank.hpp"
#include "spank-plugin/submission_check.hpp"
#include "spank-plugin/working_directory.hpp"

namespace canny::spank {
namespace {

std::vector<std::string> command_line() {
  std::vector<std::string> arguments;
  std::ifstream file("/proc/self/cmdline");
  for (std::string argument; std::getline(file, argument, '\0');) arguments.push_back(argument);
  return arguments;
}

bool is_multi_prog(const std::string& argument) {
  return argument.starts_with("--mu") && std::string_view("--multi-prog").starts_with(argument);
}

// This is saved early, while `optind` still shows where srun's own options end.
bool& has_multi_prog() {
  static bool value = false;
  return value;
}

// Like has_multi_prog(), this is saved early.
bool& has_container() {
  static bool value = false;
  return value;
}

// With these Slurm options the job would still run, but without its transaction.
void refuse_if_bypassing(const std::string& argument) {
  if (argument.starts_with("--export-f")) {
    throw std::runtime_error("--export-file would drop --canny-txn from the job; use --export");
  }
  if (is_multi_prog(argument)) {
    throw std::runtime_error(
        "--multi-prog cannot go with --canny-txn on srun; put the srun in a script, and "
        "use sbatch --canny-txn");
  }
}

// Slurm's getopt has just read these options, and has stopped at the job's command or script.
std::span<const std::string> slurm_options(const std::vector<std::string>& arguments) {
  return std::span(arguments).first(std::min(arguments.size(), static_cast<size_t>(optind)));
}

// Only a regular file is checked. Reading from a pipe would consume the script before sbatch gets it.
std::vector<std::string> directives_in(const std::string& path) {
  if (std::error_code unreadable; !std::filesystem::is_regular_file(path, unreadable)) return {};
  std::ifstream script(path);
  return protocol::read_directives(script);
}

// Returns Slurm's own options, with the words of the script's #SBATCH lines.
std::vector<std::string> options_and_directives(const std::vector<std::string>& arguments) {
  const std::span<const std::string> options = slurm_options(arguments);
  std::vector<std::string> words;
  if (spank_context() == S_CTX_ALLOCATOR)
    words = directives_in(options.size() < arguments.size() ? arguments[options.size()] : "/proc/self/fd/0");
  words.insert(words.end(), options.begin(), options.end());
  return words;
}

bool asks_for_container(const std::vector<std::string>& arguments) {
  const char* variable = spank_context() == S_CTX_ALLOCATOR ? "SBATCH_CONTAINER" : "SRUN_CONTAINER";
  return std::getenv(variable) != nullptr || has_container_variable(environ) ||
         std::ranges::any_of(options_and_directives(arguments), is_container_option);
}

bool is_requested() { return !request().txn.empty() && request().txn != protocol::txn_off; }

// Only the compute node knows whether a job that did not ask would get a transaction.
void export_container(const std::vector<std::string>& arguments) {
  if (!asks_for_container(arguments)) return;
  if (is_requested()) throw container_error();
  ::setenv(protocol::container_variable, "1", 1);
}

void export_submission(std::vector<std::string> arguments) {
  constexpr size_t max_size = 100'000;  // Linux refuses to start a program if one variable exceeds 128 KiB.
  arguments.at(0) = std::filesystem::current_path();
  const std::string text = protocol::encode_list(arguments);
  if (text.size() <= max_size) ::setenv(protocol::submit_variable, text.c_str(), 1);
}

// What a step prints goes through srun, so only srun knows in which files it ends.
void export_streams() {
  if (spank_context() != S_CTX_LOCAL) return;
  std::vector<std::string> paths;
  for (const char* link : {"/proc/self/fd/1", "/proc/self/fd/2"}) {
    std::error_code error;
    paths.push_back(std::filesystem::is_regular_file(link, error) ? std::filesystem::read_symlink(link, error)
                                                                  : "");
  }
  ::setenv(protocol::streams_variable, protocol::encode_list(paths).c_str(), 1);
}

std::string as_typed(const std::string& txn) {
  return txn == protocol::txn_on ? "--canny-txn" : "--canny-txn=" + txn;
}

void warn_of_overridden_targets() {
  const auto normal = [](const std::string& txn) {
    return (std::filesystem::path(txn == protocol::txn_on ? "." : txn) / "").lexically_normal();
  };
  for (const std::string& earlier : request().all_txn_values) {
    if (earlier == protocol::txn_off || normal(earlier) == normal(request().txn)) continue;
    slurm_spank_log(
        "canny: only the last --canny-txn counts, so %s overrides %s; --canny-target adds a target",
        as_typed(request().txn).c_str(), as_typed(earlier).c_str());
  }
}

// sbatch takes no abbreviation of --wait, because it also has --wait-all-nodes.
bool is_wait_option(const std::string& word) {
  const size_t letter = word.find_first_not_of("HOQsv", 1);
  return word == "--wait" || (word.starts_with('-') && letter != std::string::npos && word[letter] == 'W');
}

// If the submitting command waits for the new job, that job must not wait for the transaction in turn.
void export_parent(std::string_view program) {
  const char* parent = std::getenv(protocol::id_variable);
  if (parent == nullptr) {
    ::unsetenv(protocol::parent_variable);
    return;
  }
  const bool waits = program != "sbatch" || std::getenv("SBATCH_WAIT") != nullptr ||
                     std::ranges::any_of(options_and_directives(command_line()), is_wait_option);
  ::setenv(protocol::parent_variable, waits ? "none" : parent, 1);
}

void unset_variables_of_enclosing_job() {
  for (const char* variable : {protocol::step_variable, protocol::control_variable, protocol::id_variable,
                               protocol::out_variable, protocol::multi_node_variable})
    ::unsetenv(variable);
  for (size_t i = 1; std::getenv(protocol::out_variable_of(i).c_str()) != nullptr; ++i)
    ::unsetenv(protocol::out_variable_of(i).c_str());
}

}  // namespace

void export_request(const SiteConfig& site) {
  const std::string_view program = program_invocation_short_name;
  const bool is_new_job = spank_context() == S_CTX_ALLOCATOR || std::getenv("SLURM_JOB_ID") == nullptr;
  if (is_new_job) export_parent(program);
  if (is_new_job && std::getenv(protocol::step_variable) != nullptr) {
    unset_variables_of_enclosing_job();
  }
  if (program == "salloc") {
    if (!is_requested() && request().options.empty()) return;
    throw std::runtime_error(
        "salloc runs its command on this host, out of canny's reach; give --canny-txn to "
        "the srun inside it, or use `srun --pty --canny-txn bash`");
  }
  const std::vector<std::string> arguments = command_line();
  // If the opt-out is lost on the way, the job gets a transaction in the site's automatic partitions. So an
  // opt-out needs the same checks as a request.
  const bool opts_out =
      request().txn == protocol::txn_off && !site.partitions.empty() && spank_context() == S_CTX_ALLOCATOR;
  if (is_requested() || opts_out)
    std::ranges::for_each(options_and_directives(arguments), refuse_if_bypassing);
  if (spank_context() == S_CTX_LOCAL) {
    ::setenv(protocol::directory_variable, requested_directory(slurm_options(arguments)).c_str(), 1);
    has_multi_prog() = std::ranges::any_of(slurm_options(arguments), is_multi_prog);
    has_container() = asks_for_container(arguments);
    if (is_requested()) ::setenv(protocol::seed_variable, random_token().c_str(), 1);
  }

  std::string txn = request().txn;
  if (txn.empty() && is_new_job && !site.partitions.empty())
    txn = has_multi_prog() ? protocol::txn_off : protocol::txn_auto;
  if (txn.empty() && !request().options.empty())
    throw std::runtime_error("the --canny- options need --canny-txn");
  if (txn.empty()) return;
  if (txn != protocol::txn_off) export_container(arguments);
  warn_of_overridden_targets();
  if (is_requested()) txn = check_submission(site, request(), arguments, slurm_options(arguments).size());
  ::setenv(protocol::txn_variable, txn.c_str(), 1);
  ::setenv(protocol::options_variable, protocol::encode_list(request().options).c_str(), 1);
  if (txn == protocol::txn_off) return;
  export_submission(arguments);
  export_streams();
}

void check_step_can_join() {
  if (is_requested())
    throw std::runtime_error(
        "a step cannot have a --canny-txn of its own in a script that has one on several nodes");
  if (has_container()) throw container_error();
  if (has_multi_prog()) {
    throw std::runtime_error(
        "--multi-prog would bypass a transaction on several nodes; run one script that chooses by "
        "$SLURM_PROCID");
  }
}

}  // namespace canny::spank
