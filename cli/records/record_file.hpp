// The bytes of one record: gzip of a line of JSON, then a line for each output. See doc/json.md.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/report/receipt.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

std::string encode_record(const Receipt& receipt, const std::vector<Output>& outputs);

// Nothing if the file is damaged, or of a later version.
std::optional<Receipt> read_receipt(Descriptor file);
// As many as are whole.
std::vector<Output> read_outputs(Descriptor file);

}  // namespace canny
