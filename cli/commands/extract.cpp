#include "stagers/extract/extract.hpp"

#include <cstdint>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/commands/tools.hpp"
#include "cli/driver/driver.hpp"
#include "cli/settings/settings.hpp"
#include "cli/settings/values.hpp"
#include "job/process/cancellation.hpp"
#include "job/process/initial_state.hpp"
#include "stagers/common/dry_run_sink.hpp"
#include "stagers/common/paths.hpp"

namespace canny {
namespace {

// Reads a pair of flags such as --same-owner and --no-same-owner. Returns nothing if neither was given.
std::optional<bool> flag_pair_value(const Invocation& invocation, const std::string& flag) {
  const bool yes = invocation.has(flag);
  const bool no = invocation.has("no-" + flag);
  if (yes && no) throw Error(ErrorKind::usage, "--" + flag + " contradicts --no-" + flag);
  return yes || no ? std::optional(yes) : std::nullopt;
}

ExtractOptions extract_options(const Invocation& invocation) {
  ExtractOptions options{.archives = invocation.operands,
                         .members = invocation.values("member"),
                         .excluded = invocation.values("exclude"),
                         .encoding = invocation.value("encoding"),
                         .umask = original_umask(),
                         .same_permissions = flag_pair_value(invocation, "same-permissions"),
                         .same_owner = flag_pair_value(invocation, "same-owner"),
                         .scratch = scratch_directory(invocation.settings)};
  const auto count = [](std::string_view text) { return parse_count(text, 0, INT64_MAX); };
  auto& limits = options.limits;
  options.strip_components = parsed_value(invocation, "strip-components", count).value_or(0);
  limits.entries = parsed_value(invocation, "max-entries", count).value_or(limits.entries);
  limits.depth = parsed_value(invocation, "max-depth", count).value_or(limits.depth);
  limits.bytes = parsed_value(invocation, "max-size", parse_size).value_or(limits.bytes);
  return options;
}

int run_extract(const Invocation& invocation) {
  const std::string directory = invocation.value("directory").value_or(".");
  if (directory.empty()) throw Error(ErrorKind::usage, "the destination is an empty string");
  ExtractStager extraction(extract_options(invocation), cancel_on_signals());
  const Destination destination = Destination::find(directory);
  TransactionOptions options = tool_options(invocation, destination.target);

  if (invocation.has("dry-run")) {
    DryRunSink dry_run = dry_run_sink(options.target);
    extraction.add_changes(dry_run, destination.below);
    return report_dry_run(invocation, destination.target, dry_run.outputs());
  }
  return run_tool_transaction(invocation, {std::move(options)}, [&](CliDriver& driver) {
    driver.receipt().destination = destination.path();
    driver.show_progress([&] { return extraction.fraction(); });
    WorkspaceSink sink = workspace_sink(driver);
    extraction.add_changes(sink, destination.below);
  });
}

}  // namespace

Command extract_command() {
  return with_tool_options({
      .name = "extract",
      .summary = "Unpack zip, tar, 7z or cpio archives, all or nothing",
      .examples = {{"canny extract dataset.zip -C /proj/data",
                    "Unpack into /proj/data, which may be missing."},
                   {"zstdcat src.tar.zst | canny extract - --strip-components 1", "Unpack from a pipe."},
                   {"canny extract runs.tar.gz --member runs/7 --exclude '*.log'", "Unpack a part."},
                   {"canny extract dataset.zip -C s3://lab/data",
                    "Unpack into objects below a prefix in S3."}},
      .description =
          "The result is that of GNU tar or unzip, and appears only once all of it is on the disk. "
          "No entry lands outside the destination. A cut-off, damaged, encrypted or unsupported "
          "archive changes nothing and gives exit status 65.\n"
          "An ARCHIVE of - is standard input.",
      .operands = {"ARCHIVE...", 1, OperandSpec::any},
      .options = {{"directory", "DIR", "Unpack here, not in the working directory", "C"},
                  {"member", "GLOB", "Unpack only this member and what lies below it; may be repeated"},
                  {"exclude", "GLOB", "Leave out the members that match; may be repeated"},
                  {"strip-components", "N", "Drop the first N names of each path"},
                  {"encoding", "NAME", "Convert names from this encoding, such as CP932, to UTF-8"},
                  {"same-permissions", "", "Ignore the umask, as root does for tar", "p"},
                  {"no-same-permissions", "", "Apply the umask to every member"},
                  {"same-owner", "", "Give a tar's members their stored owners, as root does"},
                  {"no-same-owner", "", "Ignore the stored owners"},
                  {"max-entries", "N", "Refuse more entries than this (default 20000000)"},
                  {"max-depth", "N", "Refuse a path of more names than this (default 10000)"},
                  {"max-size", "SIZE", "Refuse more expanded data than this (default 64T)"}},
      .run = run_extract,
  });
}

}  // namespace canny
