#include "cli/report/json_documents.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "txn/base/escape.hpp"

namespace canny {
namespace {

// These names must be in the same order as the values of their enums.
constexpr std::array outcome_names{"open",      "stalled",     "held",      "half_published",
                                   "committed", "rolled_back", "taken_over"};
constexpr std::array job_endings{"other", "finished", "interrupted"};
constexpr std::array output_kinds{"added", "changed", "removed", "moved"};

constexpr std::array<std::pair<const char*, uint64_t Statistics::*>, 12> counters{{
    {"entries", &Statistics::entries},
    {"removed", &Statistics::removed},
    {"bytes", &Statistics::bytes},
    {"backlog_entries", &Statistics::backlog_entries},
    {"backlog_bytes", &Statistics::backlog_bytes},
    {"scratch_bytes", &Statistics::scratch_bytes},
    {"peak_scratch_bytes", &Statistics::peak_scratch_bytes},
    {"reclaimed_bytes", &Statistics::reclaimed_bytes},
    {"workers", &Statistics::workers},
    {"hedges", &Statistics::hedges},
    {"hedges_won", &Statistics::hedges_won},
    {"hedged_bytes", &Statistics::hedged_bytes},
}};

Json to_json(const std::vector<Problem>& problems) {
  Json list = Json::array();
  for (const Problem& problem : problems) {
    list.push(Json::object({{"path", escape(problem.path)}, {"reason", problem.reason}}));
  }
  return list;
}

Json to_json(const std::vector<GlobOption>& globs) {
  Json list = Json::array();
  for (const auto& [option, glob] : globs)
    list.push(Json::object({{"option", option}, {"glob", escape(glob)}}));
  return list;
}

Json conflict_copies_to_json(const CommitReport& report) {
  Json list = Json::array();
  for (const auto& [path, copy] : report.conflict_copies)
    list.push(
        Json::object({{"path", escape(path)}, {"copy", escape(copy.path)}, {"excerpt", copy.is_excerpt}}));
  return list;
}

std::vector<GlobOption> globs_from(const Json& list) {
  std::vector<GlobOption> globs;
  for (const Json& item : list.items())
    globs.push_back({item["option"].text(), unescape(item["glob"].text())});
  return globs;
}

std::vector<Problem> problems_from(const Json& list) {
  std::vector<Problem> problems;
  for (const Json& item : list.items())
    problems.push_back({unescape(item["path"].text()), item["reason"].text()});
  return problems;
}

Duration duration_from(const Json& seconds) { return Duration(std::llround(seconds.number() * 1e6)); }

JobDescription job_from(const Json& json) {
  JobDescription job{.kind = unescape(json["kind"].text()), .directory = unescape(json["directory"].text())};
  for (const Json& word : json["command"].items()) job.command.push_back(unescape(word.text()));
  job.labels = names_from(json["labels"]);
  return job;
}

Statistics statistics_from(const Json& json) {
  Statistics statistics;
  for (const auto& [name, field] : counters) statistics.*field = json[name].count();
  statistics.drain_estimate = duration_from(json["drain_seconds"]);
  statistics.scratch_wait_time = duration_from(json["stalled_seconds"]);
  statistics.shipping_error = json["trouble"].text();
  return statistics;
}

}  // namespace

Json to_json(Duration duration) { return std::chrono::duration<double>(duration).count(); }

Json to_json(Timestamp time) {
  return static_cast<double>(time.seconds) + std::floor(time.nanoseconds / 1e3) / 1e6;
}

Timestamp time_from(const Json& seconds) {
  const int64_t microseconds = duration_from(seconds).count();
  return {microseconds / 1'000'000, static_cast<uint32_t>(microseconds % 1'000'000 * 1000)};
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json names_to_json(const std::vector<std::string>& names) {
  Json list = Json::array();
  for (const std::string& name : names) list.push(escape(name));
  return list;
}

Json names_to_json(const std::map<std::string, std::string>& names) {
  Json json = Json::object();
  for (const auto& [key, value] : names) json.set(escape(key), escape(value));
  return json;
}

std::map<std::string, std::string> names_from(const Json& json) {
  std::map<std::string, std::string> names;
  for (const std::string& key : json.keys()) names[unescape(key)] = unescape(json[key].text());
  return names;
}

Json to_json(const JobDescription& job) {
  return Json::object({{"kind", escape(job.kind)},
                       {"command", names_to_json(job.command)},
                       {"directory", escape(job.directory)},
                       {"labels", names_to_json(job.labels)}});
}

Json to_json(const Statistics& statistics) {
  Json json = Json::object();
  for (const auto& [name, field] : counters) json.set(name, statistics.*field);
  return json.set("drain_seconds", to_json(statistics.drain_estimate))
      .set("stalled_seconds", to_json(statistics.scratch_wait_time))
      .set("trouble", text_or_null(statistics.shipping_error));
}

Json to_json(const ErrorReport& error_report) {
  return Json::object({{"message", error_report.message},
                       {"hint", text_or_null(error_report.hint)},
                       {"conflicts", to_json(error_report.conflicts)},
                       {"lost", to_json(error_report.lost)}});
}

Json to_json(const Output& output) {
  return Json::object({{"path", escape(output.path)},
                       {"change", name_of(output.kind)},
                       {"type", name_of_type(output.type)},
                       {"bytes", output.size},
                       {"complete", output.complete},
                       {"shipped_at_seconds", to_json(output.shipped_at)},
                       {"transfer_seconds", to_json(output.transfer_time)},
                       {"hedged", output.hedged},
                       {"sha256", text_or_null(output.sha256)}});
}

Json targets_to_json(const Receipt& receipt) {
  Json list = Json::array();
  for (const Path& target : receipt.targets()) {
    if (!target.empty()) list.push(escape(target.native()));
  }
  return list;
}

Json to_json(const Receipt& receipt) {
  return Json::document(
      {{"id", receipt.id},
       {"outcome", name_of(receipt.outcome)},
       {"target", escape(receipt.target.string())},
       {"targets", targets_to_json(receipt)},
       {"endpoint", text_or_null(receipt.endpoint)},
       {"exit_status", receipt.exit_status},
       {"reason", text_or_null(receipt.reason)},
       {"error", receipt.error_report ? to_json(*receipt.error_report) : Json()},
       {"kept_in", text_or_null(escape(receipt.saved_in.string()))},
       {"job", to_json(receipt.job)},
       {"host", escape(receipt.host)},
       {"began", to_json(receipt.began)},
       {"elapsed_seconds", to_json(receipt.elapsed)},
       {"waited_seconds", to_json(receipt.waited)},
       {"shipped_early", receipt.shipped_early ? Json(*receipt.shipped_early) : Json()},
       {"statistics", to_json(receipt.statistics)},
       {"leftovers", to_json(receipt.report.leftovers)},
       {"copied", to_json(receipt.report.copied)},
       {"skipped", to_json(receipt.report.skipped)},
       {"conflict_copies", conflict_copies_to_json(receipt.report)},
       {"incomplete", names_to_json(receipt.incomplete)},
       {"bypassed", to_json(receipt.bypassed)},
       {"unmatched_globs", to_json(receipt.unmatched_globs)},
       {"hint", text_or_null(receipt.hint)},
       {"follows_checkpoint", receipt.follows_checkpoint},
       {"checkpoints", to_json(receipt.checkpoints)},
       {"evidence", receipt.evidence ? names_to_json(*receipt.evidence) : Json()},
       {"keep_old_seconds", int64_t{receipt.keep_old.count()}},
       {"kept_until", receipt.report.kept_until != 0 ? Json(receipt.report.kept_until) : Json()},
       {"job_ending", job_endings.at(static_cast<size_t>(receipt.job_ending))}});
}

std::optional<Receipt> receipt_from(const Json& json) {
  const auto* outcome = std::ranges::find(outcome_names, json["outcome"].text());
  if (json["version"].count() != Json::document()["version"].count() || outcome == outcome_names.end())
    return {};
  Receipt receipt{.id = json["id"].text(),
                  .target = unescape(json["target"].text()),
                  .job = job_from(json["job"]),
                  .host = unescape(json["host"].text()),
                  .began = time_from(json["began"]),
                  .outcome = static_cast<TransactionStatus>(outcome - outcome_names.begin()),
                  .reason = json["reason"].text(),
                  .exit_status = static_cast<int>(json["exit_status"].count()),
                  .saved_in = unescape(json["kept_in"].text()),
                  .statistics = statistics_from(json["statistics"]),
                  .elapsed = duration_from(json["elapsed_seconds"]),
                  .waited = duration_from(json["waited_seconds"]),
                  .report = {problems_from(json["leftovers"]), problems_from(json["copied"]),
                             problems_from(json["skipped"])},
                  .bypassed = problems_from(json["bypassed"]),
                  .unmatched_globs = globs_from(json["unmatched_globs"]),
                  .hint = json["hint"].text(),
                  .follows_checkpoint = json["follows_checkpoint"].is_true(),
                  .checkpoints = checkpoints_from(json["checkpoints"])};
  if (const auto* ending = std::ranges::find(job_endings, json["job_ending"].text());
      ending != job_endings.end())
    receipt.job_ending = static_cast<JobEnding>(ending - job_endings.begin());
  for (const Json& copy : json["conflict_copies"].items()) {
    receipt.report.conflict_copies[unescape(copy["path"].text())] = {unescape(copy["copy"].text()),
                                                                     copy["excerpt"].is_true()};
  }
  if (!json["evidence"].is_null()) receipt.evidence.emplace();
  for (const Json& path : json["evidence"].items()) receipt.evidence->push_back(unescape(path.text()));
  receipt.keep_old = std::chrono::seconds(json["keep_old_seconds"].count());
  receipt.report.kept_until = static_cast<int64_t>(json["kept_until"].count());
  receipt.endpoint = json["endpoint"].text();
  std::vector<Path> targets;
  for (const Json& target : json["targets"].items()) targets.emplace_back(unescape(target.text()));
  if (!targets.empty()) receipt.set_targets(targets);
  if (const Json error = json["error"]; !error.is_null()) {
    receipt.error_report = {error["message"].text(), error["hint"].text(), receipt.exit_status,
                            problems_from(error["conflicts"]), problems_from(error["lost"])};
    receipt.error_report->rules_out_commit = !receipt.error_report->lost.empty();
  }
  if (const Json early = json["shipped_early"]; !early.is_null()) receipt.shipped_early = early.number();
  return receipt;
}

std::string name_of(TransactionStatus outcome) { return outcome_names.at(static_cast<size_t>(outcome)); }

std::string name_of(OutputKind kind) { return output_kinds.at(static_cast<size_t>(kind)); }

std::string name_of_type(uint32_t type) {
  switch (type) {
    case S_IFREG: return "file";
    case S_IFDIR: return "directory";
    case S_IFLNK: return "symlink";
    default: return "other";
  }
}

}  // namespace canny
