#include "job/process/account.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "job/process/environment.hpp"

namespace canny {
namespace {

std::optional<std::string> look_up(uint32_t uid, char* passwd::*field) {
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> buffer(64 * kib);
  ::getpwuid_r(uid, &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? std::optional<std::string>(found->*field) : std::nullopt;
}

}  // namespace

std::string user_name(uint32_t uid) { return look_up(uid, &passwd::pw_name).value_or(std::to_string(uid)); }

std::optional<Path> home_directory() {
  std::optional<std::string> home = environment_value("HOME");
  if (!home) home = look_up(::getuid(), &passwd::pw_dir);
  return home && home->starts_with('/') ? std::optional<Path>(*home) : std::nullopt;
}

std::string expand_tilde(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  if (end == 1) return home_directory().value_or("~").native() + path.substr(end);
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> buffer(64 * kib);
  ::getpwnam_r(path.substr(1, end - 1).c_str(), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? found->pw_dir + path.substr(end) : path;
}

}  // namespace canny
