// The one list of settings. Flags, variables, canny.toml, the help and the man pages all derive from it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/settings/settings.hpp"

namespace canny {

struct Setting {
  std::string name;     // of the flag and the key
  std::string value;    // such as "SIZE"; empty for a switch
  std::string help;     // names the default
  std::string example;  // in TOML

  // Takes one value. Throws a usage Error for a bad one.
  void (*set)(Settings&, const std::string&) = nullptr;
  // Only for a list, to which set() adds. The strongest source that gives the list replaces it.
  void (*clear)(Settings&) = nullptr;
  std::string letters;

  // CANNY_SCRATCH_LIMIT
  [[nodiscard]] std::string variable() const;
  [[nodiscard]] bool is_list() const { return clear != nullptr; }

  // Takes all that one source gives. An error begins with the source's name.
  void apply(Settings& settings, const std::vector<std::string>& texts, const std::string& source) const;
};

const std::vector<Setting>& all_settings();
const Setting& setting_named(std::string_view name);

// The keys of `[limits]`, which only the site's file can give.
const std::vector<Setting>& all_limits();

std::vector<std::string> names_of(const std::vector<Setting>& settings);

}  // namespace canny
