#include "cli/commands/commands.hpp"

namespace canny {

std::vector<Command> all_commands() {
  return {
      // Jobs.

      // Tools that need no job.
      extract_command(),
      cp_command(),
      rm_command(),

      // Transactions that exist already.

      // The installation.
  };
}

}  // namespace canny
