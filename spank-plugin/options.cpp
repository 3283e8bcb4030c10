#include "spank-plugin/options.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <string_view>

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
    Twin{"canny-give-up-after", "TIME",
         "Once the job is over, stop waiting for a target that makes no progress"},
    Twin{"canny-workers", "N", "Parallel transfers, or 'auto' (the default)"},
    Twin{"canny-quiet", nullptr, "Print only warnings and failures"},
    Twin{"canny-json", nullptr, "Print the receipt on stdout, as one line of JSON"},
    Twin{"canny-verbose", nullptr, "Print diagnostics"},
};

Request& parsed() {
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
    parsed().txn = value == txn_auto ? "./" + value : value;
    return 0;
  }
  // Slurm may show an option twice. The order matters to globs, so the later one stays.
  const std::string word = std::string("--") + (twin.name + prefix.size()) + (twin.value ? "=" + value : "");
  std::erase(parsed().options, word);
  parsed().options.push_back(word);
  return 0;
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

const Request& request() { return parsed(); }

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
