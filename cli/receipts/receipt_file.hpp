// Encodes and decodes one receipt file. The file is compressed with gzip. Its first line is the receipt as
// JSON, and each further line describes one output. doc/manifest.md has the details.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/report/receipt.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// Calls its argument once for each output, so that a million outputs need not be in memory together. It may
// be called more than once.
using OutputSource = std::function<void(const OutputVisitor&)>;

std::string encode_receipt(const Receipt& receipt, const OutputSource& outputs);

// Returns the lines for these outputs, without a first line. The results of several calls may be appended to
// one another.
std::string encode_outputs(const OutputSource& outputs);
// Calls `visit` for each line of such a file, in the file's order.
void visit_encoded_outputs(Descriptor file, const OutputVisitor& visit);

// Returns nothing if the file is damaged or has a later version.
std::optional<Receipt> read_receipt(Descriptor file);
// Returns the outputs sorted by path. Damaged lines are skipped.
std::vector<Output> read_outputs(Descriptor file);

}  // namespace canny
