// What libfuse's interface of paths hides: which of the kernel's requests an operation serves.
#pragma once

#include <fuse.h>

namespace slowfs {

// Serves the mounted file system until it is unmounted, and then ends the process. Only an operation may call
// the functions below.
[[noreturn]] void serve_requests(fuse* session);

// libfuse asks for attributes in the same way for the lookup of a name, for a forced stat and after a change.
bool request_is_lookup();

// Makes the kernel ask again for the attributes of the inode that the request is about.
void expire_kernel_attributes();

}  // namespace slowfs
