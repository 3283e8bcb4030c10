// Lets canny end the transaction of an `srun --canny-txn` whose step Slurm has killed. This code runs in
// srun, as the user. See doc/multinode-protocol.md.
#pragma once

#include "spank-plugin/site_config.hpp"
#include "spank-plugin/spank.hpp"

namespace canny::spank {

// Call this after export_request(). Unless this srun has asked for a transaction, the other two do nothing.
void prepare_own_step(const SiteConfig& site);

// Call this just before the tasks are launched.
void begin_own_step(spank_t spank);

// Call this when srun exits. It returns once canny has looked at the transaction.
void end_own_step();

}  // namespace canny::spank
