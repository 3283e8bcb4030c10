#include "cli/settings/values.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <utility>

#include "cli/settings/spelling.hpp"
#include "job/text/parse.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

constexpr std::string_view digits = "0123456789";
constexpr double minute = 60;
constexpr double hour = 60 * minute;
constexpr double day = 24 * hour;

Error bad_value(std::string_view text, std::string_view what, const std::string& hint = {}) {
  return {ErrorKind::usage, fmt::format("'{}' is not {}", escape(text), what), hint};
}

std::string_view take_all(std::string_view& text, std::string_view alphabet) {
  const std::string_view taken = text.substr(0, text.find_first_not_of(alphabet));
  text.remove_prefix(taken.size());
  return taken;
}

template <class Number>
std::optional<Number> to_number(std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

struct Quantity {
  std::optional<double> number;
  std::string_view unit;
};

// Removes a number and its unit, such as "1.5 gib", from the front of the text.
Quantity take_quantity(std::string_view& text) {
  const std::optional<double> number = to_number<double>(take_all(text, "0123456789."));
  take_all(text, " ");
  const std::string_view unit = take_all(text, "abcdefghijklmnopqrstuvwxyz");
  take_all(text, " ");
  return {number, unit};
}

std::optional<double> bytes_in(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const size_t position = std::string_view("kmgtpe").find(unit.front());
  if (position == std::string_view::npos) return std::nullopt;
  unit.remove_prefix(1);
  if (unit.empty() || unit == "i" || unit == "ib") return std::pow(1024, position + 1);
  return unit == "b" ? std::optional(std::pow(1000, position + 1)) : std::nullopt;
}

std::optional<double> seconds_in(std::string_view unit) {
  for (const auto& [names, seconds] : {std::pair{"s sec secs second seconds", 1.0},
                                       {"m min mins minute minutes", minute},
                                       {"h hr hrs hour hours", hour},
                                       {"d day days", day},
                                       {"w week weeks", 7 * day}}) {
    if (std::ranges::count(split(names, ' '), unit) > 0) return seconds;
  }
  return std::nullopt;
}

std::optional<double> duration_with_units(std::string_view text) {
  if (text == "0") return 0;
  double total = 0;
  while (!text.empty()) {
    const auto [number, unit] = take_quantity(text);
    const std::optional<double> scale = seconds_in(unit);
    if (!number || !scale) return std::nullopt;
    total += *number * *scale;
  }
  return total;
}

// To systemd and rclone, 1M is a month. A command that deletes must not take it for a minute.
void refuse_capital_m(std::string_view text) {
  const auto is_letter = [&](size_t at) {
    return at < text.size() && std::isalpha(static_cast<unsigned char>(text[at])) != 0;
  };
  for (size_t at = 1; at < text.size(); ++at) {
    if (text[at] != 'M' || is_letter(at - 1) || is_letter(at + 1)) continue;
    throw Error(ErrorKind::usage, fmt::format("the M in '{}' could mean months or minutes", escape(text)),
                "write minutes as 5min or 5m, and a month as 30d");
  }
}

// Parses Slurm's forms M:S, H:M:S, D-H, D-H:M and D-H:M:S. A bare number is not accepted, because it means
// minutes to Slurm, but many users would mean days.
std::optional<double> duration_in_slurm_format(std::string_view text) {
  std::string separators(text);
  std::erase_if(separators, [](char letter) { return digits.find(letter) != std::string_view::npos; });
  std::vector<double> scales{day, hour, minute, 1};
  if (separators == ":" || separators == "::") {
    scales.erase(scales.begin(), scales.end() - std::ssize(separators) - 1);
  } else if (!std::string_view("-::").starts_with(separators)) {
    return std::nullopt;
  }
  double total = 0;
  for (size_t field = 0; field <= separators.size(); ++field) {
    if (field > 0) text.remove_prefix(1);
    const std::optional<double> number = to_number<double>(take_all(text, digits));
    if (!number) return std::nullopt;
    total += *number * scales[field];
  }
  return total;
}

}  // namespace

uint64_t parse_size(std::string_view text) {
  const std::string spelling = normalize_spelling(text);
  std::string_view rest = spelling;
  const auto [number, unit] = take_quantity(rest);
  const std::optional<double> scale = bytes_in(unit);
  if (!number || !scale || !rest.empty()) {
    throw bad_value(text, "a size", "write it as 500M, 10G, '10 GiB' or 1.5T, with no commas");
  }
  const double bytes = std::round(*number * *scale);
  if (bytes >= static_cast<double>(std::numeric_limits<int64_t>::max())) {
    throw bad_value(text, "a size below 8 EiB");
  }
  return static_cast<uint64_t>(bytes);
}

std::chrono::seconds parse_duration(std::string_view text) {
  const std::string spelling = normalize_spelling(text);
  const bool as_in_slurm = spelling.find_first_of("-:") != std::string::npos;
  const std::optional<double> seconds =
      as_in_slurm ? duration_in_slurm_format(spelling) : duration_with_units(spelling);
  if (spelling.empty() || !seconds || *seconds > 1000 * 365 * day) {
    throw bad_value(text, "a length of time",
                    "write it with a unit, as 90min, 12h or 7d, or as Slurm's 2-12:00:00");
  }
  refuse_capital_m(text);
  return std::chrono::seconds(std::llround(*seconds));
}

uint64_t parse_count(std::string_view text, uint64_t minimum, uint64_t maximum) {
  const std::optional<uint64_t> number = to_number<uint64_t>(normalize_spelling(text));
  if (number && *number >= minimum && *number <= maximum) return *number;
  throw bad_value(text, fmt::format("a whole number from {} to {}", minimum, maximum));
}

bool parse_switch(std::string_view text) {
  const std::string word = normalize_spelling(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  throw bad_value(text, "true or false");
}

size_t parse_choice(std::string_view text, const std::vector<std::string>& choices) {
  const auto found = std::ranges::find(choices, normalize_spelling(text));
  if (found != choices.end()) return static_cast<size_t>(found - choices.begin());
  const std::optional<std::string> guess = closest_match(text, choices);
  throw bad_value(text, fmt::format("one of {}", fmt::join(choices, ", ")),
                  guess ? fmt::format("did you mean '{}'?", *guess) : "");
}

}  // namespace canny
