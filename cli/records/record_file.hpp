// The bytes of one record: gzip of a line of JSON, then a line for each output. See doc/json.md.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/report/receipt.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// Gives each output to its argument, so that a million need not be in memory together.
using OutputSource = std::function<void(const OutputVisitor&)>;

std::string encode_record(const Receipt& receipt, const OutputSource& outputs);

// Nothing if the file is damaged, or of a later version.
std::optional<Receipt> read_receipt(Descriptor file);
// As many as are whole, by path.
std::vector<Output> read_outputs(Descriptor file);

}  // namespace canny
