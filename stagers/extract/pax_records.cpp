#include "stagers/extract/pax_records.hpp"

#include <fmt/core.h>

#include <charconv>

#include "stagers/extract/archive_input.hpp"

namespace canny {
namespace {

// Parses the decimal number at the start of the text, and removes it from the text.
template <class Number>
std::optional<Number> take_decimal(std::string_view& text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(static_cast<size_t>(end - text.data()));
  return number;
}

[[noreturn]] void refuse_pax_value(std::string_view keyword) {
  throw BadArchive(fmt::format("a pax header has an invalid {}", keyword));
}

}  // namespace

// Each record is "LENGTH KEYWORD=VALUE\n", and LENGTH counts the whole record. Zeros may follow the last one.
PaxRecords::PaxRecords(std::string_view body, PaxScope scope) {
  while (!body.empty() && body.front() != '\0') {
    std::string_view rest = body;
    const size_t length = take_decimal<size_t>(rest).value_or(0);
    const size_t start = body.size() - rest.size() + 1;
    const size_t equals = body.find('=');
    if (!rest.starts_with(' ') || length > body.size() || equals >= length || body[length - 1] != '\n') {
      throw BadArchive("a pax header is damaged");
    }
    const auto [entry, is_new] = values_.try_emplace(std::string(body.substr(start, equals - start)));
    if (is_new || scope == PaxScope::member) entry->second = body.substr(equals + 1, length - equals - 2);
    body.remove_prefix(length);
  }
}

std::optional<std::string_view> PaxRecords::text(std::string_view keyword) const {
  const auto found = values_.find(keyword);
  if (found == values_.end() || found->second.empty()) return std::nullopt;
  return found->second;
}

std::optional<uint32_t> PaxRecords::id(std::string_view keyword) const {
  auto rest = text(keyword);
  if (!rest) return std::nullopt;
  const auto number = take_decimal<uint32_t>(*rest);
  if (!number || !rest->empty()) refuse_pax_value(keyword);
  return number;
}

// As in GNU tar, the time is rounded down to a nanosecond, and any text after the number is ignored.
std::optional<Timestamp> PaxRecords::time(std::string_view keyword) const {
  constexpr size_t nanosecond_digits = 9;
  constexpr uint32_t one_second = 1'000'000'000;
  auto rest = text(keyword);
  if (!rest) return std::nullopt;
  const bool is_negative = rest->starts_with('-');
  const auto seconds = take_decimal<int64_t>(*rest);
  if (!seconds || *seconds == INT64_MIN) refuse_pax_value(keyword);

  std::string_view fraction = rest->starts_with('.') ? rest->substr(1) : std::string_view();
  fraction = fraction.substr(0, fraction.find_first_not_of("0123456789"));
  uint32_t nanoseconds = 0;
  for (size_t i = 0; i < nanosecond_digits; ++i) {
    nanoseconds = nanoseconds * 10 + (i < fraction.size() ? static_cast<uint32_t>(fraction[i] - '0') : 0);
  }
  if (!is_negative) return Timestamp{*seconds, nanoseconds};
  // The sign applies to the fraction too, but the nanoseconds of a Timestamp always count forwards.
  if (fraction.find_first_not_of('0', nanosecond_digits) != std::string_view::npos) ++nanoseconds;
  return nanoseconds == 0 ? Timestamp{*seconds, 0} : Timestamp{*seconds - 1, one_second - nanoseconds};
}

}  // namespace canny
