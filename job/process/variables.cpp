#include "job/process/variables.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "job/process/account.hpp"
#include "job/process/environment.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

// `text` is what follows a dollar sign. This removes NAME or {NAME} from its front, and returns the name. It
// returns an empty string if no name follows.
std::string take_variable_name(std::string_view& text) {
  if (text.find_first_of("0123456789") == 0) return "";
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

}  // namespace

std::vector<TextAndVariable> split_at_variables(std::string_view text) {
  std::vector<TextAndVariable> pieces(1);
  for (size_t sign = text.find('$'); sign != std::string_view::npos; sign = text.find('$')) {
    TextAndVariable& piece = pieces.back();
    piece.text += text.substr(0, sign);
    text.remove_prefix(sign + 1);
    piece.variable = take_variable_name(text);
    if (!piece.variable.empty()) {
      pieces.emplace_back();
      continue;
    }
    piece.text += '$';
    if (text.starts_with('$')) text.remove_prefix(1);
  }
  pieces.back().text += text;
  return pieces;
}

std::optional<std::string> expand_variables(std::string_view text, const VariableLookup& look_up) {
  std::string result;
  for (const TextAndVariable& piece : split_at_variables(text)) {
    const std::optional<std::string> value = piece.variable.empty() ? "" : look_up(piece.variable);
    if (!value) return std::nullopt;
    result += piece.text + *value;
  }
  return result;
}

std::optional<std::string> path_variable(const std::string& name) {
  if (name == "USER") return user_name(::getuid());
  if (name != "HOME") return environment_value(name.c_str());
  const std::optional<Path> home = home_directory();
  return home ? std::optional(home->string()) : std::nullopt;
}

}  // namespace canny
