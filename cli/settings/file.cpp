#include "cli/settings/file.hpp"

#include <fcntl.h>
#include <toml++/toml.h>

#include <algorithm>
#include <set>

#include "cli/settings/account.hpp"
#include "cli/settings/spelling.hpp"
#include "cli/settings/table.hpp"
#include "cli/settings/values.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

constexpr size_t largest_file = mib;

std::optional<std::string> read_text(const Path& path, Author author) {
  const auto unreadable = [&](const std::string& reason) {
    return Error(Failure::usage, fmt::format("cannot read {}: {}", escape(path.string()), reason));
  };
  // After su or sudo, $HOME may be a directory that the user cannot even look into.
  if (author == Author::user && ::access(path.c_str(), F_OK) != 0) return std::nullopt;
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
  if (!file) throw unreadable(describe_errno(errno));

  std::string text;
  std::string block(16 * kib, '\0');
  while (const ssize_t count = ::read(file.get(), block.data(), block.size())) {
    if (count < 0) throw unreadable(describe_errno(errno));
    text.append(block, 0, static_cast<size_t>(count));
    if (text.size() > largest_file) throw unreadable("it is larger than 1 MiB");
  }
  if (text.find('\0') != std::string::npos) throw unreadable("it is UTF-16 or binary; save it as UTF-8");
  return text;
}

class SettingsFile {
 public:
  SettingsFile(const Path& path, Author author, Settings& settings)
      : name_(escape(path.string())), author_(author), settings_(&settings) {}

  void read(const std::string& text) const {
    try {
      const toml::table top = toml::parse(text);
      read_keys(top, all_settings());
      for (const auto& [key, node] : top) {
        if (is_limits(key)) read_limits(node);
      }
    } catch (const toml::parse_error& error) {
      throw Error(Failure::usage, fmt::format("{}: {}", place(error.source()), escape(error.description())),
                  R"(write each setting once, with text in straight quotes: scratch-limit = "10G")");
    }
  }

 private:
  static bool is_limits(const toml::key& key) { return normal_spelling(key.str()) == "limits"; }

  [[nodiscard]] std::string place(const toml::source_region& source) const {
    return fmt::format("{}:{}", name_, source.begin.line);
  }

  [[nodiscard]] Error fault(const toml::source_region& source, const std::string& message,
                            const std::string& hint = {}) const {
    return {Failure::usage, fmt::format("{}: {}", place(source), message), hint};
  }

  void read_limits(const toml::node& node) const {
    if (author_ != Author::site) throw fault(node.source(), "only the site's canny.toml can set [limits]");
    if (!node.is_table()) throw fault(node.source(), "limits must be a section, written [limits]");
    read_keys(*node.as_table(), all_limits());
  }

  void read_keys(const toml::table& table, const std::vector<Setting>& known) const {
    std::set<std::string> seen;
    for (const auto& [key, node] : table) {
      const std::string name = normal_spelling(key.str());
      if (!seen.insert(name).second) throw fault(key.source(), fmt::format("{} is set twice", escape(name)));
      if (is_limits(key) && &known == &all_settings()) continue;
      const auto setting = std::ranges::find(known, name, &Setting::name);
      if (setting == known.end()) throw unknown(key, node, known);
      const std::vector<std::string> texts = texts_of(*setting, node);
      if (texts.empty() && !setting->is_list()) continue;
      setting->apply(*settings_, texts, fmt::format("{}: {}", place(key.source()), name));
    }
  }

  [[nodiscard]] Error unknown(const toml::key& key, const toml::node& node,
                              const std::vector<Setting>& known) const {
    if (node.is_table()) {
      return fault(key.source(), fmt::format("unknown section [{}]", escape(key.str())),
                   "settings stand at the top of the file; the only section is the site's [limits]");
    }
    const bool in_limits = &known == &all_limits();
    const std::vector<Setting>& others = in_limits ? all_settings() : all_limits();
    std::string hint = "'man canny.toml' lists the settings";
    if (std::ranges::find(others, normal_spelling(key.str()), &Setting::name) != others.end()) {
      hint = in_limits ? "it belongs above [limits]" : "it belongs under [limits], in the site's canny.toml";
    } else if (const std::optional<std::string> guess = nearest(key.str(), names_of(known))) {
      hint = fmt::format("did you mean '{}'?", *guess);
    }
    return fault(key.source(), fmt::format("unknown key '{}'", escape(key.str())), hint);
  }

  [[nodiscard]] std::vector<std::string> texts_of(const Setting& setting, const toml::node& node) const {
    std::vector<std::string> texts;
    if (node.is_array() && setting.is_list()) {
      for (const toml::node& item : *node.as_array()) texts.push_back(text_of(setting, item));
    } else if (setting.value != "DIR" || setting.is_list()) {
      texts.push_back(text_of(setting, node));
    } else if (const std::optional<std::string> path = path_of(setting, node)) {
      texts.push_back(*path);
    }
    return texts;
  }

  [[nodiscard]] std::string text_of(const Setting& setting, const toml::node& node) const {
    if (const auto* text = node.as_string()) return text->get();
    if (const auto* number = node.as_integer()) return fmt::format("{}", number->get());
    if (const auto* number = node.as_floating_point()) return fmt::format("{}", number->get());
    if (const auto* truth = node.as_boolean()) return fmt::format("{}", truth->get());
    throw fault(node.source(), fmt::format("{} cannot take such a value", setting.name),
                fmt::format("for example: {} = {}", setting.name, setting.example));
  }

  // Nothing if it names an unset variable: "/local/$SLURM_JOB_ID" must not break canny on a login node.
  [[nodiscard]] std::optional<std::string> path_of(const Setting& setting, const toml::node& node) const {
    std::string text = text_of(setting, node);
    if (text == "~" || text.starts_with("~/")) text.replace(0, 1, "$HOME");
    std::optional<std::string> path = expand_variables(text, [](const std::string& variable) {
      if (variable == "USER") return std::optional(user_name(::getuid()));
      if (variable != "HOME") return environment_value(variable.c_str());
      const std::optional<Path> home = home_directory();
      return home ? std::optional(home->string()) : std::nullopt;
    });
    if (!path) log::debug("{}: skipped, since it names an unset variable", place(node.source()));
    if (!path || path->starts_with('/')) return path;
    throw fault(node.source(), fmt::format("{}: '{}' is not an absolute path", setting.name, escape(*path)));
  }

  std::string name_;
  Author author_;
  Settings* settings_;
};

}  // namespace

void read_settings_file(const Path& path, Author author, Settings& settings) {
  const std::optional<std::string> text = read_text(path, author);
  if (!text) return;
  log::debug("reading {}", escape(path.string()));
  SettingsFile(path, author, settings).read(*text);
}

}  // namespace canny
