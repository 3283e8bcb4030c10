#include "spank-plugin/submission_check.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <optional>
#include <stdexcept>

#include "job/protocol/string_list.hpp"
#include "job/protocol/variables.hpp"
#include "spank-plugin/spank.hpp"
#include "spank-plugin/subprocess.hpp"
#include "txn/base/error.hpp"

namespace canny::spank {
namespace {

std::string program_or_empty(const SiteConfig& site) {
  try {
    return site.find_program();
  } catch (const std::runtime_error&) {
    return "";
  }
}

}  // namespace

std::string check_submission(const SiteConfig& site, const JobRequest& request,
                             const std::vector<std::string>& arguments, size_t option_count) {
  std::vector<std::string> command{program_or_empty(site), protocol::check_command};
  command.insert(command.end(), request.options.begin(), request.options.end());
  command.insert(command.end(), {"--", request.txn, spank_context() == S_CTX_ALLOCATOR ? "sbatch" : "srun",
                                 std::to_string(option_count - 1)});
  command.insert(command.end(), arguments.begin() + 1, arguments.end());

  const std::optional<Answer> answer = run(std::move(command), environ);
  if (!answer || !WIFEXITED(answer->wait_status)) return request.txn;
  const int status = WEXITSTATUS(answer->wait_status);
  if (status == static_cast<int>(ErrorKind::usage) || status == static_cast<int>(ErrorKind::io))
    std::exit(status);
  const std::vector<std::string> fields = protocol::decode_list(answer->output);
  if (status != 0 || fields.size() < 2 || fields[0] != protocol::txn_variable) return request.txn;
  if (fields.size() == 4 && fields[2] == protocol::identity_variable)
    ::setenv(fields[2].c_str(), fields[3].c_str(), 1);
  return fields[1];
}

}  // namespace canny::spank
