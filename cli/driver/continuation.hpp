// Implements --continue, with which a job first publishes the output that its own interruption has left.
#pragma once

#include <optional>
#include <vector>

#include "cli/lookup/lookup.hpp"
#include "cli/receipts/receipt_store.hpp"
#include "txn/api/transaction_options.hpp"

namespace canny {

// The receipt of a job with --continue has this note.
constexpr const char* continues_note = "continues";

// Returns true if `earlier` is an earlier run of `job`. In Slurm, it then has the same job id, or the same
// name and array index. Outside Slurm, it has the same command.
bool is_same_job(const JobDescription& earlier, const JobDescription& job);

// Returns true if the job was interrupted, or had succeeded and could not finish its commit. Its output is
// then meant to be published, unlike that of a failed job, or of one with --hold.
bool is_meant_to_continue(const FoundTransaction& found);

// Commits the job's earlier output, if the targets have any, and returns its receipt. Throws if several
// transactions could be meant, or if the commit fails. The job must then not start.
std::optional<Receipt> publish_earlier_output(const std::vector<TransactionOptions>& targets,
                                              const ReceiptStore& store);

}  // namespace canny
