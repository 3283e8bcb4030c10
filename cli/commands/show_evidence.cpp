#include "cli/commands/show_evidence.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "cli/report/json_documents.hpp"
#include "job/text/format.hpp"
#include "job/text/parse.hpp"
#include "job/text/print.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

std::string last_lines_of(const std::string& end) {
  constexpr size_t max_lines = 5;
  constexpr size_t max_line_bytes = 500;
  const std::vector<std::string> lines =
      split(end.ends_with('\n') ? end.substr(0, end.size() - 1) : end, '\n');
  std::string text;
  for (const std::string& line : std::span(lines).last(std::min(max_lines, lines.size())))
    text += "\n  " + escape(line.substr(line.size() - std::min(line.size(), max_line_bytes)));
  return text;
}

}  // namespace

void print_evidence(const std::string& id, const Evidence& evidence, bool is_summary) {
  if (!evidence.discarded.empty() && !is_summary) {
    std::vector<std::vector<std::string>> rows{{"DISCARDED", "SIZE", "PATH"}};
    for (const Output& output : evidence.discarded) {
      const bool has_size = output.type == S_IFREG && output.kind != OutputKind::removed;
      rows.push_back({name_of(output.kind), has_size ? format_size(output.size) : "-",
                      escape(output.path) + (output.type == S_IFDIR ? "/" : "")});
    }
    print_line("\n" + format_table(rows, "lrl"));
  }
  for (const auto& [path, end] : evidence.ends) {
    print_line(fmt::format("\nThe last lines of {}; more: canny cat {} {}{}{}", escape(path), id,
                           path.starts_with('-') ? "-- " : "", shell_quote(path), last_lines_of(end)));
  }
}

Json to_json(const Evidence& evidence, bool is_summary) {
  if (evidence.empty()) return {};
  Json ends = Json::array();
  for (const auto& [path, end] : evidence.ends)
    ends.push(Json::object({{"path", escape(path)}, {"content", escape(end)}}));
  Json json = Json::object({{"ends", ends}});
  if (is_summary) return json;
  Json discarded = Json::array();
  for (const Output& output : evidence.discarded) discarded.push(to_json(output));
  return json.set("discarded", discarded);
}

}  // namespace canny
