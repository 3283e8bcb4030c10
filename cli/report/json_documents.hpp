// Converts canny's types to and from the JSON that --json prints and that receipt files contain. doc/json.md
// describes the format. Scripts rely on it, so add members, but never remove or change one.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/report/json.hpp"
#include "cli/report/receipt.hpp"
#include "job/api/error_report.hpp"

namespace canny {

Json to_json(const JobDescription& job);
Json to_json(const Statistics& statistics);
Json to_json(const ErrorReport& error_report);
Json to_json(const Output& output);
Json to_json(Duration duration);  // The unit is seconds.
Json to_json(Timestamp time);     // The unit is seconds since 1970.
Timestamp time_from(const Json& seconds);
Json text_or_null(const std::string& text);
// These escape and unescape each string, so any bytes survive.
Json names_to_json(const std::vector<std::string>& names);
Json names_to_json(const std::map<std::string, std::string>& names);
std::map<std::string, std::string> names_from(const Json& json);

// Returns a complete document. It does not contain the private notes.
Json to_json(const Receipt& receipt);
Json targets_to_json(const Receipt& receipt);
// Reverses to_json(). Returns nothing if the document is not a receipt, or has a later version.
std::optional<Receipt> receipt_from(const Json& json);

std::string name_of(TransactionStatus outcome);
std::string name_of(OutputKind kind);
std::string name_of_type(uint32_t type);

}  // namespace canny
