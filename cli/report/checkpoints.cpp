#include "cli/report/checkpoints.hpp"

#include <fmt/core.h>

#include <utility>

#include "cli/report/json_documents.hpp"
#include "job/text/format.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

constexpr size_t max_latest = 100;

Json with_amount(Json json, const PublishedAmount& amount) {
  return json.set("entries", amount.entries).set("removed", amount.removed).set("bytes", amount.bytes);
}

PublishedAmount amount_from(const Json& json) {
  return {json["entries"].count(), json["removed"].count(), json["bytes"].count()};
}

}  // namespace

void Checkpoints::add(Checkpoint checkpoint) {
  ++count;
  published.entries += checkpoint.published.entries;
  published.removed += checkpoint.published.removed;
  published.bytes += checkpoint.published.bytes;
  if (latest.size() >= max_latest) latest.erase(latest.begin());
  latest.push_back(std::move(checkpoint));
}

std::string describe_cause(const Checkpoint& checkpoint) {
  if (!checkpoint.continued.empty()) return "with the earlier output " + escape(checkpoint.continued);
  return checkpoint.file.empty() ? "" : "set off by " + escape(checkpoint.file);
}

std::string describe(const Checkpoints& checkpoints) {
  if (checkpoints.latest.empty()) return "";
  const std::string cause = describe_cause(checkpoints.latest.back());
  return fmt::format("{} in all, with {}; the last at {}{}", format_count(checkpoints.count),
                     format_size(checkpoints.published.bytes), format_time(checkpoints.latest.back().time),
                     cause.empty() ? "" : ", " + cause);
}

Json to_json(const Checkpoints& checkpoints) {
  Json latest = Json::array();
  for (const Checkpoint& checkpoint : checkpoints.latest) {
    latest.push(with_amount(Json::object({{"time", to_json(checkpoint.time)},
                                          {"file", text_or_null(escape(checkpoint.file))},
                                          {"continued", text_or_null(checkpoint.continued)}}),
                            checkpoint.published));
  }
  return with_amount(Json::object({{"count", checkpoints.count}}), checkpoints.published)
      .set("latest", latest);
}

Checkpoints checkpoints_from(const Json& json) {
  Checkpoints checkpoints{json["count"].count(), amount_from(json)};
  for (const Json& item : json["latest"].items()) {
    checkpoints.latest.push_back({time_from(item["time"]), unescape(item["file"].text()),
                                  item["continued"].text(), amount_from(item)});
  }
  return checkpoints;
}

}  // namespace canny
