#include "cli/parser/plugin_arguments.hpp"

#include "job/process/environment.hpp"
#include "job/protocol/string_list.hpp"
#include "job/protocol/variables.hpp"
#include "job/slurm/path_pattern.hpp"

namespace canny {

std::vector<std::string> arguments_for_task(const std::vector<std::string>& command) {
  std::vector<std::string> tokens =
      protocol::decode_list(environment_value(protocol::options_variable).value_or(""));
  for (std::string& option : tokens) {
    const size_t value = option.find('=') + 1;
    if (option.starts_with("--scratch=") || option.starts_with("--rescue="))
      option = option.substr(0, value) + expand_in_job(with_literal_directories(option.substr(value)));
  }
  tokens.insert(tokens.begin(), "run");
  const std::string txn = environment_value(protocol::txn_variable).value_or("");
  if (txn != protocol::txn_on && txn != protocol::txn_auto)
    tokens.push_back("--target=" + expand_in_job(txn));
  tokens.emplace_back("--");
  tokens.insert(tokens.end(), command.begin(), command.end());
  return tokens;
}

}  // namespace canny
