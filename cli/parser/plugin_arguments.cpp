#include "cli/parser/plugin_arguments.hpp"

#include <algorithm>
#include <boost/algorithm/string/join.hpp>

#include "job/policy/plan.hpp"
#include "job/policy/stage_in_value.hpp"
#include "job/process/environment.hpp"
#include "job/protocol/string_list.hpp"
#include "job/protocol/variables.hpp"
#include "job/slurm/path_pattern.hpp"

namespace canny {
namespace {

bool is_target(const std::string& option) { return option.starts_with("--target="); }

}  // namespace

std::vector<std::string> arguments_for_task(const std::vector<std::string>& command) {
  std::vector<std::string> tokens =
      protocol::decode_list(environment_value(protocol::options_variable).value_or(""));
  for (std::string& option : tokens) {
    const size_t value = option.find('=') + 1;
    if (option.starts_with("--scratch=") || option.starts_with("--rescue=") ||
        option.starts_with("--input=") || is_target(option))
      option = option.substr(0, value) + expand_in_job(with_literal_directories(option.substr(value)));
    if (option.starts_with("--stage-in=")) {
      std::vector<std::string> paths = split_at_plain_colons(option.substr(value));
      for (std::string& path : paths) path = expand_in_job(with_literal_directories(path));
      option = option.substr(0, value) + boost::join(paths, ":");
    }
  }
  const std::string txn = environment_value(protocol::txn_variable).value_or("");
  if (txn != protocol::txn_on && txn != protocol::txn_auto) {
    tokens.insert(tokens.begin(), "--target=" + expand_in_job(txn));
  } else if (std::ranges::any_of(tokens, is_target)) {
    tokens.insert(tokens.begin(), "--target=" + targets_of({}).front().native());
  }
  tokens.insert(tokens.begin(), "run");
  tokens.emplace_back("--");
  tokens.insert(tokens.end(), command.begin(), command.end());
  return tokens;
}

}  // namespace canny
