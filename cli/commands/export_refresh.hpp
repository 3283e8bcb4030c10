// Lets a second export of a job to the same directory bring the first copy up to date.
//
// The receipts of the earlier exports say which entries canny wrote. Any other or changed entry may be the
// only copy of something, so an export never replaces or removes it.
#pragma once

#include <string>
#include <vector>

#include "cli/lookup/lookup.hpp"
#include "txn/export/export.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

// These labels of an export's own transaction say which job it copied, and which of that job's intervals.
constexpr const char* exported_job_label = "exported_job";
constexpr const char* exported_id_label = "exported_id";

// Returns the value for exported_job_label. It stays the same when a checkpoint changes the job's id.
std::string exported_job(const FoundTransaction& found);
// Returns the value for exported_id_label. A refresh removes only the copies from the same interval, because
// a checkpoint has published those from earlier ones.
std::string exported_interval(const FoundTransaction& found);

// Removes the entries of earlier exports that the job has since removed, renamed or finished, and returns the
// destination for the new export. `workspace` belongs to a transaction whose target is `directory`. If
// `selection` is not empty, only the copies of those absolute paths and of what is below them may be removed.
ExportDestination prepare_refresh(const FoundTransaction& found, const Path& directory,
                                  const std::vector<Path>& selection, Workspace& workspace);

// Notes in the export's own receipt what a later refresh needs.
void remember_export(const ExportReport& report, Receipt& receipt);

}  // namespace canny
