// Collects the outputs of a job's checkpoints in a file of the index, until they go into the job's receipt.
// So a checkpoint costs only as much as its own outputs, and the job keeps none of them in memory.
#pragma once

#include <string>
#include <string_view>

#include "cli/receipts/receipt_file.hpp"
#include "cli/receipts/state_directory.hpp"

namespace canny {

std::string checkpoint_log_name(std::string_view id);

// The file is rewritten without its outdated lines each time that it has doubled. `compacted_size` is its
// size after the last such rewrite, and starts as 0. It is also rewritten if an output with an `old_path` has
// moved, because the paths of earlier lines may change.
void append_to_checkpoint_log(const StateDirectory& index, std::string_view id, const OutputSource& outputs,
                              uint64_t& compacted_size);

// Visits each path once, with the sum of what the checkpoints and then the `later` outputs have done to it.
void visit_with_checkpoint_log(const StateDirectory& index, std::string_view id, const OutputSource& later,
                               const OutputVisitor& visit);

}  // namespace canny
