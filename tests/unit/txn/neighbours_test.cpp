// What a commit makes of changes that somebody else made to the target meanwhile.
#include <boost/filesystem/operations.hpp>
#include <fstream>
#include <mutex>

#include "tests/unit/catch.hpp"
#include "tests/unit/txn/test_environment.hpp"
#include "txn/api/transaction_errors.hpp"
#include "txn/storage/forwarding_storage.hpp"

namespace canny::test {
namespace {

namespace fs = boost::filesystem;

std::string held(const TestEnvironment& environment, const std::function<void(const JobScript&)>& job) {
  Transaction transaction(environment.options());
  job(JobScript(transaction));
  transaction.hold();
  return transaction.id();
}

void publish(const TestEnvironment& environment, const std::string& id,
             OnConflict policy = OnConflict::fail) {
  commit_held(environment.target_options(), id, {.on_conflict = policy});
  REQUIRE(environment.hidden().empty());
}

// Refuses the last rename of a commit, once somebody has appended to the log.
class Interrupted final : public ForwardingStorage {
 public:
  explicit Interrupted(Path log) : ForwardingStorage(Storage::real()), log_(std::move(log)) {}
  int rename(int directory, Name name, int new_directory, Name new_name) override {
    if (new_name != "marker") return ForwardingStorage::rename(directory, name, new_directory, new_name);
    std::ofstream(log_.native(), std::ios::app) << " theirs";
    return -EPERM;
  }

 private:
  Path log_;
};

// Like GlusterFS, answers even a forced stat of a file from its cache, until the file is synced.
class Caching final : public ForwardingStorage {
 public:
  Caching() : ForwardingStorage(Storage::real()) {}

  int stat(int directory, Name name, Freshness freshness, Attributes& result) override {
    const int status = ForwardingStorage::stat(directory, name, freshness, result);
    const std::lock_guard lock(mutex_);
    if (status == 0 && result.is_file())
      result = cache_.try_emplace(result.inode_number, result).first->second;
    return status;
  }
  int sync(int fd) override {
    Attributes synced;
    ForwardingStorage::stat(fd, "", Freshness::fresh, synced);
    const std::lock_guard lock(mutex_);
    cache_.erase(synced.inode_number);
    return 0;
  }

 private:
  std::mutex mutex_;
  std::map<uint64_t, Attributes> cache_;
};

TEST_CASE("somebody else's change is found behind the client's cache") {
  const TestEnvironment environment;
  environment.put("f", "old");
  Caching storage;
  Transaction transaction(environment.options(storage));
  JobScript(transaction).write("f", "mine");
  environment.put("f", "theirs");
  REQUIRE_THROWS_AS(transaction.commit(), Conflict);
  REQUIRE(environment.visible() == Tree{{"f", "100644 theirs"}});
}

TEST_CASE("an edit of part of a file is never laid over somebody else's version") {
  const TestEnvironment environment;
  environment.put("f", "0123456789");
  const std::string id = held(environment, [](const JobScript& job) { job.write_at("f", 7, "X"); });
  environment.put("f", "new");
  REQUIRE_THROWS_AS(publish(environment, id, OnConflict::mine), Conflict);
  publish(environment, id, OnConflict::theirs);
  REQUIRE(environment.visible() == Tree{{"f", "100644 new"}});
}

TEST_CASE("a file that was renamed into place, or made anew, does not merge as an append") {
  const TestEnvironment environment;
  const bool is_renamed = GENERATE(false, true);
  if (!is_renamed) environment.put("result", "old");
  const std::string id = held(environment, [&](const JobScript& job) {
    if (!is_renamed) job.remove("result");
    job.write(is_renamed ? "draft" : "result", "mine", Access::append);
    if (is_renamed) job.rename("draft", "result");
  });
  environment.put("result", "theirs");
  REQUIRE_THROWS_AS(publish(environment, id), Conflict);
  publish(environment, id, OnConflict::theirs);
  REQUIRE(environment.visible() == Tree{{"result", "100644 theirs"}});
}

TEST_CASE("giving up a move keeps what it was to replace") {
  const TestEnvironment environment;
  environment.put("a/f", "a");
  environment.put("b/deep/f", "b");
  const std::string id = held(environment, [](const JobScript& job) {
    for (const char* path : {"b/deep/f", "b/deep", "b"}) job.remove(path);
    job.rename("a", "b");
  });
  fs::rename(environment.target / "a", environment.target / "theirs");
  const Tree before = environment.visible();
  publish(environment, id, OnConflict::theirs);
  REQUIRE(environment.visible() == before);
}

TEST_CASE("a private directory stays private when it merges") {
  const TestEnvironment environment;
  const std::string id = held(environment, [](const JobScript& job) {
    job.make("d", {S_IFDIR | 0700});
    job.write("d/secret", "s");
  });
  environment.put("d/theirs", "t");
  publish(environment, id);
  REQUIRE(environment.visible() == Tree{{"d", "40700 "}, {"d/secret", "100644 s"}, {"d/theirs", "100644 t"}});
}

TEST_CASE("an edit that agrees with somebody else's still gets its mode") {
  const TestEnvironment environment;
  environment.put("f", "0123456789");
  const std::string id = held(environment, [](const JobScript& job) {
    job.write_at("f", 7, "X");
    job.set("f", {.permissions = 0600});
  });
  environment.put("f", "0123456X89");
  fs::last_write_time(environment.target / "f", 1);
  publish(environment, id);
  REQUIRE(environment.visible() == Tree{{"f", "100600 0123456X89"}});
}

TEST_CASE("a held tree that has lost a file is committed only on request") {
  const TestEnvironment environment;
  const std::string id = held(environment, [](const JobScript& job) {
    job.make("d", {S_IFDIR | 0755});
    job.write("d/kept", "k");
    job.write("d/purged", "p");
  });
  for (const std::string& slot : environment.hidden()) fs::remove(environment.target / slot / "purged");
  REQUIRE_THROWS_WITH(publish(environment, id), Catch::Matchers::ContainsSubstring("d/purged"));
  publish(environment, id, OnConflict::theirs);
  REQUIRE(environment.visible() == Tree{{"d", "40755 "}, {"d/kept", "100644 k"}});
}

TEST_CASE("undoing an append never cuts off what somebody else appended") {
  const TestEnvironment environment;
  environment.put("log", "old");
  const std::string id = held(environment, [](const JobScript& job) {
    job.write("log", " mine", Access::append);
    job.write("marker", "");
  });
  Interrupted storage(environment.target / "log");
  REQUIRE_THROWS_AS(commit_held(environment.target_options(storage), id, {}), IoError);
  roll_back(environment.target_options(), id, Takeover::if_proven_dead);
  REQUIRE(environment.visible() == Tree{{"log", "100644 old mine theirs"}});
}

TEST_CASE("a checkpoint does not pass off somebody else's change as seen") {
  const TestEnvironment environment;
  environment.put("f", "v1");
  fs::last_write_time(environment.target / "f", 1);
  Transaction transaction(environment.options());
  const JobScript job(transaction);
  job.set("f", {.permissions = 0640});
  environment.put("f", "v2");
  transaction.checkpoint();
  job.write("f", "v1 and more");
  REQUIRE_THROWS_AS(transaction.commit(), Conflict);
  REQUIRE(environment.visible() == Tree{{"f", "100640 v2"}});
}

}  // namespace
}  // namespace canny::test
