#include "cli/settings/sources.hpp"

#include <unistd.h>

#include <algorithm>

#include "cli/settings/file.hpp"
#include "cli/settings/spelling.hpp"
#include "cli/settings/table.hpp"
#include "job/process/account.hpp"
#include "job/process/environment.hpp"
#include "job/text/parse.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

void warn_of_misspelt_variables() {
  constexpr std::string_view prefix = "CANNY_";
  std::vector<std::string> known;
  for (const Setting& setting : all_settings()) known.push_back(setting.variable().substr(prefix.size()));
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with(prefix)) continue;
    const std::string_view name = text.substr(prefix.size(), text.find('=') - prefix.size());
    if (std::ranges::find(known, name) != known.end()) continue;
    // Scripts have their own variables, such as CANNY_TEST, so warn only about a name that is one edit away.
    const std::optional<std::string> guess = closest_match(name, known);
    if (!guess || edit_distance(normalize_spelling(name), normalize_spelling(*guess)) > 1) continue;
    log::warning("{0}{1} means nothing to canny; did you mean {0}{2}?", prefix, escape(name), *guess);
  }
}

void read_variables(Settings& settings) {
  warn_of_misspelt_variables();
  for (const Setting& setting : all_settings()) {
    const std::optional<std::string> text = environment_value(setting.variable().c_str());
    if (!text) continue;
    setting.apply(settings, setting.is_list() ? split(*text, setting.separator) : std::vector{*text},
                  setting.variable());
  }
}

}  // namespace

Settings load_settings(const FlagValues& flags) {
  Settings settings;
  read_settings_file(site_file(), SettingsOwner::site, settings);
  if (const std::optional<Path> path = user_file()) read_settings_file(*path, SettingsOwner::user, settings);
  read_variables(settings);
  for (const auto& [name, values] : flags) setting_named(name).apply(settings, values, "--" + name);
  return settings;
}

Path site_file() { return CANNY_SITE_FILE; }

std::optional<Path> user_file() {
  const std::optional<Path> directory = user_directory("XDG_CONFIG_HOME", ".config");
  return directory ? std::optional(*directory / "canny.toml") : std::nullopt;
}

std::optional<Path> user_directory(const char* variable, const char* in_home) {
  const std::string base = environment_value(variable).value_or("");
  if (base.starts_with('/')) return Path(base) / "canny";
  const std::optional<Path> home = home_directory();
  return home ? std::optional(*home / in_home / "canny") : std::nullopt;
}

Path scratch_directory(const Settings& settings) {
  if (settings.scratch) return *settings.scratch;
  return environment_value("SLURM_TMPDIR").value_or(environment_value("TMPDIR").value_or("/tmp"));
}

}  // namespace canny
