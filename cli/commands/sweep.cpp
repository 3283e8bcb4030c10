// `canny sweep` frees the scratch space that dead transactions have left on this node.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>

#include "cli/commands/commands.hpp"
#include "cli/report/json.hpp"
#include "cli/report/json_documents.hpp"
#include "job/process/account.hpp"
#include "job/process/as_user.hpp"
#include "job/text/format.hpp"
#include "job/text/print.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"
#include "txn/sweep.hpp"

namespace canny {
namespace {

using Outcome = SweepResult::Outcome;

// These are in the order of the enum's values.
constexpr std::array outcome_names{"freed", "in_use", "saved_output", "unknown", "failed"};

// Sites often give each user a directory, and each job one inside that.
constexpr unsigned search_depth = 2;

struct Swept {
  ScratchDirectory directory;
  SweepResult result;
};

Path directory_to_sweep(const Invocation& invocation) {
  if (!invocation.operands.empty()) return resolve(invocation.operands.front());
  Path scratch = resolve(scratch_directory(invocation.settings));
  if (::geteuid() != 0 || !invocation.settings.scratch) return scratch;
  // With a setting such as /local/$USER/tmp, root means everybody's.
  Path above;
  for (const Path& name : scratch) {
    if (above.has_relative_path() && name.native().find(user_name(0)) != std::string::npos) return above;
    above /= name;
  }
  return scratch;
}

// The child answers with one line for each directory, in order.
void sweep_as_owner(uint32_t uid, const std::vector<Swept*>& entries, const SweepOptions& options) {
  size_t answered = 0;
  const auto work = [&](const LineSink& send) {
    for (const Swept* entry : entries) {
      const SweepResult result = sweep_scratch_directory(entry->directory.path, options);
      send(Json::object({{"outcome", static_cast<int>(result.outcome)},
                         {"bytes", result.bytes},
                         {"reason", result.reason}})
               .dump());
    }
  };
  const std::string failure = run_as_user(uid, std::chrono::seconds(15), work, [&](const std::string& text) {
    const Json line = Json::parse(text);
    if (answered == entries.size() || line["outcome"].count() >= outcome_names.size()) return;
    entries[answered++]->result = {static_cast<Outcome>(line["outcome"].count()), line["bytes"].count(),
                                   printable(line["reason"].text())};
  });
  for (; answered < entries.size(); ++answered)
    entries[answered]->result = {.outcome = Outcome::failed, .reason = failure};
}

std::vector<Swept> sweep_all(const Path& top, const SweepOptions& options) {
  const bool is_root = ::geteuid() == 0;
  std::vector<Swept> all;
  for (const ScratchDirectory& directory : find_scratch_directories(top, search_depth)) {
    if (is_root) {
      all.push_back({directory});
    } else if (directory.uid == ::geteuid()) {
      all.push_back({directory, sweep_scratch_directory(directory.path, options)});
    }
  }
  if (!is_root) return all;
  std::map<uint32_t, std::vector<Swept*>> by_owner;
  for (Swept& entry : all) by_owner[entry.directory.uid].push_back(&entry);
  for (const auto& [uid, entries] : by_owner) sweep_as_owner(uid, entries, options);
  return all;
}

std::string describe(const SweepResult& result, bool is_dry_run) {
  switch (result.outcome) {
    case Outcome::freed: return is_dry_run ? "would be freed" : "freed";
    case Outcome::in_use: return "kept: its process is alive";
    case Outcome::saved_output: return "kept: it holds the saved output of a stalled transaction";
    case Outcome::unknown: return "kept: " + result.reason;
    case Outcome::failed: break;
  }
  return "failed: " + result.reason;
}

int sweep(const Invocation& invocation) {
  const Path top = directory_to_sweep(invocation);
  // The scratch directory of the settings does not exist until a job has used it.
  if (!open_without_symlinks(top.native()) && (errno != ENOENT || !invocation.operands.empty()))
    throw IoError(errno, "open", top.native());
  const bool is_dry_run = invocation.has("dry-run");
  const std::vector<Swept> all =
      sweep_all(top, {.is_dry_run = is_dry_run,
                      .searches_processes = true,
                      .wait_until = Clock::now() + std::chrono::milliseconds(500)});

  int status = 0;
  Json list = Json::array();
  std::vector<std::vector<std::string>> rows;
  for (const auto& [directory, result] : all) {
    const std::string user = escape(user_name(directory.uid));
    const std::string path = escape(directory.path.native());
    if (result.outcome == Outcome::failed) status = static_cast<int>(ErrorKind::io);
    if (result.outcome == Outcome::failed || !invocation.settings.quiet)
      rows.push_back({path, user, format_size(result.bytes), describe(result, is_dry_run)});
    list.push(Json::object({{"path", path},
                            {"uid", directory.uid},
                            {"user", user},
                            {"bytes", result.bytes},
                            {"result", outcome_names.at(static_cast<size_t>(result.outcome))},
                            {"reason", text_or_null(result.reason)}}));
  }
  if (invocation.format() == OutputFormat::json) {
    print_line(Json::document({{"dry_run", is_dry_run}, {"directories", list}}).dump());
  } else if (all.empty()) {
    log::notice("nothing to sweep in {}", escape(top.native()));
  } else if (!rows.empty()) {
    print_line(format_table(rows, "llrl"));
  }
  return status;
}

}  // namespace

Command sweep_command() {
  return {
      .name = "sweep",
      .summary = "Free the scratch space that dead transactions left on this node",
      .examples = {{"canny sweep", "Free what your killed jobs left in your scratch directory."},
                   {"canny sweep /local --dry-run", "As root, list what every user's jobs left in /local."}},
      .description =
          "Deletes the directories of dead transactions in SCRATCH, and up to two levels below it on the "
          "same "
          "file system. It never deletes the saved output of a stalled transaction, and touches no target. "
          "Root sweeps each user's directories with that user's ids.",
      .operands = {"[SCRATCH]", 0, 1},
      .options = {dry_run_option(), json_option()},
      .settings = {"scratch"},
      .run = sweep,
  };
}

}  // namespace canny
