// The JSON that --json prints and the records keep. doc/json.md describes it. Members are only ever added.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/report/json.hpp"
#include "cli/report/receipt.hpp"

namespace canny {

Json to_json(const JobDescription& job);
Json to_json(const Statistics& statistics);
Json to_json(const Mishap& mishap);
Json to_json(const Output& output);
Json to_json(Duration duration);  // seconds
Json to_json(Timestamp time);     // seconds since 1970
Json text_or_null(const std::string& text);
Json names_to_json(const std::vector<std::string>& names);
Json names_to_json(const std::map<std::string, std::string>& names);
std::map<std::string, std::string> names_from(const Json& json);

// A whole document, without the private notes.
Json to_json(const Receipt& receipt);
// Its inverse. Nothing if the document is no receipt, or is of a later version.
std::optional<Receipt> receipt_from(const Json& json);

std::string name_of(TransactionStatus standing);
std::string name_of(OutputKind kind);
std::string name_of_type(uint32_t type);

}  // namespace canny
