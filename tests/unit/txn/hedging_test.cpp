// A file on a slow drive is staged a second time, and every promise holds.
#include <fcntl.h>

#include <thread>

#include "tests/unit/catch.hpp"
#include "tests/unit/txn/test_environment.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/storage/forwarding_storage.hpp"

namespace canny::test {
namespace {

using namespace std::chrono_literals;

// The file that is created as "slow" lies on a drive that stays slow until it is healed.
class SlowDrive final : public ForwardingStorage {
 public:
  SlowDrive() : ForwardingStorage(Storage::real()) {}

  std::atomic<bool> is_sick = true;
  std::atomic<bool> refuses_rivals = false;
  std::atomic<bool> saw_rival = false;
  std::atomic<int64_t> bytes_read_back = 0;

  int open(int directory, Name name, int flags, uint32_t permissions) override {
    const bool is_rival = (flags & O_CREAT) != 0 && is_hidden_name(name);
    if (is_rival) saw_rival = true;
    if (is_rival && refuses_rivals) return -EDQUOT;
    const int fd = ForwardingStorage::open(directory, name, flags, permissions);
    if ((flags & O_CREAT) != 0 && name == "slow") slow_inode_ = inode_of(fd);
    return fd;
  }
  int64_t write(int fd, uint64_t offset, std::string_view bytes) override {
    if (is_sick && inode_of(fd) == slow_inode_) std::this_thread::sleep_for(500ms);
    return ForwardingStorage::write(fd, offset, bytes);
  }
  int64_t read(int fd, uint64_t offset, std::span<char> buffer) override {
    const int64_t count = ForwardingStorage::read(fd, offset, buffer);
    if (inode_of(fd) == slow_inode_) bytes_read_back += count;
    return count;
  }

  void wait_for_rival() const {
    for (const Clock::time_point start = Clock::now(); !saw_rival && since(start) < 1min;)
      std::this_thread::sleep_for(1ms);
    REQUIRE(saw_rival);
  }

 private:
  uint64_t inode_of(int fd) {
    Attributes attributes;
    ForwardingStorage::stat(fd, "", Freshness::cached, attributes);
    return attributes.inode_number;
  }

  std::atomic<uint64_t> slow_inode_ = 0;
};

std::string bytes_from(char first, size_t size) {
  std::string bytes(size, '\0');
  for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(first + i % 23);
  return bytes;
}

// A transaction in which three files have shipped at the usual speed.
struct Race {
  Race() {
    job.make("d", {S_IFDIR | 0755});
    for (const char* peer : {"d/1", "d/2", "d/3"}) job.write(peer, body);
    job.wait_for_shipper();
  }

  TransactionOptions options() {
    TransactionOptions all = environment.options(drive);
    all.target.workers.fixed = 4;
    all.target.retry_timeout = 10s;  // The refusal of a second copy may come during the drain.
    return all;
  }

  void require_committed(const std::string& slow) {
    transaction.commit();
    const std::string peer = "100644 " + body;
    // In parentheses, so that a failure does not print megabytes.
    REQUIRE((environment.visible() ==
             Tree{{"d", "40755 "}, {"d/1", peer}, {"d/2", peer}, {"d/3", peer}, {"d/slow", slow}}));
    REQUIRE(environment.hidden().empty());
  }

  const std::string body = bytes_from('a', 6 * mib);
  const TestEnvironment environment;
  SlowDrive drive;
  Transaction transaction{options()};
  const JobScript job{transaction};
};

TEST_CASE_METHOD(Race, "a straggler's second copy is published, with its attributes", "[hedging]") {
  {
    const OpenFile file =
        transaction.workspace().create(job.id("d"), "slow", {S_IFREG | 0644}, Access::write);
    file.write(0, body);
    job.set("d/slow", {.permissions = 0400, .modified = fixed_mtime});
  }
  require_committed("100400 " + body + " timed");
  REQUIRE(transaction.statistics().hedges_won == 1);
  REQUIRE(transaction.statistics().hedged_bytes == body.size());
}

TEST_CASE_METHOD(Race, "the second copy gets what has left scratch from the first", "[hedging]") {
  const std::string head = bytes_from('A', 512 * kib);
  job.write("d/slow", head);
  job.wait_for_shipper();
  job.write("d/slow", body, Access::append);
  require_committed("100644 " + head + body);
  REQUIRE(transaction.statistics().hedges_won == 1);
  REQUIRE(drive.bytes_read_back == static_cast<int64_t>(head.size()));
}

TEST_CASE_METHOD(Race, "a change during the race is not lost", "[hedging]") {
  job.write("d/slow", body);
  drive.wait_for_rival();
  job.write_at("d/slow", 0, "changed");
  drive.is_sick = false;
  require_committed("100644 changed" + body.substr(7));
}

TEST_CASE_METHOD(Race, "the first copy goes on where there is no room for a second", "[hedging]") {
  drive.refuses_rivals = true;
  job.write("d/slow", body);
  drive.wait_for_rival();
  drive.is_sick = false;
  require_committed("100644 " + body);
  REQUIRE(transaction.statistics().hedges_won == 0);
}

TEST_CASE_METHOD(Race, "a rollback during the race leaves neither copy", "[hedging]") {
  job.write("d/slow", body);
  drive.wait_for_rival();
  transaction.rollback();
  REQUIRE(environment.visible().empty());
  REQUIRE(environment.hidden().empty());
}

}  // namespace
}  // namespace canny::test
