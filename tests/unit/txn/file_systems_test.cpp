// The calls that canny makes or leaves out because of the type of the target's file system.
#include <fcntl.h>

#include <boost/filesystem/operations.hpp>
#include <future>

#include "tests/unit/catch.hpp"
#include "tests/unit/txn/fault_sweep.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/exec/tree_walk.hpp"
#include "txn/ship/file_creator.hpp"
#include "txn/storage/forwarding_storage.hpp"

namespace canny::test {
namespace {

namespace fs = boost::filesystem;

constexpr uint64_t nfs = 0x6969;
constexpr uint64_t lustre = 0x0bd00bd0;
constexpr uint64_t beegfs = 0x19830326;
constexpr uint64_t xfs = 0x58465342;

// Reports another type of file system, and counts some calls.
class DisguisedStorage final : public ForwardingStorage {
 public:
  explicit DisguisedStorage(uint64_t magic) : ForwardingStorage(Storage::real()), magic_(magic) {}

  std::atomic<size_t> renames_between_directories = 0;
  std::atomic<size_t> links_between_directories = 0;
  std::atomic<size_t> exclusive_creates = 0;
  std::atomic<size_t> syncs = 0;
  // This counts lookups of files after the first unlink, which may make an NFS client drop its cached names.
  std::atomic<size_t> lookups = 0;
  std::shared_future<void> may_create_slots;  // If this is set, each create of a file in a slot waits for it.
  std::optional<uint64_t> inode_on_another_device;
  std::optional<uint64_t> full_directory;  // The directory with this inode number takes no subdirectory.

  int file_system_type(int /*fd*/, uint64_t& result) override {
    result = magic_;
    return 0;
  }
  int stat(int directory, Name name, Freshness freshness, Attributes& result) override {
    const int error = ForwardingStorage::stat(directory, name, freshness, result);
    if (error == 0 && result.is_file() && freshness == Freshness::cached_only && has_unlinked_) ++lookups;
    if (result.inode_number == inode_on_another_device) ++result.device;
    return error;
  }
  int open(int directory, Name name, int flags, uint32_t permissions) override {
    if ((flags & O_CREAT) != 0 && is_hidden_name(name) && may_create_slots.valid()) may_create_slots.wait();
    if ((flags & O_EXCL) != 0) ++exclusive_creates;
    return ForwardingStorage::open(directory, name, flags, permissions);
  }
  int make_directory(int directory, Name name, uint32_t permissions) override {
    const bool is_refused = inode_of(directory) == full_directory;
    return is_refused ? -EMLINK : ForwardingStorage::make_directory(directory, name, permissions);
  }
  int unlink(int directory, Name name) override {
    has_unlinked_ = true;
    return ForwardingStorage::unlink(directory, name);
  }
  int sync(int fd) override {
    ++syncs;
    return ForwardingStorage::sync(fd);
  }
  int link(int directory, Name name, int new_directory, Name new_name) override {
    if (inode_of(directory) != inode_of(new_directory)) ++links_between_directories;
    return ForwardingStorage::link(directory, name, new_directory, new_name);
  }
  int rename(int directory, Name name, int new_directory, Name new_name) override {
    if (inode_of(directory) != inode_of(new_directory)) ++renames_between_directories;
    return ForwardingStorage::rename(directory, name, new_directory, new_name);
  }

 private:
  static uint64_t inode_of(int fd) { return MetadataHandle(Storage::real(), fd, "").stat().inode_number; }

