#include "cli/report/timeline.hpp"

#include <fmt/core.h>

#include <sstream>

#include "cli/report/json_documents.hpp"
#include "job/text/format.hpp"

namespace canny {
namespace {

constexpr const char* timeline_note = "timeline";

}  // namespace

void set_timeline(Receipt& receipt, const Timeline& timeline) {
  std::string text;
  for (const TimelineSample& sample : timeline.samples()) {
    text += fmt::format("{} {} {} {} {} ", sample.time.count(), sample.written, sample.shipped,
                        sample.scratch, sample.waited.count());
  }
  if (!text.empty()) receipt.notes[timeline_note] = text;
}

bool has_timeline(const Receipt& receipt) { return receipt.notes.contains(timeline_note); }

Timeline timeline_of(const Receipt& receipt) {
  Timeline timeline;
  std::istringstream numbers(has_timeline(receipt) ? receipt.notes.at(timeline_note) : "");
  TimelineSample sample;
  for (Duration::rep time = 0, waited = 0;
       numbers >> time >> sample.written >> sample.shipped >> sample.scratch >> waited;) {
    sample.time = Duration(time);
    sample.waited = Duration(waited);
    timeline.add(sample);
  }
  return timeline;
}

// Every commit takes a moment, so a wait of less than a second proves nothing about the storage.
bool TimelineReport::is_limited_by_storage() const {
  const Duration waited = timeline.at(timeline.length()).waited + final_wait;
  return is_stalled || (waited >= std::chrono::seconds(1) && waited * 10 >= timeline.length());
}

std::string TimelineReport::verdict() const {
  if (is_stalled) return "The storage was the limit: the transaction has stalled.";
  return fmt::format("The {} was the limit: in {}, writers waited {} for scratch space{}.",
                     is_limited_by_storage() ? "storage" : "job", format_duration(timeline.length()),
                     format_duration(timeline.at(timeline.length()).waited),
                     final_wait > Duration{} ? ", and the end took " + format_duration(final_wait) : "");
}

Json to_json(const TimelineReport& report) {
  Json samples = Json::array();
  for (const TimelineSample& sample : report.timeline.samples()) {
    samples.push(Json::object({{"seconds", to_json(sample.time)},
                               {"written_bytes", sample.written},
                               {"shipped_bytes", sample.shipped},
                               {"scratch_bytes", sample.scratch},
                               {"stalled_seconds", to_json(sample.waited)}}));
  }
  return Json::document({{"id", report.id},
                         {"limit", report.is_limited_by_storage() ? "storage" : "job"},
                         {"timeline", samples}});
}

}  // namespace canny
