// Keeps a transaction's timeline in its receipt, and presents it as text, SVG or JSON.
#pragma once

#include <cstddef>
#include <string>

#include "cli/report/json.hpp"
#include "cli/report/receipt.hpp"
#include "txn/api/timeline.hpp"

namespace canny {

// The timeline is one of the receipt's private notes, so it is saved but does not lengthen each --json.
void set_timeline(Receipt& receipt, const Timeline& timeline);
// Returns an empty timeline if the receipt has none.
Timeline timeline_of(const Receipt& receipt);
bool has_timeline(const Receipt& receipt);

struct TimelineReport {
  std::string id;
  Timeline timeline;
  Duration final_wait{};  // This is the time for the final drain and the commit, if the job has ended.
  bool is_stalled = false;

  // Returns true after a stall, or if the waits for scratch space and at the end are a large part of the
  // whole time.
  [[nodiscard]] bool is_limited_by_storage() const;
  // Returns one sentence that names the limit, with the figures behind that.
  [[nodiscard]] std::string verdict() const;
};

Json to_json(const TimelineReport& report);

// These two are in timeline_chart.cpp. The lines of the text chart fit in `width` columns, if that is at
// least 40.
std::string text_chart(const TimelineReport& report, size_t width);
std::string svg_chart(const TimelineReport& report);

}  // namespace canny
