// Lets the canny program look at a job in sbatch or srun, so that a mistake is reported before the job waits
// in the queue. This runs as the user, on the host that submits the job.
#pragma once

#include <string>
#include <vector>

#include "spank-plugin/options.hpp"
#include "spank-plugin/site_config.hpp"

namespace canny::spank {

// Returns the value for protocol::txn_variable. If canny refuses the job, it has printed why, and this
// process exits with canny's status. If this host cannot run canny, the job makes the same checks when it
// starts.
//
// `arguments` is the whole command line, of which the first `option_count` come before the script or command.
std::string check_submission(const SiteConfig& site, const JobRequest& request,
                             const std::vector<std::string>& arguments, size_t option_count);

}  // namespace canny::spank
