// The output log is a file beside the manifest. It takes the manifest's output and progress records once most
// of those are outdated, as they are in a job that keeps making and deleting temporary files.
//
// The manifest itself cannot be rewritten without those records: a rename onto its name would succeed even
// after another process had taken the transaction over. Nothing depends on the name of the output log, so it
// can be replaced at any time. It has the format of a manifest. Recovery does not depend on it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "txn/format/records.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// A log that is being replaced is first written under its name with this suffix.
constexpr std::string_view unfinished_output_log_suffix = ".new";

// On return, the bytes are durable. After a crash the file is either the old log or the new one.
void replace_output_log(const Directory& directory, const std::string& name, std::string_view bytes);
// On return, the bytes are durable. After a failure, the log must be replaced.
void append_to_output_log(const Directory& directory, const std::string& name, uint64_t offset,
                          std::string_view bytes);
// If the manifest's contents name an output log, this adds that log's records. A missing log has none.
// Without the outputs, the log gives only the progress, so then an unreadable log has none either.
void add_output_log(const Directory& directory, WithOutputs with_outputs, ManifestContents& contents);

// The name log is another such file, which txn/ship/name_log.hpp describes.
void replace_name_log(const Directory& directory, std::string_view bytes);
// Adds the name log's records to the contents. A missing or unreadable log has none.
void add_name_log(const Directory& directory, ManifestContents& contents);

}  // namespace canny
