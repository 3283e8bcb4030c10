// Tests the descriptors that hold a job's file locks.
#include "stagers/view/locks.hpp"
#include "tests/unit/catch.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

namespace canny::view {

TEST_CASE("a job that waits for a file lock does not look like progress to the watchdog") {
  const File file(Storage::real(), ::memfd_create("direct", MFD_CLOEXEC), "direct");
  const File* direct = GENERATE(true, false) ? &file : nullptr;
  const uint64_t progress = activity::counts().progress;

  const LockHandle holder(direct, nullptr);
  const LockHandle waiter(direct, &holder);
  REQUIRE(holder.lock_file(LOCK_EX | LOCK_NB) == 0);
  REQUIRE(waiter.lock_file(LOCK_EX | LOCK_NB) == EAGAIN);
  struct flock range = {.l_type = F_WRLCK};
  REQUIRE(holder.lock_range(F_OFD_SETLK, range) == 0);
  REQUIRE(waiter.lock_range(F_OFD_SETLK, range) == EAGAIN);

  REQUIRE(activity::counts().progress == progress);
}

}  // namespace canny::view
