// Parses the records of a pax header, as POSIX defines them in its description of the pax program.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "txn/base/basics.hpp"

namespace canny {

enum class PaxScope {
  member,  // The header describes the next member. If it repeats a keyword, the last record counts.
  global,  // The header describes all later members. If it repeats a keyword, GNU tar uses the first record.
};

// The records of one header. Every function throws BadArchive if it finds a malformed record or value.
class PaxRecords {
 public:
  PaxRecords() = default;
  PaxRecords(std::string_view body, PaxScope scope);

  // Each of these returns nullopt if the keyword is missing or its value is empty.
  [[nodiscard]] std::optional<std::string_view> text(std::string_view keyword) const;
  [[nodiscard]] std::optional<uint32_t> id(std::string_view keyword) const;
  [[nodiscard]] std::optional<Timestamp> time(std::string_view keyword) const;

 private:
  std::map<std::string, std::string, std::less<>> values_;
};

}  // namespace canny
