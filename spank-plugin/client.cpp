#include "spank-plugin/client.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string_view>

#include "spank-plugin/directory.hpp"
#include "spank-plugin/options.hpp"
#include "spank-plugin/protocol.hpp"

namespace canny::spank {
namespace {

std::vector<std::string> command_line() {
  std::vector<std::string> words;
  std::ifstream file("/proc/self/cmdline");
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return words;
}

bool is_multi_prog(const std::string& word) {
  return word.starts_with("--mu") && std::string_view("--multi-prog").starts_with(word);
}

// Noted while `optind` still tells where srun's own options end.
bool& has_multi_prog() {
  static bool value = false;
  return value;
}

// With these options of Slurm's the job would run, but outside a transaction.
void refuse_if_bypassing(const std::string& word) {
  if (word.starts_with("--export-f")) {
    throw std::runtime_error("--export-file would drop --canny-txn from the job; use --export");
  }
  if (is_multi_prog(word)) {
    throw std::runtime_error(
        "--multi-prog cannot go with --canny-txn on srun; put the srun in a script, and "
        "use sbatch --canny-txn");
  }
}

// getopt has just read them, and stopped at the job's own command or script.
std::span<const std::string> slurms_options(const std::vector<std::string>& words) {
  return std::span(words).first(std::min(words.size(), static_cast<size_t>(optind)));
}

// Only a regular file can be read here without taking the script away from sbatch.
void refuse_bypassing_directives(const std::string& path) {
  if (std::error_code unreadable; !std::filesystem::is_regular_file(path, unreadable)) return;
  std::ifstream script(path);
  for (std::string line; std::getline(script, line);) {
    std::istringstream words(line);
    std::string word;
    if (words >> word && word[0] != '#') return;  // as sbatch stops at the first command
    if (!line.starts_with("#SBATCH")) continue;
    while (words >> word && word[0] != '#') refuse_if_bypassing(word);
  }
}

void refuse_what_would_bypass(const std::vector<std::string>& words) {
  for (const std::string& word : slurms_options(words)) refuse_if_bypassing(word);
  if (spank_context() != S_CTX_ALLOCATOR) return;
  const size_t script = slurms_options(words).size();
  refuse_bypassing_directives(script < words.size() ? words[script] : "/proc/self/fd/0");
}

bool is_asked_for() { return !request().txn.empty() && request().txn != txn_off; }

void export_submission(std::vector<std::string> words) {
  constexpr size_t longest = 100'000;  // Linux refuses to start a program with a variable over 128 KiB
  words.at(0) = std::filesystem::current_path();
  const std::string text = encode_words(words);
  if (text.size() <= longest) ::setenv(submit_variable, text.c_str(), 1);
}

}  // namespace

void export_request(const Site& site) {
  const std::string_view program = program_invocation_short_name;
  const bool is_new_job = spank_context() == S_CTX_ALLOCATOR || std::getenv("SLURM_JOB_ID") == nullptr;
  if (is_new_job && std::getenv(step_variable) != nullptr) {
    for (const char* variable : {step_variable, control_variable, id_variable, out_variable, spread_variable})
      ::unsetenv(variable);
  }
  if (program == "salloc") {
    if (!is_asked_for() && request().options.empty()) return;
    throw std::runtime_error(
        "salloc runs its command on this host, out of canny's reach; give --canny-txn to "
        "the srun inside it, or use `srun --pty --canny-txn bash`");
  }
  const std::vector<std::string> words = command_line();
  // A batch job that arrives without the option is one for the site's partitions to wrap.
  const bool opts_out =
      request().txn == txn_off && !site.partitions.empty() && spank_context() == S_CTX_ALLOCATOR;
  if (is_asked_for() || opts_out) refuse_what_would_bypass(words);
  if (spank_context() == S_CTX_LOCAL) {
    ::setenv(directory_variable, requested_directory(slurms_options(words)).c_str(), 1);
    has_multi_prog() = std::ranges::any_of(slurms_options(words), is_multi_prog);
    if (is_asked_for()) ::setenv(seed_variable, random_token().c_str(), 1);
  }

  std::string txn = request().txn;
  if (txn.empty() && is_new_job && !site.partitions.empty()) txn = has_multi_prog() ? txn_off : txn_auto;
  if (txn.empty() && !request().options.empty())
    throw std::runtime_error("the --canny- options need --canny-txn");
  if (txn.empty()) return;
  ::setenv(txn_variable, txn.c_str(), 1);
  ::setenv(options_variable, encode_words(request().options).c_str(), 1);
  if (txn != txn_off) export_submission(words);
}

void refuse_what_cannot_join() {
  if (is_asked_for())
    throw std::runtime_error(
        "a step cannot have a --canny-txn of its own in a script that has one on several nodes");
  if (has_multi_prog()) {
    throw std::runtime_error(
        "--multi-prog would bypass a transaction on several nodes; run one script that chooses by "
        "$SLURM_PROCID");
  }
}

}  // namespace canny::spank
