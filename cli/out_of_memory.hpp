// What canny does when an allocation fails, as under `ulimit -v`.
#pragma once

namespace canny {

// Sets some memory aside, which is freed when std::bad_alloc is first thrown, so that the transaction can
// still be ended in order. Where that exception cannot be handled, the process exits with a message, as in a
// crash.
void prepare_for_lack_of_memory();

}  // namespace canny
