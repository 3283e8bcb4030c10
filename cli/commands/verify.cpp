#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/lookup/recorded_checksums.hpp"
#include "cli/report/json_documents.hpp"
#include "cli/settings/target.hpp"
#include "job/text/format.hpp"
#include "job/text/print.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/checksum/read_checksums.hpp"
#include "txn/exec/retry.hpp"

namespace canny {
namespace {

constexpr std::string_view unchecked = "unchecked";

// Describes a file that is not known to be intact.
struct Finding {
  std::string path;
  std::string_view result;
  std::string reason;  // This printable text may be empty.
  uint64_t files = 1;  // Missing objects whose names are not known share one finding.
};

std::optional<Finding> compare(const Output& file, const FileChecksum& now) {
  switch (now.result) {
    case FileChecksum::Result::missing: return Finding{file.path, "missing"};
    case FileChecksum::Result::not_a_file:
      return Finding{file.path, "changed", "it is no regular file any more"};
    case FileChecksum::Result::failed: return Finding{file.path, unchecked, now.error};
    case FileChecksum::Result::read: break;
  }
  if (file.sha256.empty()) return Finding{file.path, unchecked, "no checksum was recorded"};
  return now.sha256 == file.sha256 ? std::nullopt : std::optional(Finding{file.path, "changed"});
}

std::vector<FileChecksum> read_in(const TargetOptions& options, const std::vector<std::string>& paths) {
  std::optional<OpenTarget> target;
  try {
    retry_transient(options, [&] { target.emplace(options); });
  } catch (const IoError& error) {
    const auto result = error.code() == ENOENT ? FileChecksum::Result::missing : FileChecksum::Result::failed;
    return std::vector(paths.size(), FileChecksum{.result = result, .error = error.what()});
  }
  if (ObjectStore* store = target->object_store()) return store->read_checksums(paths);
  return read_checksums(*target, target->root_ref(), paths, {});
}

// A path in the first target is relative to it, and any other is absolute.
std::vector<Finding> verify_files(const Invocation& invocation, const std::vector<Path>& targets,
                                  const std::vector<Output>& files) {
  std::vector<Finding> findings;
  for (const Path& target : targets) {
    const bool is_first = &target == targets.data();
    const std::string prefix = is_first ? "" : target.native() + '/';
    std::vector<const Output*> wanted;
    std::vector<std::string> paths;
    for (const Output& file : files) {
      if (is_first ? file.path.starts_with('/') : !file.path.starts_with(prefix)) continue;
      wanted.push_back(&file);
      paths.push_back(file.path.substr(prefix.size()));
    }
    if (paths.empty()) continue;
    const Path place = is_first ? invocation.value("in").value_or(target.native()) : target;
    const std::vector<FileChecksum> now = read_in(make_target(invocation.settings, place), paths);
    for (size_t i = 0; i < paths.size(); ++i) {
      if (std::optional<Finding> finding = compare(*wanted[i], now[i]))
        findings.push_back(std::move(*finding));
    }
  }
  return findings;
}

void print_findings(const std::string& id, size_t files, const std::vector<Finding>& findings) {
  uint64_t failed = 0;
  for (const auto& [path, result, reason, count] : findings) {
    print_line(fmt::format("{:9}  {}{}", result, escape(path), reason.empty() ? "" : "  (" + reason + ")"));
    failed += count;
  }
  if (findings.empty()) {
    log::notice("verified {} of {}", format_counted(files, "file", "files"), id);
  } else {
    print_message(fmt::format("{} of {} of {} failed the check", format_count(failed),
                              format_counted(files, "file", "files"), id));
  }
}

int verify(const Invocation& invocation) {
  const RecordedFiles recorded = find_recorded_files(invocation, invocation.operands.front());
  std::vector<Finding> findings = verify_files(invocation, recorded.targets, recorded.files);
  if (recorded.unnamed > 0) {
    findings.push_back({".", "missing",
                        format_counted(recorded.unnamed, "file", "files") +
                            " deleted, replaced or left out after a conflict; only the receipt has the names",
                        recorded.unnamed});
  }
  const uint64_t files = recorded.files.size() + recorded.unnamed;
  const bool is_damaged =
      std::ranges::any_of(findings, [](const Finding& each) { return each.result != unchecked; });
  const int status =
      findings.empty() ? 0 : static_cast<int>(is_damaged ? ErrorKind::bad_data : ErrorKind::io);
  if (invocation.format() == OutputFormat::text) {
    print_findings(recorded.id, files, findings);
    return status;
  }
  Json list = Json::array();
  for (const auto& [path, result, reason, count] : findings)
    list.push(Json::object(
        {{"path", escape(path)}, {"result", std::string(result)}, {"reason", text_or_null(reason)}}));
  print_line(
      Json::document({{"id", recorded.id}, {"exit_status", status}, {"files", files}, {"problems", list}})
          .dump());
  return status;
}

}  // namespace

Command verify_command() {
  return {
      .name = "verify",
      .summary = "Compare committed files with the checksums that were recorded",
      .examples = {{"canny verify f3c2a7", "Check the files of a transaction that had --checksums."},
                   {"canny verify 81234 --in /archive/run7", "Check a copy of what Slurm job 81234 wrote."},
                   {"canny verify f3c2a7 -t s3://lab/run7",
                    "Check objects against their metadata, with no receipt."}},
      .description =
          "Reads the files in parallel, past this node's cache, and names each one that is changed or "
          "missing. "
          "The exit status is then 65. It is 74 if the only problem is that some files could not be checked.",
      .operands = {"ID", 1, 1},
      .options = {{"in", "DIR", "Read the files in DIR instead of the first target"},
                  lookup_option(),
                  json_option()},
      .settings = {"workers"},
      .run = verify,
  };
}

}  // namespace canny
