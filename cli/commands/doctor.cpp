#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/doctor/probes.hpp"
#include "cli/driver/transaction_options.hpp"
#include "cli/help/help.hpp"
#include "cli/report/json.hpp"
#include "cli/report/json_documents.hpp"
#include "cli/report/output_format.hpp"
#include "cli/settings/settings.hpp"
#include "cli/settings/sources.hpp"
#include "cli/settings/target.hpp"
#include "job/text/print.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

const char* name_of(ProbeStatus status) {
  return std::array{"ok", "gap", "fail"}.at(static_cast<size_t>(status));
}

ProbeResult failed_probe(const std::string& check, const Error& error) {
  return {check, ProbeStatus::fail, error.what(), "no transaction can begin", error.hint()};
}

// The files are known to be valid here, because an error in one of them stops canny earlier.
ProbeResult settings_in_force() {
  std::vector<std::string> files;
  for (const Path& path : {site_file(), user_file().value_or("")}) {
    if (::access(path.c_str(), F_OK) == 0) files.push_back(escape(path.string()));
  }
  return {"settings", ProbeStatus::ok,
          files.empty() ? "no canny.toml" : fmt::format("read {}", fmt::join(files, " and "))};
}

ProbeResults run_probes(const Settings& settings, const TargetOptions& target) {
  ProbeResults all{settings_in_force(), probe_plugin()};
  const auto add = [&](const ProbeResults& more) { all.insert(all.end(), more.begin(), more.end()); };
  Path scratch;
  try {
    scratch = usable_scratch(settings, {target.path}, MissingScratch::use_parent);
    add(probe_node(scratch));
    add(probe_scratch(scratch));
  } catch (const Error& error) {
    all.push_back(failed_probe("scratch", error));
  }
  try {
    check_allowed(settings.limits, target.path);
    add(target.is_object_store() ? probe_object_store(target, scratch) : probe_target(target));
  } catch (const Error& error) {
    all.push_back(failed_probe("target", error));
  }
  return all;
}

void print_result(const ProbeResult& result) {
  const std::string margin(25, ' ');
  print_text(wrap(fmt::format("{:6}{:19}", name_of(result.status), result.check), margin, result.found));
  if (!result.cost.empty()) print_text(wrap(margin + "cost: ", margin + "      ", result.cost));
  if (!result.remedy.empty()) print_text(wrap(margin + "fix:  ", margin + "      ", result.remedy));
}

Json results_to_json(const ProbeResults& results) {
  Json list = Json::array();
  for (const ProbeResult& result : results) {
    list.push(Json::object({{"check", result.check},
                            {"status", name_of(result.status)},
                            {"found", result.found},
                            {"cost", text_or_null(result.cost)},
                            {"fix", text_or_null(result.remedy)}}));
  }
  return list;
}

int doctor(const Invocation& invocation) {
  const TargetOptions target = make_target(invocation.settings, directory_operand(invocation).value_or("."));
  const ProbeResults results = run_probes(invocation.settings, target);
  const ProbeStatus worst = std::ranges::max(results, {}, &ProbeResult::status).status;
  if (invocation.format() == OutputFormat::json) {
    print_line(Json::document({{"status", name_of(worst)}, {"checks", results_to_json(results)}}).dump());
  } else {
    for (const ProbeResult& result : results) {
      if (result.status != ProbeStatus::ok || !invocation.settings.quiet) print_result(result);
    }
  }
  return worst == ProbeStatus::fail ? static_cast<int>(ErrorKind::io) : 0;
}

}  // namespace

Command doctor_command() {
  return {
      .name = "doctor",
      .summary = "Try out this node, scratch and a target, and say what to do about gaps",
      .examples = {{"canny doctor /proj/run7", "Check this node, with /proj/run7 as the target."},
                   {"srun canny doctor /proj/run7", "The same on a compute node."},
                   {"canny doctor s3://lab/run7",
                    "Check the keys, the bucket and the server, with an empty transaction."}},
      .description =
          "Mounts FUSE, enters a namespace, asks sbatch for the plugin, punches a hole in scratch, and "
          "writes a few files in DIR, by default the working directory. It leaves nothing behind.\n"
          "With a 'gap', canny works at the cost named. After a 'fail', the exit status is 74. Run it as "
          "the user who will run the jobs, since root may do more.",
      .operands = {"[DIR]", 0, 1},
      .options = {directory_option(), json_option()},
      .settings = {"scratch"},
      .run = doctor,
  };
}

}  // namespace canny
