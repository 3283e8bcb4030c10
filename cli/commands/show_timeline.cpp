#include "cli/commands/show_timeline.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "cli/lookup/named_jobs.hpp"
#include "cli/report/timeline.hpp"
#include "job/process/account.hpp"
#include "job/text/print.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

// The parser gives an option without a value the value "true".
std::optional<std::string> timeline_file(const Invocation& invocation) {
  const std::optional<std::string> value = invocation.value("timeline");
  return value && *value != "true" ? std::optional(expand_tilde(*value)) : std::nullopt;
}

void write_chart(const std::string& path, const std::string& svg) {
  Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, DEFFILEMODE));
  if (!file || !write_all(file.get(), svg) || ::close(file.release()) != 0)
    throw IoError(errno, "write", path);
}

TimelineReport timeline_report(const FoundTransaction& found) {
  const Receipt receipt = found.as_receipt();
  TimelineReport report{found.id, timeline_of(receipt), receipt.waited,
                        found.stored && found.stored->state == ManifestState::stalled};
  // A job that writes nothing adds no samples, but its time goes on.
  if (found.stored && found.stored->state == ManifestState::open &&
      found.stored->liveness == Liveness::alive) {
    const std::chrono::seconds age(Timestamp::now().seconds - receipt.began.seconds);
    report.timeline.add(report.timeline.at(age));
  }
  if (report.timeline.samples().empty()) {
    throw Error(ErrorKind::usage, fmt::format("{} has no timeline", found.id),
                "canny takes the first sample a second after the first output, and release 0.1.0 took none");
  }
  return report;
}

}  // namespace

CommandOption timeline_option() {
  return {.name = "timeline",
          .value = "FILE.svg",
          .help = "Chart the bytes written, the bytes shipped and the scratch in use, as text or in a file",
          .is_value_optional = true};
}

void check_timeline_option(const Invocation& invocation) {
  if (!invocation.has("timeline")) return;
  const std::optional<std::string> file = timeline_file(invocation);
  if (file && !file->ends_with(".svg"))
    throw Error(ErrorKind::usage, fmt::format("--timeline: '{}' does not end in .svg", escape(*file)));
  if (invocation.operands.back().ends_with(".svg")) {
    throw Error(ErrorKind::usage, "--timeline needs '=' before the name of its file",
                "use --timeline=" + shell_quote(invocation.operands.back()));
  }
  if (!file) return;
  const NamedJobs named = find_named_jobs(invocation, invocation.operands, SingleTask::is_its_transaction);
  if (named.transactions.size() > 1 || !named.arrays.empty())
    throw Error(ErrorKind::usage, "--timeline writes a file for only one transaction");
}

int show_timeline(const Invocation& invocation, const FoundTransaction& found) {
  const TimelineReport report = timeline_report(found);
  const std::optional<std::string> file = timeline_file(invocation);
  if (file) write_chart(*file, svg_chart(report));
  if (invocation.format() == OutputFormat::json) {
    print_line(to_json(report).dump());
    return 0;
  }
  if (!file)
    print_text(fmt::format("Transaction {}\n{}", found.id,
                           text_chart(report, terminal_width(STDOUT_FILENO).value_or(80))));
  print_line(report.verdict());
  return 0;
}

}  // namespace canny
