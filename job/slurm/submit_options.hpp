// Finds the value of one of Slurm's own options among the arguments of sbatch or srun.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace canny {

class SubmitOptions {
 public:
  // `arguments` must end before the script or the command. They override the #SBATCH lines of `script`, which
  // is the script's text.
  explicit SubmitOptions(const std::vector<std::string>& arguments, const std::string& script = {});

  // Returns the last value of the option with this long name and this letter. `letter` is 0 if it has none.
  [[nodiscard]] std::optional<std::string> value(std::string_view name, char letter = 0) const;
  [[nodiscard]] bool has_word(std::string_view word) const;

  // Returns the value that a variable will have in the job, by --export or else by this process's
  // environment.
  [[nodiscard]] std::optional<std::string> variable(const std::string& name) const;

 private:
  std::vector<std::string> words_;
};

}  // namespace canny