  const uint64_t magic_;
  std::atomic<bool> has_unlinked_ = false;
};

// This many files give a directory two shards for their old versions.
constexpr size_t many = 128;

std::string nth_file(size_t n) { return "d/" + std::to_string(n); }

void put_many_files(const TestEnvironment& environment) {
  for (size_t n = 0; n < many; ++n) environment.put(nth_file(n), "old " + std::to_string(n));
}

// Half of the files are rewritten, and half are removed and created again.
void replace_many_files(Transaction& transaction) {
  const JobScript job(transaction);
  for (size_t n = 0; n < many; ++n) {
    if (n % 2 == 0) job.remove(nth_file(n));
    job.write(nth_file(n), "new " + std::to_string(n));
    job.wait_for_shipper();  // No queue builds up, so the new files get no shards.
  }
}

Tree many_new_files() {
  Tree tree{{"d", "40755 "}};
  for (size_t n = 0; n < many; ++n) tree[nth_file(n)] = "100644 new " + std::to_string(n);
  return tree;
}

void hold_many_files(const TestEnvironment& environment, Storage& storage) {
  Transaction transaction(environment.options(storage));
  replace_many_files(transaction);
  transaction.hold();
}

// No file is created until all are written, so enough of them wait for the directory to get shards.
void commit_with_full_queue(const TestEnvironment& environment, DisguisedStorage& storage) {
  std::promise<void> all_written;
  storage.may_create_slots = all_written.get_future();
  Transaction transaction(environment.options(storage));
  {
    const ScopeExit release([&] { all_written.set_value(); });
    for (size_t n = 0; n < 2 * many; ++n) JobScript(transaction).write(nth_file(n), "new");
  }
  transaction.commit();
}

TEST_CASE("a full directory is published with renames between directories, except on Lustre") {
  const uint64_t type = GENERATE(xfs, lustre);
  const TestEnvironment environment;
  put_many_files(environment);
  DisguisedStorage storage(type);
  commit_with_full_queue(environment, storage);
  REQUIRE(environment.visible().size() == 1 + 2 * many);
  REQUIRE((storage.renames_between_directories == 0) == (type == lustre));
  REQUIRE((storage.links_between_directories == 0) == (type == lustre));
}

TEST_CASE("many old versions are kept in shards, except where links between directories may be refused") {
  const uint64_t type = GENERATE(xfs, beegfs);
  const TestEnvironment environment;
  put_many_files(environment);
  DisguisedStorage storage(type);
  Transaction transaction(environment.options(storage));
  replace_many_files(transaction);
  transaction.commit();
  REQUIRE(environment.visible() == many_new_files());
  REQUIRE(environment.hidden().empty());
  REQUIRE(storage.links_between_directories == (type == xfs ? many : 0));
  REQUIRE(storage.renames_between_directories == 0);
}

TEST_CASE("a directory that refuses shards is filled and overwritten without them") {
  const TestEnvironment environment;
  put_many_files(environment);
  DisguisedStorage storage(xfs);
  storage.full_directory = Directory::open(storage, environment.target).at("d").stat().inode_number;
  commit_with_full_queue(environment, storage);
  REQUIRE(std::ranges::count(environment.visible(), "100644 new", &Tree::value_type::second) == 2 * many);
  REQUIRE(environment.hidden().empty());
}

TEST_CASE("a held transaction commits after a purge has removed its empty shards") {
  const TestEnvironment environment;
  put_many_files(environment);
  hold_many_files(environment, Storage::real());
  size_t purged = 0;
  for (const std::string& path : environment.hidden())
    purged += ::rmdir((environment.target / path).c_str()) == 0 ? 1 : 0;
  REQUIRE(purged == 2);
  commit_held(environment.target_options(), only_id(environment), {});
  REQUIRE(environment.visible() == many_new_files());
  REQUIRE(environment.hidden().empty());
}

TEST_CASE("a commit with old versions in shards survives any fault", "[faults]") {
  const auto hold = [](const TestEnvironment& environment, FaultyStorage& storage,
                       ReportedOutcome& reported) {
    hold_many_files(environment, storage);
    reported.held = true;
  };
  fail_every_call(
      {.make_old_tree = put_many_files, .new_tree = many_new_files(), .stride = 32, .min_stride = 199}, hold,
      commit_held_transaction);
}

TEST_CASE("a commit that changes nothing survives any fault", "[faults]") {
  const auto commit = [](const TestEnvironment& environment, FaultyStorage& storage,
                         ReportedOutcome& reported) {
    Transaction transaction(environment.options(storage));
    transaction.commit();
    reported.committed = true;
  };
  fail_every_call(
      {[](const TestEnvironment& environment) { environment.put("kept", "old"); }, {{"kept", "100644 old"}}},
      {}, commit);
}

TEST_CASE("a local directory that has not been surveyed is never committed as empty") {
  const TestEnvironment environment;
  TransactionOptions options = environment.options(Storage::real());
  options.has_local_directory = true;
  Transaction transaction(options);
  REQUIRE_THROWS_WITH(transaction.commit(),
                      Catch::Matchers::ContainsSubstring("has not taken in all of the job's files"));
}

TEST_CASE("a directory needs no sync on NFS, but does on a file system that is mounted below") {
  const TestEnvironment environment;
  fs::create_directory(environment.target / "mounted");
  DisguisedStorage storage(nfs);
  const Directory root = Directory::open(storage, environment.target);
  storage.inode_on_another_device = root.at("mounted").stat().inode_number;
  root.sync();
  REQUIRE(storage.syncs == 0);
  root.open_directory("mounted").sync();
  REQUIRE(storage.syncs == 1);
}

TEST_CASE("only on NFS are the names of a full directory looked up before they are deleted") {
  const uint64_t type = GENERATE(xfs, nfs);
  const TestEnvironment environment;
  put_many_files(environment);
  DisguisedStorage storage(type);
  OpenTarget target(environment.options(storage).target);
  const std::vector<WalkRoot> roots{{[&] { return target.root_ref(); }, 0, "d", S_IFDIR}};
  REQUIRE(delete_trees(target, roots, OnUnwritableDirectory::respect).empty());
  REQUIRE(environment.visible().empty());
  REQUIRE(storage.lookups == (type == nfs ? many - 1 : 0));
}

TEST_CASE("on NFS a create is exclusive only for a read-only file, or where two names may mean one file") {
  const TestEnvironment environment;
  DisguisedStorage storage(nfs);
  const Directory root = Directory::open(storage, environment.target);
  FileCreator creator(root, "0123456789ab");
  creator.create(root, "plain", 0644).close();
  REQUIRE(storage.exclusive_creates == 0);
  creator.create(root, "caf\xc3\xa9", 0644).close();
  REQUIRE(storage.exclusive_creates == 1);
  creator.create(root, "read-only", 0444).close();
  REQUIRE(storage.exclusive_creates == 2);

  fs::create_directory(environment.target / ".CANNY-0123456789AB");  // A server that ignores case finds this.
  FileCreator(root, "0123456789ab").create(root, "other", 0644).close();
  REQUIRE(storage.exclusive_creates == 3);
}

TEST_CASE("on NFS a create never returns a file that was there") {
  const TestEnvironment environment;
  const Path name = environment.target / "name";
  const std::string difference = GENERATE("size", "links", "mode", "ctime");
  environment.put("name", difference == "size" ? "bytes" : "");
  if (difference == "links") fs::create_hard_link(name, environment.target / "other");
  if (difference == "ctime") fs::last_write_time(name, fixed_mtime.seconds);
  DisguisedStorage storage(nfs);
  const Directory root = Directory::open(storage, environment.target);
  const File planted = root.open_file("name", O_RDONLY);
  const std::string before = planted.read_all();

  FileCreator(root, "0123456789ab")
      .create(root, "name", difference == "mode" ? 0600 : 0644)
      .write(0, "secret");
  REQUIRE(planted.read_all() == before);
  REQUIRE(root.open_file("name", O_RDONLY).read_all() == "secret");
}

}  // namespace
}  // namespace canny::test
