#include "job/policy/secrets.hpp"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>

#include "job/process/environment.hpp"

namespace canny {
namespace {

constexpr std::array secret_variables{"AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"};
constexpr std::string_view secret_mask = "***";
// A shorter value is a placeholder for a server that checks no keys, and would match innocent text.
constexpr size_t min_secret_size = 8;

// Returns the size of the shell's word at the start of the text. A quote that is not closed takes the rest.
size_t size_of_shell_word(std::string_view text) {
  constexpr std::string_view separators = " \t\n;&|<>)";
  std::string closers;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (closers.empty() && separators.find(letter) != std::string_view::npos) return i;
    if (closers.ends_with(letter)) {
      closers.pop_back();
    } else if (closers.ends_with('\'')) {
      continue;
    } else if (letter == '\\') {
      ++i;
    } else if (letter == '(' || letter == '{') {
      closers += letter == '(' ? ')' : '}';
    } else if (letter == '"' || letter == '`' || (letter == '\'' && !closers.ends_with('"'))) {
      closers += letter;
    }
  }
  return text.size();
}

// A value is not literal if it is empty, or begins by expanding a variable or a command.
bool is_literal_value(std::string_view value) {
  if (value.find_first_not_of("\"'") == std::string_view::npos) return false;
  if (value.starts_with('"')) value.remove_prefix(1);
  return value.starts_with("$'") || (!value.starts_with('$') && !value.starts_with('`'));
}

void mask_assignments(std::string& word, const std::string& lead) {
  // Such a word is an argument of a program like env, and no shell will split it.
  const bool is_one_assignment = word.starts_with(lead) && word.find_first_of(" \t\n") == std::string::npos;
  for (size_t at = word.find(lead); at != std::string::npos; at = word.find(lead, at)) {
    at += lead.size();
    const std::string_view rest = std::string_view(word).substr(at);
    const size_t size = is_one_assignment ? rest.size() : size_of_shell_word(rest);
    if (size > 0) word.replace(at, size, secret_mask);
  }
}

bool assigns_literal(std::string_view text, const std::string& lead) {
  for (size_t at = text.find(lead); at != std::string_view::npos; at = text.find(lead)) {
    text.remove_prefix(at + lead.size());
    if (is_literal_value(text.substr(0, size_of_shell_word(text)))) return true;
  }
  return false;
}

}  // namespace

std::vector<std::string> without_secrets(std::vector<std::string> words) {
  for (const char* variable : secret_variables) {
    const std::string secret = environment_value(variable).value_or("");
    for (std::string& word : words) {
      if (secret.size() >= min_secret_size) boost::replace_all(word, secret, secret_mask);
      mask_assignments(word, std::string(variable) + '=');
    }
  }
  return words;
}

bool contains_secret(std::string_view text) {
  return std::ranges::any_of(secret_variables, [&](const char* variable) {
    const std::string secret = environment_value(variable).value_or("");
    return (secret.size() >= min_secret_size && text.find(secret) != std::string_view::npos) ||
           assigns_literal(text, std::string(variable) + '=');
  });
}

}  // namespace canny
