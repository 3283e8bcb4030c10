// Draws a timeline in two panels: the bytes that were written and shipped, and the use of scratch.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "cli/report/timeline.hpp"
#include "job/text/format.hpp"

namespace canny {
namespace {

struct Series {
  uint64_t TimelineSample::*value;
  const char* name;
  char symbol;
  const char* colour;
};

// A later series is drawn over an earlier one.
struct Panel {
  std::vector<Series> series;
  int rows;
};

std::vector<Panel> chart_panels() {
  return {{{{&TimelineSample::written, "written but not shipped", ':', "#e69f00"},
            {&TimelineSample::shipped, "shipped", '#', "#0072b2"}},
           10},
          {{{&TimelineSample::scratch, "scratch in use", '=', "#009e73"}}, 4}};
}

// Divides the time into equal periods, and returns the values at the end of each, with its peak of scratch.
std::vector<TimelineSample> chart_columns(const Timeline& timeline, size_t count) {
  const auto periods = static_cast<Duration::rep>(count);
  std::vector<TimelineSample> columns;
  auto next = timeline.samples().begin();
  for (Duration::rep i = 1; i <= periods; ++i) {
    TimelineSample column = timeline.at(i == periods ? timeline.length() : timeline.length() / periods * i);
    for (; next != timeline.samples().end() && next->time <= column.time; ++next)
      column.scratch = std::max(column.scratch, next->scratch);
    columns.push_back(column);
  }
  return columns;
}

uint64_t highest_in(const Panel& panel, const std::vector<TimelineSample>& columns) {
  uint64_t highest = 0;
  for (const TimelineSample& column : columns)
    highest = std::max(highest, column.*panel.series.front().value);
  return highest;
}

// Rounds up, so that a value above zero is never invisible.
int scaled_height(uint64_t value, uint64_t highest, int height) {
  if (highest == 0) return 0;
  return static_cast<int>(
      std::ceil(static_cast<double>(std::min(value, highest)) / static_cast<double>(highest) * height));
}

std::string svg_text(int x, int y, const char* anchor, const std::string& text) {
  return fmt::format("<text x='{}' y='{}' text-anchor='{}'>{}</text>\n", x, y, anchor, text);
}

}  // namespace

std::string text_chart(const TimelineReport& report, size_t width) {
  constexpr size_t margin = 10;
  const std::vector<TimelineSample> columns =
      chart_columns(report.timeline, std::clamp<size_t>(width, 40, 160) - margin - 1);
  std::string text;
  for (const Panel& panel : chart_panels()) {
    std::string legend;
    for (const Series& series : panel.series) legend += fmt::format("  {} {}", series.symbol, series.name);
    text += legend + '\n';
    const uint64_t highest = highest_in(panel, columns);
    for (int row = panel.rows; row > 0; --row) {
      std::string line = fmt::format("{:>8} |", row == panel.rows ? format_size(highest) : "");
      for (const TimelineSample& column : columns) {
        line += ' ';
        for (const Series& series : panel.series) {
          if (scaled_height(column.*series.value, highest, panel.rows) >= row) line.back() = series.symbol;
        }
      }
      text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
    }
    text += fmt::format("{:>8} +{}\n", 0, std::string(columns.size(), '-'));
  }
  return text +
         fmt::format("{:>{}}{:>{}}\n", 0, margin, format_duration(report.timeline.length()), columns.size());
}

std::string svg_chart(const TimelineReport& report) {
  constexpr int left = 80;
  constexpr int width = 720;
  constexpr int row_height = 22;
  const std::vector<TimelineSample> columns = chart_columns(report.timeline, width);
  std::string body = svg_text(left, 24, "start", "Transaction " + report.id);
  body += svg_text(left, 44, "start", report.verdict());
  int bottom = 44;
  for (const Panel& panel : chart_panels()) {
    const int top = bottom + 44;
    const int height = panel.rows * row_height;
    bottom = top + height;
    const uint64_t highest = highest_in(panel, columns);
    int legend = left;
    for (const Series& series : panel.series) {
      std::string path = fmt::format("M{} {}", left, bottom);
      for (const TimelineSample& column : columns)
        path += fmt::format("V{}h1", bottom - scaled_height(column.*series.value, highest, height));
      body += fmt::format("<path fill='{}' d='{}V{}z'/>\n", series.colour, path, bottom);
      body += fmt::format("<rect fill='{}' x='{}' y='{}' width='12' height='12'/>\n", series.colour, legend,
                          top - 20);
      body += svg_text(legend + 18, top - 9, "start", series.name);
      legend += 220;
    }
    body += fmt::format("<path fill='none' stroke='black' d='M{} {}V{}h{}'/>\n", left, top, bottom, width);
    body +=
        svg_text(left - 6, top + 10, "end", format_size(highest)) + svg_text(left - 6, bottom, "end", "0");
  }
  for (int quarter = 0; quarter <= 4; ++quarter) {
    body += svg_text(left + width * quarter / 4, bottom + 18, "middle",
                     quarter == 0 ? "0" : format_duration(report.timeline.length() / 4 * quarter));
  }
  return fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='sans-serif' "
      "font-size='13'>\n"
      "<rect width='100%' height='100%' fill='white'/>\n{}</svg>\n",
      left + width + 50, bottom + 32, body);
}

}  // namespace canny
