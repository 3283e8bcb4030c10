#include "txn/publish/published_checksums.hpp"

#include <vector>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/checksum/read_checksums.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/conflict_copies.hpp"
#include "txn/publish/manifest_reader.hpp"

namespace canny {
namespace {

using Checksums = std::map<std::string, std::string>;

// The check may have turned a new file into an append, so the checksum that the manifest has for it is wrong.
Checksums unknown_checksums_of_patches(const Plan& plan) {
  Checksums checksums;
  for (EntryIndex index = 0; index < plan.entries.size(); ++index) {
    if (plan.entries[index].patch() != nullptr) checksums.try_emplace(plan.path_of(index));
  }
  return checksums;
}

void read_missing(OpenTarget& target, Manifest& manifest, const Plan& plan, Checksums& checksums) {
  CommitReport report = report_of_conflicts(plan);
  report.checksums = checksums;
  const ManifestContents contents = manifest.read(WithOutputs::yes);
  std::vector<std::string> paths;
  for (const auto& [path, record] : outputs_by_path(contents)) {
    const std::optional<Output> output = report.as_published(output_of(*record, path));
    if (output && output->needs_checksum() && output->sha256.empty()) paths.push_back(output->path);
  }
  std::vector<FileChecksum> found =
      read_checksums(target, target.root_ref(), paths, options_for_reading_back(target.options()));
  size_t failures = 0;
  for (size_t i = 0; i < paths.size(); ++i) {
    if (found[i].sha256.empty() && failures++ == 0) {
      log::warning("{} has no checksum: {}", escape(paths[i]),
                   found[i].error.empty() ? "the file is gone" : found[i].error);
    }
    checksums[paths[i]] = std::move(found[i].sha256);
  }
  if (failures > 1) log::warning("{} files in all have no checksum", failures);
}

}  // namespace

Checksums record_published_checksums(OpenTarget& target, Manifest& manifest, const Plan& plan) {
  Checksums checksums = unknown_checksums_of_patches(plan);
  try {
    read_missing(target, manifest, plan, checksums);
  } catch (const Error& error) {
    log::warning("some files have no checksum: {}", error.what());
  }
  if (checksums.empty()) return checksums;
  manifest.confirm_ownership();  // Two processes must never append to one manifest.
  std::string record;
  encode_checksums(checksums, record);
  manifest.append(record);
  try {
    retry_transient(target.options(), [&] { manifest.sync(); });
  } catch (const IoError& error) {
    // Only a recovery needs the record, so a full quota is no reason to undo the commit.
    log::debug("{}", error.what());
    manifest.discard_unsynced();
  }
  return checksums;
}

Checksums logged_published_checksums(Manifest& manifest, const Plan& plan) {
  std::optional<Checksums> logged;
  try {
    logged = manifest.read(WithOutputs::no).checksums;
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  return logged ? *logged : unknown_checksums_of_patches(plan);
}

}  // namespace canny
