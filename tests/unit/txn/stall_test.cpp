// What is kept of a job's output when the target fails at its end, and something else fails as well.
#include <fcntl.h>

#include <catch2/catch.hpp>

#include "tests/unit/txn/playground.hpp"
#include "txn/storage/forwarding_storage.hpp"
#include "txn/export/export.hpp"

namespace canny::test {
namespace {

class FailingDisk final : public ForwardingStorage {
 public:
  FailingDisk() : ForwardingStorage(Storage::real()) {}

  std::atomic<bool> refuses_files = false;
  std::atomic<bool> refuses_renames = false;

  int open(int directory, Name name, int flags, uint32_t permissions) override {
    return refuses_files && (flags & O_CREAT) != 0
               ? -EDQUOT
               : ForwardingStorage::open(directory, name, flags, permissions);
  }
  int rename(int directory, Name name, int new_directory, Name new_name) override {
    return refuses_renames ? -EIO : ForwardingStorage::rename(directory, name, new_directory, new_name);
  }
};

void write_until_the_target_fails(Transaction& transaction, FailingDisk& target) {
  const Script job(transaction);
  job.write("early", "shipped");
  job.wait_for_shipper();
  target.refuses_files = true;
  job.write("late", "not shipped");
}

TEST_CASE("what has shipped is kept for export even if scratch cannot keep the rest") {
  const Playground playground;
  FailingDisk disk;
  TransactionOptions options = playground.options(disk);
  options.writer = WriterKind::job;
  options.target.local_storage = &disk;
  {
    Transaction transaction(options);
    write_until_the_target_fails(transaction, disk);
    REQUIRE_THROWS_AS(transaction.commit(), IoError);
    REQUIRE((transaction.status() == TransactionStatus::stalled && transaction.saved_in().empty()));
  }
  const Recovery recovery = recover(playground.where(), Takeover::on_proof).at(0);
  REQUIRE(recovery.result == Recovery::Result::held);
  const std::string& id = recovery.transaction.id;
  REQUIRE_THROWS_AS(commit_held(playground.where(), id, {}), Error);
  REQUIRE(playground.visible().empty());

  Transaction copy(playground.options());
  export_outputs(playground.where(), id, std::nullopt, copy.workspace(), root_inode);
  copy.commit();
  REQUIRE(playground.visible() == Tree{{"early", "100644 shipped"}});
}

TEST_CASE("a transaction counts as stalled even if the target could not be told so") {
  const Playground playground;
  FailingDisk target;
  Transaction transaction(playground.options(target));
  write_until_the_target_fails(transaction, target);
  target.refuses_renames = true;
  REQUIRE_THROWS_AS(transaction.commit(), IoError);
  REQUIRE(list_transactions(playground.where()).at(0).state == State::stalled);
}

}  // namespace
}  // namespace canny::test
