#include "cli/arguments/stray_words.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "cli/settings/table.hpp"
#include "job/process/subprocess.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

bool exists(const std::string& path) {
  struct stat status {};
  return ::lstat(path.c_str(), &status) == 0;
}

// A glob cannot have produced a name that is not in the working directory. So in `--temp '*.o' git checkout
// -- file`, git is the command.
bool is_only_on_path(const std::string& word) { return !exists(word) && is_on_path(word); }

// Without `--`, only two files of one kind, such as a.sh and b.sh, are taken for the matches of a glob.
bool look_like_matches(const Path& first, const Path& second) {
  return first.has_extension() && first.extension() == second.extension() && first != second &&
         first.parent_path() == second.parent_path() && exists(first.native()) && exists(second.native());
}

}  // namespace

void refuse_stray_words(std::span<const std::string> options, std::span<const std::string> command,
                        const std::string& prefix) {
  if (options.empty() || command.empty() || options.back() == "--" || command.front() == "--") return;
  for (const Setting& setting : all_settings()) {
    const std::string flag = prefix + setting.name;
    const bool is_separate = options.size() > 1 && options[options.size() - 2] == flag;
    if (setting.value != "GLOB" || (!is_separate && !options.back().starts_with(flag + '='))) continue;
    const std::string value = options.back().substr(is_separate ? 0 : flag.size() + 1);
    const bool is_stray = std::ranges::count(command, "--") > 0 ? !is_only_on_path(command.front())
                                                                : look_like_matches(value, command.front());
    if (!is_stray) return;
    throw Error(
        ErrorKind::usage,
        fmt::format("{} takes one glob, but '{}' follows '{}'", flag, escape(command.front()), escape(value)),
        fmt::format("quote the glob, as in {0} '*.log', and repeat {0} for another; if '{1}' is the command, "
                    "put -- before it",
                    flag, escape(command.front())));
  }
}

}  // namespace canny
