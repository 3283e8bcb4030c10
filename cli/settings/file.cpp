#include "cli/settings/file.hpp"

#include <fcntl.h>
#include <toml++/toml.h>

#include <algorithm>
#include <set>

#include "cli/settings/spelling.hpp"
#include "cli/settings/table.hpp"
#include "cli/settings/values.hpp"
#include "job/process/account.hpp"
#include "job/process/environment.hpp"
#include "job/process/variables.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

constexpr size_t max_file_size = mib;

std::optional<std::string> read_text(const Path& path, SettingsOwner owner) {
  const auto unreadable = [&](const std::string& reason) {
    return Error(ErrorKind::usage, fmt::format("cannot read {}: {}", escape(path.string()), reason));
  };
  // After su or sudo, $HOME may be a directory on which the user has no search permission.
  if (owner == SettingsOwner::user && ::access(path.c_str(), F_OK) != 0) return std::nullopt;
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
  if (!file) throw unreadable(describe_errno(errno));

  std::string text;
  std::string block(16 * kib, '\0');
  while (const ssize_t count = ::read(file.get(), block.data(), block.size())) {
    if (count < 0) throw unreadable(describe_errno(errno));
    text.append(block, 0, static_cast<size_t>(count));
    if (text.size() > max_file_size) throw unreadable("it is larger than 1 MiB");
  }
  if (text.find('\0') != std::string::npos) throw unreadable("it is UTF-16 or binary; save it as UTF-8");
  return text;
}

class SettingsFile {
 public:
  SettingsFile(const Path& path, SettingsOwner owner, Settings& settings)
      : name_(escape(path.string())), owner_(owner), settings_(&settings) {}

  void read(const std::string& text) const {
    try {
      const toml::table top = toml::parse(text);
      read_keys(top, all_settings());
      for (const auto& [key, value] : top) {
        if (is_limits(key)) read_limits(value);
      }
    } catch (const toml::parse_error& error) {
      throw Error(ErrorKind::usage,
                  fmt::format("{}: {}", location(error.source()), escape(error.description())),
                  R"(write each setting once, with text in straight quotes: scratch-limit = "10G")");
    }
  }

 private:
  static bool is_limits(const toml::key& key) { return normalize_spelling(key.str()) == "limits"; }

  [[nodiscard]] std::string location(const toml::source_region& source) const {
    return fmt::format("{}:{}", name_, source.begin.line);
  }

  [[nodiscard]] Error error_at(const toml::source_region& source, const std::string& message,
                               const std::string& hint = {}) const {
    return {ErrorKind::usage, fmt::format("{}: {}", location(source), message), hint};
  }

  void read_limits(const toml::node& value) const {
    if (owner_ != SettingsOwner::site)
      throw error_at(value.source(), "only the site's canny.toml can set [limits]");
    if (!value.is_table()) throw error_at(value.source(), "limits must be a section, written [limits]");
    read_keys(*value.as_table(), all_limits());
  }

  void read_keys(const toml::table& table, const std::vector<Setting>& known) const {
    std::set<std::string> seen;
    for (const auto& [key, value] : table) {
      const std::string name = normalize_spelling(key.str());
      if (!seen.insert(name).second)
        throw error_at(key.source(), fmt::format("{} is set twice", escape(name)));
      if (is_limits(key) && &known == &all_settings()) continue;
      const auto setting = std::ranges::find(known, name, &Setting::name);
      if (setting == known.end()) throw unknown_key_error(key, value, known);
      const std::vector<std::string> texts = texts_of(*setting, value);
      if (texts.empty() && !setting->is_list()) continue;
      setting->apply(*settings_, texts, fmt::format("{}: {}", location(key.source()), name));
    }
  }

  [[nodiscard]] Error unknown_key_error(const toml::key& key, const toml::node& value,
                                        const std::vector<Setting>& known) const {
    if (value.is_table()) {
      return error_at(key.source(), fmt::format("unknown section [{}]", escape(key.str())),
                      "settings stand at the top of the file; the only section is the site's [limits]");
    }
    const bool in_limits = &known == &all_limits();
    const std::vector<Setting>& others = in_limits ? all_settings() : all_limits();
    std::string hint = "'man canny.toml' lists the settings";
    if (std::ranges::find(others, normalize_spelling(key.str()), &Setting::name) != others.end()) {
      hint = in_limits ? "it belongs above [limits]" : "it belongs under [limits], in the site's canny.toml";
    } else if (const std::optional<std::string> guess = closest_match(key.str(), names_of(known))) {
      hint = fmt::format("did you mean '{}'?", *guess);
    }
    return error_at(key.source(), fmt::format("unknown key '{}'", escape(key.str())), hint);
  }

  [[nodiscard]] std::vector<std::string> texts_of(const Setting& setting, const toml::node& value) const {
    std::vector<std::string> texts;
    if (value.is_array() && setting.is_list()) {
      for (const toml::node& item : *value.as_array()) texts.push_back(text_of(setting, item));
    } else if (setting.value != "DIR" || setting.is_list()) {
      texts.push_back(text_of(setting, value));
    } else if (const std::optional<std::string> path = path_of(setting, value)) {
      texts.push_back(*path);
    }
    return texts;
  }

  [[nodiscard]] std::string text_of(const Setting& setting, const toml::node& value) const {
    if (const auto* text = value.as_string()) return text->get();
    if (const auto* number = value.as_integer()) return fmt::format("{}", number->get());
    if (const auto* number = value.as_floating_point()) return fmt::format("{}", number->get());
    if (const auto* truth = value.as_boolean()) return fmt::format("{}", truth->get());
    throw error_at(value.source(), fmt::format("{} cannot take such a value", setting.name),
                   fmt::format("for example: {} = {}", setting.name, setting.example));
  }

  // Returns nothing if the path uses an unset variable. For example, "/local/$SLURM_JOB_ID" must not break
  // canny on a login node.
  [[nodiscard]] std::optional<std::string> path_of(const Setting& setting, const toml::node& value) const {
    std::string text = text_of(setting, value);
    // As a variable, a missing home directory skips the line, and a dollar sign in its name stays.
    if (text == "~" || text.starts_with("~/")) text.replace(0, 1, "$HOME");
    std::optional<std::string> path;
    try {
      path = expand_variables(expand_tilde(text), path_variable);
    } catch (const Error& error) {
      throw error_at(value.source(), fmt::format("{}: {}", setting.name, error.what()), error.hint());
    }
    if (!path) log::debug("{}: skipped, since it names an unset variable", location(value.source()));
    if (!path || path->starts_with('/')) return path;
    throw error_at(value.source(),
                   fmt::format("{}: '{}' is not an absolute path", setting.name, escape(*path)));
  }

  std::string name_;
  SettingsOwner owner_;
  Settings* settings_;
};

}  // namespace

void read_settings_file(const Path& path, SettingsOwner owner, Settings& settings) {
  const std::optional<std::string> text = read_text(path, owner);
  if (!text) return;
  log::debug("reading {}", escape(path.string()));
  SettingsFile(path, owner, settings).read(*text);
}

}  // namespace canny
