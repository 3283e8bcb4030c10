// The output log is a file beside the manifest. It takes the manifest's output and progress records once most
// of those are outdated, as they are in a job that keeps making and deleting temporary files.
//
// The manifest itself cannot be rewritten without those records: a rename onto its name would succeed even
// after another process had taken the transaction over. Nothing depends on the name of the output log, so it
// can be replaced at any time. It has the format of a manifest. Only reports and exports read it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "txn/format/records.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// On return, the bytes are durable. After a crash the file is either the old log or the new one.
void replace_output_log(const Directory& directory, const std::string& name, std::string_view bytes);
// On return, the bytes are durable. After a failure, the log must be replaced.
void append_to_output_log(const Directory& directory, const std::string& name, uint64_t offset,
                          std::string_view bytes);
// If the manifest's contents name an output log, this adds that log's records. A missing log has none.
void add_output_log(const Directory& directory, WithOutputs with_outputs, ManifestContents& contents);

}  // namespace canny
