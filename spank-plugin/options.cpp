#include "spank-plugin/options.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <string_view>

#include "job/protocol/variables.hpp"

namespace canny::spank {
namespace {

struct MirroredOption {
  const char* name;
  const char* value;  // This is null for a flag. `|` separates choices.
  const char* help;
};

constexpr const char* dispositions = "commit|hold|rollback";
constexpr std::string_view prefix = "canny-";

// Each option but the first mirrors the option of `canny run` that has the same name without the prefix.
constexpr std::array mirrored_options{
    MirroredOption{
        "canny-txn", "DIR",
        "Publish the job's output in DIR (default: the working directory) or s3://BUCKET/PREFIX only if it "
        "succeeds; 'off' opts out"},
    MirroredOption{"canny-target", "DIR", "Add a further directory to the transaction of --canny-txn"},
    MirroredOption{"canny-on-failure", dispositions,
                   "After a non-zero exit, a crash or scancel (default: rollback)"},
    MirroredOption{"canny-on-interrupt", dispositions,
                   "After a time limit, preemption or requeue (default: hold)"},
    MirroredOption{"canny-on-conflict", "fail|mine|theirs|both",
                   "If somebody else changed the same path (default: fail)"},
    MirroredOption{"canny-continue", nullptr,
                   "First publish what an interruption of this same job left held"},
    MirroredOption{"canny-wait-for-parent", "TIME",
                   "Wait this long for the transaction that submitted the job (default: 5min)"},
    MirroredOption{"canny-keep-old", "TIME",
                   "Keep what the commit replaces or removes for this long, for 'canny undo'"},
    MirroredOption{"canny-keep-evidence", "TIME",
                   "After a rollback, keep the ends of the job's logs for this long (default: 14d)"},
    MirroredOption{"canny-checksums", nullptr, "Record the SHA-256 of each output, for 'canny verify'"},
    MirroredOption{"canny-retries", "N", "Roll a failed job back and run it again, up to N times"},
    MirroredOption{"canny-hold", nullptr, "Prepare the output, and leave it for 'canny commit'"},
    MirroredOption{"canny-checkpoint-on", "GLOB", "Commit all output so far when such a file is finished"},
    MirroredOption{"canny-direct", "GLOB", "Write such files straight to the target"},
    MirroredOption{"canny-temp", "GLOB", "Keep such files on scratch, and never ship them"},
    MirroredOption{"canny-input", "PATH",
                   "Show this part of the target read-only, at the target's own speed"},
    MirroredOption{"canny-stage-in", "SOURCE[:PLACE]",
                   "Copy or unpack SOURCE to each node's scratch, and show it read-only at PLACE"},
    MirroredOption{"canny-capture", "view|side|local|shared|per-node",
                   "How the job's writes are caught (default: view, or shared on several nodes)"},
    MirroredOption{"canny-node-timeout", "TIME",
                   "Give up on a node that has been silent for this long (default: 5min)"},
    MirroredOption{"canny-scratch", "DIR", "Local directory for output on its way"},
    MirroredOption{"canny-scratch-limit", "SIZE", "Slow the job rather than use more scratch"},
    MirroredOption{"canny-rescue", "DIR", "Where to save output that cannot reach the target"},
    MirroredOption{"canny-give-up-after", "TIME",
                   "Once the job is over, stop waiting for a target that makes no progress"},
    MirroredOption{"canny-workers", "N", "Parallel transfers, or 'auto' (the default)"},
    MirroredOption{"canny-syslog", nullptr, "Log a line of JSON to syslog when the transaction ends"},
    MirroredOption{"canny-quiet", nullptr, "Print only warnings and failures"},
    MirroredOption{"canny-json", nullptr, "Print the receipt on stdout, as one line of JSON"},
    MirroredOption{"canny-verbose", nullptr, "Print diagnostics"},
};

JobRequest& parsed() {
  static JobRequest instance;
  return instance;
}

// Catches typing errors at submission, and not after hours in the queue. canny itself makes the exact check
// later.
bool is_plausible(const MirroredOption& mirrored, const std::string& value) {
  const std::string form = mirrored.value;
  if (form == "N") {
    return (!value.empty() && value.find_first_not_of("0123456789") == std::string::npos) ||
           (value == "auto" && std::string_view(mirrored.name) == "canny-workers");
  }
  if (std::string_view(mirrored.name).starts_with("canny-keep-") && value == "off") return true;
  if (form == "SIZE" || form == "TIME") return value.find_first_of("0123456789.") == 0;
  if (form.find('|') == std::string::npos) return !value.empty() && value.size() < PATH_MAX;
  return value.find('|') == std::string::npos &&
         ("|" + form + "|").find("|" + value + "|") != std::string::npos;
}

int take_option(int index, const char* argument, int remote) noexcept {
  if (remote != 0) return 0;
  const MirroredOption& mirrored = mirrored_options.at(index);
  std::string value = argument != nullptr ? argument : "";
  if (index == 0 && (value.empty() || value == "(null)")) value = protocol::txn_on;
  if (mirrored.value != nullptr && !is_plausible(mirrored, value)) {
    slurm_error("canny: --%s takes %s, not '%s'", mirrored.name, mirrored.value, value.c_str());
    return -1;
  }
  if (index == 0) {
    parsed().txn = value == protocol::txn_auto ? "./" + value : value;
    parsed().all_txn_values.insert(parsed().txn);
    return 0;
  }
  // Slurm may pass the same option twice. The order of patterns matters, so keep the later one.
  const std::string option =
      std::string("--") + (mirrored.name + prefix.size()) + (mirrored.value ? "=" + value : "");
  // But the order of the targets numbers the job's variables, so they keep their first places.
  if (option.starts_with("--target=") && std::ranges::count(parsed().options, option) > 0) return 0;
  std::erase(parsed().options, option);
  parsed().options.push_back(option);
  return 0;
}

}  // namespace

void register_options(spank_t spank) {
  for (int index = 0; index < std::ssize(mirrored_options); ++index) {
    const MirroredOption& mirrored = mirrored_options.at(index);
    // As in getopt, 0 means no value, 1 a required value, and 2 an optional value.
    const int has_arg = index == 0 ? 2 : int{mirrored.value != nullptr};
    spank_option option{const_cast<char*>(mirrored.name),
                        const_cast<char*>(mirrored.value),
                        const_cast<char*>(mirrored.help),
                        has_arg,
                        index,
                        take_option};
    spank_option_register(spank, &option);
  }
}

const JobRequest& request() { return parsed(); }

std::vector<std::string> inherited_option_variables() {
  std::vector<std::string> names;
  for (const MirroredOption& mirrored : mirrored_options) {
    std::string name = std::string("_SLURM_SPANK_OPTION_canny_") + mirrored.name;
    std::ranges::replace(name, '-', '_');
    names.insert(names.end(), {name, "SLURM_SPANK_" + name});
  }
  return names;
}

}  // namespace canny::spank
