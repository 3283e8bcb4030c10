#include "cli/settings/table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <stdexcept>

#include "cli/settings/spelling.hpp"
#include "cli/settings/values.hpp"
#include "job/api/options.hpp"
#include "job/process/account.hpp"
#include "job/process/variables.hpp"
#include "job/text/parse.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/object_url.hpp"

namespace canny {
namespace {

using Text = const std::string&;

constexpr unsigned max_workers = 1024;
constexpr unsigned max_retries = 1000;
constexpr uint64_t min_scratch_limit = mib;

// The choices must be in the same order as the values of the enum.
template <class Enum>
Enum choose(Text text, std::string_view choices) {
  return static_cast<Enum>(parse_choice(text, split(choices, '|')));
}

constexpr const char* dispositions = "commit|hold|rollback";
constexpr const char* resolutions = "fail|mine|theirs|both";
constexpr const char* capture_modes = "view|side|local|shared|per-node";

unsigned parse_workers(Text text) {
  return normalize_spelling(text) == "auto" ? 0 : static_cast<unsigned>(parse_count(text, 1, max_workers));
}

uint64_t parse_scratch_limit(Text text) {
  const uint64_t size = parse_size(text);
  if (size >= min_scratch_limit) return size;
  throw Error(ErrorKind::usage, fmt::format("'{}' is less than 1 MiB", escape(text)),
              "a number without a unit counts bytes; write a size such as 10G");
}

std::chrono::seconds parse_time_to_keep(Text text) {
  const std::string word = normalize_spelling(text);
  return word == "off" || word == "no" || word == "false" || word == "none" ? std::chrono::seconds()
                                                                            : parse_duration(text);
}

Text not_empty(Text text) {
  if (text.empty()) throw Error(ErrorKind::usage, "the value is empty");
  return text;
}

// $USER comes from the user database, because a user could set the variable to anything.
Path parse_allowed_target(Text text) {
  const auto own_name = [](Text variable) -> std::optional<std::string> {
    return variable == "USER" ? std::optional(user_name(::getuid())) : std::nullopt;
  };
  const std::optional<std::string> path = expand_variables(text, own_name);
  if (path && path->starts_with('/')) return *path;
  if (path && is_object_url(*path)) return ObjectUrl::parse(*path).text();
  throw Error(ErrorKind::usage, fmt::format("'{}' is not an absolute path", escape(text)),
              "the only variable allowed here is $USER");
}

std::vector<Setting> job_settings() {
  return {
      {"on-failure", dispositions,
       "What becomes of the output after a non-zero exit, a crash, Ctrl-C or scancel (default: rollback, or "
       "hold for an interactive shell)",
       R"("hold")",
       [](Settings& s, Text text) {
         s.job.on_failure = choose<Disposition>(text, dispositions);
         s.job.is_on_failure_set = true;
       }},
      {"on-interrupt", dispositions,
       "What becomes of the output after a time limit, preemption, requeue or hang-up, or SIGTERM outside "
       "Slurm "
       "(default: hold)",
       R"("rollback")",
       [](Settings& s, Text text) { s.job.on_interrupt = choose<Disposition>(text, dispositions); }},
      {"continue", "",
       "First publish the output that an interruption of this same job left held or stalled (default: false)",
       "true", [](Settings& s, Text text) { s.continues = parse_switch(text); }},
      {"wait-for-parent", "TIME",
       "In a job that was submitted from inside a transaction on the same target, wait this long for that "
       "one to end (default: 5min)",
       R"("20min")", [](Settings& s, Text text) { s.wait_for_parent = parse_duration(text); }},
      {"retries", "N", "Roll a failed job back and start it again, up to N times (default: 0)", "2",
       [](Settings& s, Text text) {
         s.job.retries = static_cast<unsigned>(parse_count(text, 0, max_retries));
       }},
      {"capture", capture_modes,
       "How the job's writes are caught (default: view, or shared on several nodes)", R"("side")",
       [](Settings& s, Text text) { s.job.capture = choose<CaptureMode>(text, capture_modes); }},
      {"node-timeout", "TIME",
       "In a job on several nodes, give up on one that has been silent for this long (default: 5min)",
       R"("10min")",
       [](Settings& s, Text text) {
         s.job.node_timeout = std::max(parse_duration(text), std::chrono::seconds(1));
       }},
      {"checkpoint-on", "GLOB",
       "Commit all output so far whenever such a file is closed or renamed into place", R"(["*.cpt"])",
       [](Settings& s, Text text) { s.job.checkpoint_on.push_back(not_empty(text)); },
       [](Settings& s) { s.job.checkpoint_on.clear(); }},
      {"direct", "GLOB", "Write such files straight to the target: they grow live and survive a rollback",
       R"(["*.log"])", [](Settings& s, Text text) { s.job.direct.push_back(not_empty(text)); },
       [](Settings& s) { s.job.direct.clear(); }},
      {"temp", "GLOB", "Keep such files on scratch, and never ship them", R"(["__pycache__/", "*.tmp"])",
       [](Settings& s, Text text) { s.job.temp.push_back(not_empty(text)); },
       [](Settings& s) { s.job.temp.clear(); }},
      {"input", "PATH", "Show this part of the target read-only, at the target's own speed",
       R"(["/proj/run7/reads"])",
       [](Settings& s, Text text) { s.job.input.push_back(expand_tilde(not_empty(text))); },
       [](Settings& s) { s.job.input.clear(); }},
      {"stage-in", "SOURCE[:PLACE]",
       "Copy or unpack SOURCE to scratch first, and show it read-only at PLACE (default: its own path)",
       R"(["~/env"])", [](Settings& s, Text text) { s.job.stage_in.push_back(not_empty(text)); },
       [](Settings& s) { s.job.stage_in.clear(); }, "", ','},
  };
}

std::vector<Setting> transaction_settings() {
  return {
      {"scratch", "DIR", "Local directory for output on its way (default: $SLURM_TMPDIR, $TMPDIR or /tmp)",
       R"("/local/$USER")", [](Settings& s, Text text) { s.scratch = expand_tilde(not_empty(text)); }},
      {"scratch-limit", "SIZE",
       "Slow the writer rather than use more scratch (default: follow the free space)", R"("20G")",
       [](Settings& s, Text text) { s.scratch_limit = parse_scratch_limit(text); }},
      {"rescue", "DIR", "Where to save output that cannot reach the target, on another file system",
       R"("~/canny-rescue")", [](Settings& s, Text text) { s.rescue = expand_tilde(not_empty(text)); }},
      {"give-up-after", "TIME",
       "Once the job is over, stop waiting for a target that makes no progress (default: 10s if calls fail, "
       "10min if they hang)",
       R"("30min")",
       [](Settings& s, Text text) {
         s.give_up_after = std::max(parse_duration(text), std::chrono::seconds(1));
       }},
      {"workers", "N|auto", "Parallel transfers to the target (default: auto)", "16",
       [](Settings& s, Text text) { s.workers = parse_workers(text); }},
      {"on-conflict", resolutions,
       "If somebody else changed the same path: stay held, overwrite it, leave it, or leave it and "
       "publish yours as NAME.conflict-ID (default: fail)",
       R"("fail")", [](Settings& s, Text text) { s.on_conflict = choose<OnConflict>(text, resolutions); }},
      {"keep-old", "TIME",
       "Keep what a commit replaces or removes for this long, for 'canny undo' (default: 0)", R"("1d")",
       [](Settings& s, Text text) { s.keep_old = parse_time_to_keep(text); }},
      {"keep-evidence", "TIME",
       "After a job's rollback, keep the list of its output and the ends of its logs for this long (default: "
       "14d)",
       R"("off")", [](Settings& s, Text text) { s.keep_evidence = parse_time_to_keep(text); }},
      {"checksums", "", "Record the SHA-256 of each output, for 'canny verify' (default: false)", "true",
       [](Settings& s, Text text) { s.checksums = parse_switch(text); }},
      {"syslog", "", "Log a line of JSON to syslog when a transaction ends (default: false)", "true",
       [](Settings& s, Text text) { s.syslog = parse_switch(text); }},
      {"quiet", "", "Print only warnings and failures", "true",
       [](Settings& s, Text text) { s.quiet = parse_switch(text); }, nullptr, "q"},
  };
}

}  // namespace

std::string Setting::variable() const {
  std::string text = "CANNY_" + name;
  for (char& letter : text) letter = letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  return text;
}

void Setting::apply(Settings& settings, const std::vector<std::string>& texts,
                    const std::string& source) const {
  if (is_list()) clear(settings);
  try {
    for (const std::string& text : texts) set(settings, text);
  } catch (const Error& error) {
    throw Error(ErrorKind::usage, fmt::format("{}: {}", source, error.what()), error.hint());
  }
}

std::vector<std::string> names_of(const std::vector<Setting>& settings) {
  std::vector<std::string> names(settings.size());
  std::ranges::transform(settings, names.begin(), &Setting::name);
  return names;
}

const std::vector<Setting>& all_settings() {
  static const std::vector<Setting> settings = [] {
    std::vector<Setting> all;
    for (const auto& group : {transaction_settings(), job_settings()}) {
      all.insert(all.end(), group.begin(), group.end());
    }
    return all;
  }();
  return settings;
}

const Setting& setting_named(std::string_view name) {
  const auto found = std::ranges::find(all_settings(), name, &Setting::name);
  if (found == all_settings().end()) throw std::logic_error(fmt::format("no setting is named {}", name));
  return *found;
}

const std::vector<Setting>& all_limits() {
  static const std::vector<Setting> limits{
      {"enabled", "", "Whether new transactions may begin; existing ones can always be ended (default: true)",
       "false", [](Settings& s, Text text) { s.limits.enabled = parse_switch(text); }},
      {"allowed-targets", "DIR", "Directories in or below which transactions may begin (default: anywhere)",
       R"(["/proj", "/scratch/$USER"])",
       [](Settings& s, Text text) { s.limits.allowed_targets.push_back(parse_allowed_target(text)); },
       [](Settings& s) { s.limits.allowed_targets.clear(); }},
      {"workers", "N", "The most parallel transfers of one transaction (default: 128 for auto)", "32",
       [](Settings& s, Text text) {
         s.limits.workers = static_cast<unsigned>(parse_count(text, 1, max_workers));
       }},
      {"scratch-limit", "SIZE", "The most scratch of one transaction (default: no limit)", R"("100G")",
       [](Settings& s, Text text) { s.limits.scratch_limit = parse_scratch_limit(text); }},
  };
  return limits;
}

}  // namespace canny
