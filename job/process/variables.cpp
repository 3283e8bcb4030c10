#include "job/process/variables.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "job/process/account.hpp"
#include "job/process/environment.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"

namespace canny {

std::string take_variable_name(std::string_view& text) {
  constexpr std::string_view letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  const bool is_braced = text.starts_with('{');
  std::string_view rest = text.substr(is_braced ? 1 : 0);
  std::string name(rest.substr(0, rest.find_first_not_of(letters)));
  rest.remove_prefix(name.size());
  if (text.starts_with('(') || (is_braced && (name.empty() || !rest.starts_with('}')))) {
    throw Error(ErrorKind::usage, fmt::format("'${}' needs a shell", escape(text)),
                "canny understands only $NAME and ${NAME} here");
  }
  text = rest.substr(is_braced ? 1 : 0);
  return name;
}

std::optional<std::string> path_variable(const std::string& name) {
  if (name == "USER") return user_name(::getuid());
  if (name != "HOME") return environment_value(name.c_str());
  const std::optional<Path> home = home_directory();
  return home ? std::optional(home->string()) : std::nullopt;
}

}  // namespace canny
