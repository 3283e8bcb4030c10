// Handles a failed allocation, as happens under `ulimit -v`.
#pragma once

namespace canny {

// Reserves some memory, and frees it when std::bad_alloc is first thrown, so that the transaction can still
// end cleanly. If that exception is not caught, the process prints a message and exits, and leaves the target
// as a crash would.
void install_out_of_memory_handler();

}  // namespace canny
