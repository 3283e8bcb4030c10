// What is kept of a job's output when the target fails at its end, and something else fails as well.
#include <fcntl.h>

#include "tests/unit/catch.hpp"
#include "tests/unit/txn/test_environment.hpp"
#include "txn/export/export.hpp"
#include "txn/export/transaction_output.hpp"
#include "txn/storage/forwarding_storage.hpp"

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
  const JobScript job(transaction);
  job.write("early", "shipped");
  job.wait_for_shipper();
  target.refuses_files = true;
  job.write("late", "not shipped");
}

TEST_CASE("what has shipped is kept for export even if scratch cannot keep the rest") {
  const TestEnvironment environment;
  FailingDisk disk;
  TransactionOptions options = environment.options(disk);
  options.writer = WriterKind::job;
  options.target.local_storage = &disk;
  {
    Transaction transaction(options);
    write_until_the_target_fails(transaction, disk);
    REQUIRE_THROWS_AS(transaction.commit(), IoError);
    REQUIRE((transaction.status() == TransactionStatus::stalled && transaction.saved_in().empty()));
  }
  const Recovery recovery = recover(environment.target_options(), Takeover::if_proven_dead).at(0);
  REQUIRE(recovery.result == Recovery::Result::held);
  const std::string& id = recovery.transaction.id;
  REQUIRE_THROWS_AS(commit_held(environment.target_options(), id, {}), Error);
  REQUIRE(environment.visible().empty());

  Transaction copy(environment.options());
  export_outputs(TransactionOutput(environment.target_options(), id, std::nullopt), {}, {copy.workspace()});
  copy.commit();
  REQUIRE(environment.visible() == Tree{{"early", "100644 shipped"}});
}

TEST_CASE("a transaction counts as stalled even if the target could not be told so") {
  const TestEnvironment environment;
  FailingDisk target;
  Transaction transaction(environment.options(target));
  write_until_the_target_fails(transaction, target);
  target.refuses_renames = true;
  REQUIRE_THROWS_AS(transaction.commit(), IoError);
  REQUIRE(list_transactions(environment.target_options()).at(0).state == ManifestState::stalled);
}

}  // namespace
}  // namespace canny::test
