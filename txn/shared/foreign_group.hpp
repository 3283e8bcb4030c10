// An entry of the job's directory cannot get its original's group if the user is not in that group. It then
// has one of the user's own groups, and a chgrp to that group leaves no trace. So canny cannot know for which
// of the two groups the job has meant a mode.
#pragma once

#include <cstdint>

#include "txn/base/attributes.hpp"

namespace canny {

// Returns permissions that give the group and the others only what both had. Those are safe with any group.
uint32_t without_group_difference(uint32_t permissions);

// Narrows the mode and the ACL in a change to such an original in that way, with a warning. It does nothing
// if the change also sets the group.
void narrow_for_foreign_group(AttributeChange& change);

}  // namespace canny
