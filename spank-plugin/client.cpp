#include "spank-plugin/client.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string_view>

#include "spank-plugin/directory.hpp"
#include "spank-plugin/protocol.hpp"

namespace canny::spank {
namespace {

struct Twin {
  const char* name;
  const char* value;  // none for a flag; choices are separated by `|`
  const char* help;
};

constexpr const char* dispositions = "commit|hold|rollback";
constexpr std::string_view prefix = "canny-";

// After the first, each is the option of `canny run` that has its name without the prefix.
constexpr std::array twins{
    Twin{"canny-txn", "DIR",
         "Publish the job's output in DIR (default: the working directory) only if it succeeds; 'off' opts "
         "out"},
    Twin{"canny-on-failure", dispositions, "After a non-zero exit, a crash or scancel (default: rollback)"},
    Twin{"canny-on-interrupt", dispositions, "After a time limit, preemption or requeue (default: hold)"},
    Twin{"canny-on-conflict", "fail|mine|theirs", "If somebody else changed the same path (default: fail)"},
    Twin{"canny-retries", "N", "Roll a failed job back and run it again, up to N times"},
    Twin{"canny-hold", nullptr, "Prepare the output, and leave it for 'canny commit'"},
    Twin{"canny-checkpoint-on", "GLOB", "Commit all output so far when such a file is finished"},
    Twin{"canny-direct", "GLOB", "Write such files straight to the target"},
    Twin{"canny-temp", "GLOB", "Keep such files on scratch, and never ship them"},
    Twin{"canny-capture", "view|side|shared|per-node",
         "How the job's writes are caught (default: view, or shared on several nodes)"},
    Twin{"canny-node-timeout", "TIME",
         "Give up on a node that has been silent for this long (default: 5min)"},
    Twin{"canny-scratch", "DIR", "Local directory for output on its way"},
    Twin{"canny-scratch-limit", "SIZE", "Slow the job rather than use more scratch"},
    Twin{"canny-rescue", "DIR", "Where to save output that cannot reach the target"},
    Twin{"canny-workers", "N", "Parallel transfers, or 'auto' (the default)"},
    Twin{"canny-quiet", nullptr, "Print only warnings and failures"},
    Twin{"canny-json", nullptr, "Print the receipt on stdout, as one line of JSON"},
    Twin{"canny-verbose", nullptr, "Print diagnostics"},
};

struct Request {
  std::string txn;
  std::vector<std::string> options;
  bool is_multi_prog = false;
};

Request& request() {
  static Request instance;
  return instance;
}

// Catches slips at submission, and not after hours in the queue. canny itself has the last word.
bool is_plausible(const Twin& twin, const std::string& value) {
  const std::string form = twin.value;
  if (form == "N") {
    return (!value.empty() && value.find_first_not_of("0123456789") == std::string::npos) ||
           (value == "auto" && std::string_view(twin.name) == "canny-workers");
  }
  if (form == "SIZE" || form == "TIME") return value.find_first_of("0123456789.") == 0;
  if (form.find('|') == std::string::npos) return !value.empty() && value.size() < PATH_MAX;
  return value.find('|') == std::string::npos &&
         ("|" + form + "|").find("|" + value + "|") != std::string::npos;
}

int take_option(int index, const char* argument, int remote) noexcept {
  if (remote != 0) return 0;
  const Twin& twin = twins.at(index);
  std::string value = argument != nullptr ? argument : "";
  if (index == 0 && (value.empty() || value == "(null)")) value = txn_on;
  if (twin.value != nullptr && !is_plausible(twin, value)) {
    slurm_error("canny: --%s takes %s, not '%s'", twin.name, twin.value, value.c_str());
    return -1;
  }
  if (index == 0) {
    request().txn = value == txn_auto ? "./" + value : value;
    return 0;
  }
  // Slurm may show an option twice. The order matters to globs, so the later one stays.
  const std::string word = std::string("--") + (twin.name + prefix.size()) + (twin.value ? "=" + value : "");
  std::erase(request().options, word);
  request().options.push_back(word);
  return 0;
}

std::vector<std::string> command_line() {
  std::vector<std::string> words;
  std::ifstream file("/proc/self/cmdline");
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return words;
}

bool is_multi_prog(const std::string& word) {
  return word.starts_with("--mu") && std::string_view("--multi-prog").starts_with(word);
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

void refuse_what_would_bypass(const std::vector<std::string>& words) {
  for (const std::string& word : slurms_options(words)) refuse_if_bypassing(word);

  const size_t command = slurms_options(words).size();
  std::error_code unreadable;
  if (spank_context() != S_CTX_ALLOCATOR || command == words.size() ||
      !std::filesystem::is_regular_file(words[command], unreadable)) {
    return;
  }
  std::ifstream script(words[command]);
  for (std::string line; std::getline(script, line) && (line.empty() || line[0] == '#');) {
    if (!line.starts_with("#SBATCH")) continue;
    std::istringstream directive(line.substr(1));
    for (std::string word; directive >> word && word[0] != '#';) refuse_if_bypassing(word);
  }
}

bool is_asked_for() { return !request().txn.empty() && request().txn != txn_off; }

void export_submission(std::vector<std::string> words) {
  constexpr size_t longest = 100'000;  // Linux refuses to start a program with a variable over 128 KiB
  words.at(0) = std::filesystem::current_path();
  const std::string text = encode_words(words);
  if (text.size() <= longest) ::setenv(submit_variable, text.c_str(), 1);
}

}  // namespace

void register_options(spank_t spank) {
  for (int index = 0; index < std::ssize(twins); ++index) {
    const Twin& twin = twins.at(index);
    const int takes = index == 0 ? 2 : int{twin.value != nullptr};  // as getopt: none, required, optional
    spank_option option{const_cast<char*>(twin.name),
                        const_cast<char*>(twin.value),
                        const_cast<char*>(twin.help),
                        takes,
                        index,
                        take_option};
    spank_option_register(spank, &option);
  }
}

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
  if (is_asked_for()) refuse_what_would_bypass(words);
  if (spank_context() == S_CTX_LOCAL) {
    ::setenv(directory_variable, requested_directory(slurms_options(words)).c_str(), 1);
    request().is_multi_prog = std::ranges::any_of(slurms_options(words), is_multi_prog);
  }
  if (spank_context() == S_CTX_LOCAL && is_asked_for()) {
    std::random_device source;
    ::setenv(seed_variable, std::to_string(std::uniform_int_distribution<uint64_t>()(source)).c_str(), 1);
  }

  std::string txn = request().txn;
  if (txn.empty() && is_new_job && !site.partitions.empty()) txn = txn_auto;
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
  if (request().is_multi_prog) {
    throw std::runtime_error(
        "--multi-prog would bypass a transaction on several nodes; run one script that chooses by "
        "$SLURM_PROCID");
  }
}

std::vector<std::string> inherited_option_variables() {
  std::vector<std::string> names;
  for (const Twin& twin : twins) {
    std::string name = std::string("_SLURM_SPANK_OPTION_canny_") + twin.name;
    std::ranges::replace(name, '-', '_');
    names.insert(names.end(), {name, "SLURM_SPANK_" + name});
  }
  return names;
}

}  // namespace canny::spank
