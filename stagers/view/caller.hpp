// Answers questions about the process that made a FUSE request. In root's job, that process may have other
// ids than canny has.
#pragma once

#include <fuse_lowlevel.h>

#include <cstdint>

#include "txn/base/attributes.hpp"

namespace canny::view {

// Returns true if canny is root and the caller is not. The target then does not apply the caller's limits to
// what canny does for the caller.
bool has_dropped_root(fuse_req_t request);

// Returns true if a change by the caller leaves the setgid bit of this entry set. That needs root, or a
// member of the entry's group.
bool may_keep_setgid(fuse_req_t request, const Attributes& entry);

// Returns the setuid and setgid bits that the entry loses when the caller writes to it or changes its owner.
uint32_t set_id_bits_to_clear(fuse_req_t request, const Attributes& entry);

}  // namespace canny::view
