#include "job/process/environment.hpp"

#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "job/text/parse.hpp"

namespace canny {

std::optional<std::string> environment_value(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no thread changes the environment
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

uint64_t environment_number(const char* name) { return parse_number(environment_value(name).value_or("")); }

std::vector<std::string> environment_with(const EnvironmentMap& variables) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!variables.contains(std::string(text.substr(0, text.find('='))))) entries.emplace_back(text);
  }
  for (const auto& [name, value] : variables) entries.emplace_back(name).append("=").append(value);
  return entries;
}

}  // namespace canny
