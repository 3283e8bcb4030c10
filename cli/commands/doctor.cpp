#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "cli/commands/commands.hpp"
#include "cli/commands/options.hpp"
#include "cli/doctor/probes.hpp"
#include "cli/driver/driver.hpp"
#include "cli/driver/target.hpp"
#include "cli/help/help.hpp"
#include "cli/report/documents.hpp"
#include "cli/settings/sources.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

const char* name_of(Health health) { return std::array{"ok", "gap", "fail"}.at(static_cast<size_t>(health)); }

Finding refusal(const std::string& check, const Error& error) {
  return {check, Health::fail, error.what(), "no transaction can begin", error.hint()};
}

// A fault in one of the files has stopped canny before this.
Finding settings_in_force() {
  std::vector<std::string> files;
  for (const Path& path : {site_file(), user_file().value_or("")}) {
    if (::access(path.c_str(), F_OK) == 0) files.push_back(escape(path.string()));
  }
  return {"settings", Health::ok,
          files.empty() ? "no canny.toml" : fmt::format("read {}", fmt::join(files, " and "))};
}

Findings examine(const Settings& settings, const TargetOptions& target) {
  Findings all{settings_in_force(), probe_plugin()};
  const auto add = [&](const Findings& more) { all.insert(all.end(), more.begin(), more.end()); };
  try {
    const Path scratch = usable_scratch(settings, target.path);
    add(probe_node(scratch));
    add(probe_scratch(scratch));
  } catch (const Error& error) {
    all.push_back(refusal("scratch", error));
  }
  try {
    check_allowed(settings.limits, target.path);
    add(probe_target(target));
  } catch (const Error& error) {
    all.push_back(refusal("target", error));
  }
  return all;
}

void print_finding(const Finding& finding) {
  const std::string margin(25, ' ');
  print_text(wrap(fmt::format("{:6}{:19}", name_of(finding.health), finding.check), margin, finding.found));
  if (!finding.cost.empty()) print_text(wrap(margin + "cost: ", margin + "      ", finding.cost));
  if (!finding.remedy.empty()) print_text(wrap(margin + "fix:  ", margin + "      ", finding.remedy));
}

Json findings_to_json(const Findings& findings) {
  Json list = Json::array();
  for (const Finding& finding : findings) {
    list.push(Json::object({{"check", finding.check},
                            {"status", name_of(finding.health)},
                            {"found", finding.found},
                            {"cost", text_or_null(finding.cost)},
                            {"fix", text_or_null(finding.remedy)}}));
  }
  return list;
}

int doctor(const Invocation& invocation) {
  const TargetOptions target = make_target(invocation.settings, directory_operand(invocation).value_or("."));
  const Findings findings = examine(invocation.settings, target);
  const Health worst = std::ranges::max(findings, {}, &Finding::health).health;
  if (invocation.format() == Format::json) {
    print_line(Json::document({{"status", name_of(worst)}, {"checks", findings_to_json(findings)}}).dump());
  } else {
    for (const Finding& finding : findings) {
      if (finding.health != Health::ok || !invocation.settings.quiet) print_finding(finding);
    }
  }
  return worst == Health::fail ? static_cast<int>(Failure::io) : 0;
}

}  // namespace

Command doctor_command() {
  return {
      .name = "doctor",
      .summary = "Try out this node, scratch and a target, and say what to do about gaps",
      .examples = {{"canny doctor /proj/run7", "Check this node, with /proj/run7 as the target."},
                   {"srun canny doctor /proj/run7", "The same on a compute node."}},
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
