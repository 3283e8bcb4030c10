// Holds the only list of settings. The flags, the variables, the keys of canny.toml, the help and the man
// pages are all generated from it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/settings/settings.hpp"

namespace canny {

struct Setting {
  std::string name;     // This is the name of both the flag and the key in canny.toml.
  std::string value;    // This describes the value, such as "SIZE". It is empty for a switch.
  std::string help;     // This should mention the default.
  std::string example;  // This is a value in TOML syntax.

  // Parses and stores one value. Throws a usage Error for a bad value.
  void (*set)(Settings&, const std::string&) = nullptr;
  // Only a list has this function. set() appends to a list, and clear() empties it, so that a stronger source
  // replaces the list of a weaker one.
  void (*clear)(Settings&) = nullptr;
  std::string short_names;
  char separator = ':';  // This stands between the items of a list in the variable.

  // Returns the name of the variable, such as CANNY_SCRATCH_LIMIT.
  [[nodiscard]] std::string variable() const;
  [[nodiscard]] bool is_list() const { return clear != nullptr; }

  // Applies all the values that one source gives. An error message starts with `source`.
  void apply(Settings& settings, const std::vector<std::string>& texts, const std::string& source) const;
};

const std::vector<Setting>& all_settings();
const Setting& setting_named(std::string_view name);

// Returns the keys of `[limits]`, which only the site's file can set.
const std::vector<Setting>& all_limits();

std::vector<std::string> names_of(const std::vector<Setting>& settings);

}  // namespace canny
