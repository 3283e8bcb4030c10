#include "txn/s3/client/configuration.hpp"

#include <fmt/core.h>
#include <pwd.h>
#include <unistd.h>

#include <vector>

#include "txn/base/basics.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/s3/client/text.hpp"

namespace canny::s3 {
namespace {

std::string home_of_account() {
  std::vector<char> buffer(64 * kib);
  passwd account{};
  passwd* found = nullptr;
  ::getpwuid_r(::getuid(), &account, buffer.data(), buffer.size(), &found);
  return found != nullptr ? found->pw_dir : "/";
}

}  // namespace

Variables aws_variables() {
  Variables variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('='));
    if (name != text && (name.starts_with("AWS_") || name == "HOME"))
      variables.emplace(name, text.substr(name.size() + 1));
  }
  return variables;
}

Configuration::Configuration(Variables variables)
    : variables_(std::move(variables)),
      config_(read_file("AWS_CONFIG_FILE", "~/.aws/config")),
      credentials_(read_file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")) {
  const std::optional<Setting> profile = in_variables({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"});
  if (!profile || profile->value == profile_) return;
  profile_ = profile->value;
  if (!credentials_.sections.contains(profile_) && !config_.sections.contains("profile " + profile_)) {
    throw Error(
        ErrorKind::usage,
        fmt::format("{} names the profile {}, which does not exist", profile->source, escape(profile_)),
        fmt::format("it needs a section [profile {0}] in {1}, or [{0}] in {2}", escape(profile_),
                    escape(config_.path), escape(credentials_.path)));
  }
}

Configuration::File Configuration::read_file(std::string_view variable,
                                             const std::string& default_path) const {
  const std::string path = expand_home(in_variables({variable}).value_or(Setting{default_path}).value);
  return {path, read_ini(path)};
}

std::string Configuration::expand_home(const std::string& path) const {
  if (!path.starts_with("~/")) return path;
  const std::optional<Setting> home = in_variables({"HOME"});
  return (home ? home->value : home_of_account()) + path.substr(1);
}

std::string Configuration::describe_profile() const {
  return escape(fmt::format("the profile {} of {} and {}", profile_, credentials_.path, config_.path));
}

std::optional<Setting> Configuration::File::find(const std::string& section, std::string_view name) const {
  const auto settings = sections.find(section);
  if (settings == sections.end()) return std::nullopt;
  const auto found = settings->second.find(name);
  if (found == settings->second.end() || found->second.empty()) return std::nullopt;
  Setting setting{found->second, escape(fmt::format("[{}] in {}", section, path))};
  if (name != "credential_process" && setting.value.find('\n') != std::string::npos) {
    throw Error(
        ErrorKind::usage,
        fmt::format("the line after {} of {} is indented, and so continues its value", name, setting.source),
        "write each setting on one line, and indent all of them alike");
  }
  return setting;
}

std::optional<Setting> Configuration::in_variables(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) {
    const auto found = variables_.find(name);
    if (found != variables_.end() && !trimmed(found->second).empty())
      return Setting{std::string(trimmed(found->second)), found->first};
  }
  return std::nullopt;
}

std::optional<Setting> Configuration::in_credentials_file(std::string_view name) const {
  return credentials_.find(profile_, name);
}

std::optional<Setting> Configuration::in_config_file(std::string_view name) const {
  std::optional<Setting> setting = config_.find("profile " + profile_, name);
  return setting || profile_ != "default" ? setting : config_.find(profile_, name);
}

std::optional<Setting> Configuration::find(std::initializer_list<std::string_view> variables,
                                           std::string_view name) const {
  if (std::optional<Setting> setting = in_variables(variables)) return setting;
  if (std::optional<Setting> setting = in_credentials_file(name)) return setting;
  return in_config_file(name);
}

std::optional<Setting> Configuration::in_services(std::string_view name) const {
  const std::optional<Setting> services = find({}, "services");
  if (!services) return std::nullopt;
  const std::string section = "services " + services->value;
  if (!config_.sections.contains(section))
    throw Error(ErrorKind::usage,
                fmt::format("{} refers to [{}], which does not exist", services->source, escape(section)));
  return config_.find(section, name);
}

}  // namespace canny::s3
