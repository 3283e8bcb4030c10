#include "cli/arguments/command.hpp"

#include "cli/settings/table.hpp"

namespace canny {

std::optional<std::string> Invocation::value(std::string_view option) const {
  const auto found = options.find(option);
  if (found == options.end()) return std::nullopt;
  return found->second.back();
}

std::vector<std::string> Invocation::values(std::string_view option) const {
  const auto found = options.find(option);
  return found == options.end() ? std::vector<std::string>{} : found->second;
}

CommandOption json_option() { return {"json", "", "Print the result on stdout, as one line of JSON"}; }

CommandOption dry_run_option() { return {"dry-run", "", "Say what would be done, and change nothing"}; }

Command with_writing_options(Command command) {
  command.options.push_back({"hold", "", "Prepare the output, publish nothing, and print the id"});
  command.options.push_back(json_option());
  command.settings.insert(command.settings.end(),
                          {"on-conflict", "keep-old", "checksums", "scratch", "scratch-limit", "rescue",
                           "give-up-after", "workers", "syslog"});
  return command;
}

std::vector<CommandOption> all_options(const Command& command) {
  std::vector<CommandOption> options = command.options;
  const auto add = [&](const Setting& setting) {
    options.push_back({setting.name, setting.value, setting.help, setting.short_names});
  };
  for (const std::string& name : command.settings) add(setting_named(name));
  add(setting_named("quiet"));
  options.push_back({"verbose", "", "Print diagnostics; given twice, print more", "v"});
  options.push_back({"help", "", "Print this help", "h"});
  return options;
}

}  // namespace canny
