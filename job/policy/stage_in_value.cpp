#include "job/policy/stage_in_value.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <boost/algorithm/string/replace.hpp>

#include "job/process/account.hpp"
#include "job/text/format.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/object_url.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

using Pieces = std::vector<std::string>;

std::string path_from(Pieces::const_iterator first, Pieces::const_iterator end) {
  std::string path = *first;
  while (++first != end) path += ':' + *first;
  return expand_tilde(boost::replace_all_copy(path, "\\:", ":"));
}

// The source ends before the piece at `end`.
StageInValue divided_at(const Pieces& pieces, Pieces::const_iterator end) {
  return {path_from(pieces.begin(), end),
          end == pieces.end() ? std::nullopt : std::optional(path_from(end, pieces.end()))};
}

// Returns the same value, spelled so that no other source can be read in it.
StageInValue with_other_place(const StageInValue& value) {
  const std::string place = value.place.value_or("");
  return {value.source, (place.starts_with('/') ? "/." : "./") + place};
}

}  // namespace

std::vector<std::string> split_at_plain_colons(const std::string& text) {
  Pieces pieces(1);
  for (const char letter : text) {
    if (letter == ':' && !pieces.back().ends_with('\\')) {
      pieces.emplace_back();
    } else {
      pieces.back() += letter;
    }
  }
  return pieces;
}

StageInValue StageInValue::parse(const std::string& text) {
  const activity::WatchedCall watched;
  require_local_path(text);
  const Pieces pieces = split_at_plain_colons(text);
  std::vector<StageInValue> readings;
  for (auto last = pieces.begin(); last != pieces.end(); ++last) {
    StageInValue reading = divided_at(pieces, last + 1);
    if (::access(reading.source.c_str(), F_OK) == 0) readings.push_back(std::move(reading));
  }
  if (readings.size() > 1) {
    throw Error(
        ErrorKind::usage,
        fmt::format("'{}' can be read in two ways, because both {} and {} exist", escape(text),
                    escape(readings[0].source), escape(readings[1].source)),
        fmt::format("write {} for the first, or {} for the second",
                    shell_quote(with_other_place(readings[0]).text()), shell_quote(readings[1].text())));
  }
  StageInValue value = readings.empty() ? divided_at(pieces, pieces.begin() + 1) : readings.front();
  if (value.source.empty() || value.place == "") {
    throw Error(ErrorKind::usage, fmt::format("'{}' has an empty path", escape(text)),
                "write SOURCE, or SOURCE:PLACE");
  }
  if (is_object_url(value.place.value_or(""))) {
    throw Error(ErrorKind::usage,
                fmt::format("'{}' puts an input in S3, where a job's target starts empty", escape(text)),
                "name a local PLACE, and have the job read it there");
  }
  return value;
}

std::string StageInValue::text() const {
  const auto escaped = [](const std::string& path) { return boost::replace_all_copy(path, ":", "\\:"); };
  return escaped(source) + (place ? ':' + escaped(*place) : "");
}

}  // namespace canny
