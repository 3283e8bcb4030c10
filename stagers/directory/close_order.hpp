// Works out which file the job closed last, so that the commit publishes that file last.
#pragma once

#include "stagers/directory/mirror.hpp"
#include "stagers/directory/watcher.hpp"

namespace canny::directory {

// Tells the workspace the order of the job's last closes. Call this after the last survey. The watcher's
// events give the order. Where it may have missed a close, the file's change time stands for the time of that
// close.
void feed_close_order(Workspace& workspace, const Mirror& mirror, const Watcher& watcher);

}  // namespace canny::directory
