// Looks up single settings in the environment, and in the selected profile of the AWS tools' two files.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "txn/s3/client/ini_file.hpp"

namespace canny::s3 {

// These are environment variables.
using Variables = std::map<std::string, std::string, std::less<>>;

// Returns this process's variables that can affect the settings.
Variables aws_variables();

struct Setting {
  std::string value;   // This is never empty, and has no white space at either end.
  std::string source;  // This is printable.
};

class Configuration {
 public:
  // Reads the files. Throws a usage Error if they are invalid, or lack the profile that a variable names.
  explicit Configuration(Variables variables);

  // Returns the first of the variables that is set, and otherwise the profile's setting, if `name` is given.
  [[nodiscard]] std::optional<Setting> find(std::initializer_list<std::string_view> variables,
                                            std::string_view name = {}) const;
  // These look at only one of the files. find() prefers the credentials file.
  [[nodiscard]] std::optional<Setting> in_credentials_file(std::string_view name) const;
  [[nodiscard]] std::optional<Setting> in_config_file(std::string_view name) const;
  // Looks in the section `[services NAME]` that the profile names. Throws a usage Error if that is missing.
  [[nodiscard]] std::optional<Setting> in_services(std::string_view name) const;

  // Replaces `~/` at the start.
  [[nodiscard]] std::string expand_home(const std::string& path) const;
  // Names the profile and both files, for a message.
  [[nodiscard]] std::string describe_profile() const;

 private:
  struct File {
    std::string path;
    IniFile sections;

    [[nodiscard]] std::optional<Setting> find(const std::string& section, std::string_view name) const;
  };

  [[nodiscard]] std::optional<Setting> in_variables(std::initializer_list<std::string_view> names) const;
  [[nodiscard]] File read_file(std::string_view variable, const std::string& default_path) const;

  Variables variables_;
  File config_;
  File credentials_;
  std::string profile_ = "default";
};

}  // namespace canny::s3
