// How much of a large file is sent between two syncs.
#include <thread>

#include "tests/unit/catch.hpp"
#include "tests/unit/txn/test_environment.hpp"
#include "txn/storage/forwarding_storage.hpp"

namespace canny::test {
namespace {

// As on NFS, writes return at once, and the wait comes in the sync. Only the first is slow.
class SlowFirstSync final : public ForwardingStorage {
 public:
  SlowFirstSync() : ForwardingStorage(Storage::real()) {}

  std::vector<uint64_t> batches;  // one worker changes it

  int64_t write(int fd, uint64_t offset, std::string_view bytes) override {
    if (bytes.size() >= 64 * kib) {
      file_ = fd;
      unsynced_ += bytes.size();
    }
    return ForwardingStorage::write(fd, offset, bytes);
  }
  int sync(int fd) override {
    if (fd == file_ && unsynced_ > 0) {
      batches.push_back(unsynced_.exchange(0));
      if (batches.size() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(2100));
    }
    return ForwardingStorage::sync(fd);
  }

 private:
  std::atomic<int> file_ = -1;
  std::atomic<uint64_t> unsynced_ = 0;
};

TEST_CASE("a long sync makes the next batch smaller, so that a slow target shows progress") {
  const TestEnvironment environment;
  SlowFirstSync storage;
  Transaction transaction(environment.options(storage));
  const JobScript job(transaction);
  job.write("large", std::string(24 * mib, 'x'));
  job.wait_for_shipper();
  transaction.commit();
  REQUIRE(storage.batches.at(1) <= 4 * mib);
}

}  // namespace
}  // namespace canny::test
