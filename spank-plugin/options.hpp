// Registers and parses the --canny- options of srun and sbatch.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "spank-plugin/spank.hpp"

namespace canny::spank {

struct JobRequest {
  std::string txn;  // This is the value for txn_variable. It is empty without --canny-txn.
  std::set<std::string> all_txn_values;  // --canny-txn may be given several times. `txn` is the last value.
  std::vector<std::string> options;      // These are the other options, as `canny run` spells them.
};

void register_options(spank_t spank);

// Returns the options that Slurm has parsed. In slurmstepd the result stays empty, so that root processes
// none of this input.
const JobRequest& request();

// Returns the names of the variables in which Slurm keeps its own copies of the options. A nested srun or
// sbatch would inherit the options from them.
std::vector<std::string> inherited_option_variables();

}  // namespace canny::spank
