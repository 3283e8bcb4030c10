// What a commit makes of changes that somebody else made to the target meanwhile.
#include <boost/filesystem/operations.hpp>
#include <catch2/catch.hpp>
#include <fstream>
#include <mutex>

#include "tests/unit/txn/playground.hpp"
#include "txn/storage/forwarding_storage.hpp"

namespace canny::test {
namespace {

namespace fs = boost::filesystem;

std::string held(const Playground& playground, const std::function<void(const Script&)>& job) {
  Transaction transaction(playground.options());
  job(Script(transaction));
  transaction.hold();
  return transaction.id();
}

void publish(const Playground& playground, const std::string& id, OnConflict policy = OnConflict::fail) {
  commit_held(playground.where(), id, {.on_conflict = policy});
  REQUIRE(playground.hidden().empty());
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
  const Playground playground;
  playground.put("f", "old");
  Caching storage;
  Transaction transaction(playground.options(storage));
  Script(transaction).write("f", "mine");
  playground.put("f", "theirs");
  REQUIRE_THROWS_AS(transaction.commit(), Conflict);
  REQUIRE(playground.visible() == Tree{{"f", "100644 theirs"}});
}

TEST_CASE("an edit of part of a file is never laid over somebody else's version") {
  const Playground playground;
  playground.put("f", "0123456789");
  const std::string id = held(playground, [](const Script& job) { job.write_at("f", 7, "X"); });
  playground.put("f", "new");
  REQUIRE_THROWS_AS(publish(playground, id, OnConflict::mine), Conflict);
  publish(playground, id, OnConflict::theirs);
  REQUIRE(playground.visible() == Tree{{"f", "100644 new"}});
}

TEST_CASE("a file that was renamed into place, or made anew, does not merge as an append") {
  const Playground playground;
  const bool is_renamed = GENERATE(false, true);
  if (!is_renamed) playground.put("result", "old");
  const std::string id = held(playground, [&](const Script& job) {
    if (!is_renamed) job.remove("result");
    job.write(is_renamed ? "draft" : "result", "mine", Access::append);
    if (is_renamed) job.rename("draft", "result");
  });
  playground.put("result", "theirs");
  REQUIRE_THROWS_AS(publish(playground, id), Conflict);
  publish(playground, id, OnConflict::theirs);
  REQUIRE(playground.visible() == Tree{{"result", "100644 theirs"}});
}

TEST_CASE("giving up a move keeps what it was to replace") {
  const Playground playground;
  playground.put("a/f", "a");
  playground.put("b/deep/f", "b");
  const std::string id = held(playground, [](const Script& job) {
    for (const char* path : {"b/deep/f", "b/deep", "b"}) job.remove(path);
    job.rename("a", "b");
  });
  fs::rename(playground.target / "a", playground.target / "theirs");
  const Tree before = playground.visible();
  publish(playground, id, OnConflict::theirs);
  REQUIRE(playground.visible() == before);
}

TEST_CASE("a private directory stays private when it merges") {
  const Playground playground;
  const std::string id = held(playground, [](const Script& job) {
    job.make("d", {S_IFDIR | 0700});
    job.write("d/secret", "s");
  });
  playground.put("d/theirs", "t");
  publish(playground, id);
  REQUIRE(playground.visible() == Tree{{"d", "40700 "}, {"d/secret", "100644 s"}, {"d/theirs", "100644 t"}});
}

TEST_CASE("an edit that agrees with somebody else's still gets its mode") {
  const Playground playground;
  playground.put("f", "0123456789");
  const std::string id = held(playground, [](const Script& job) {
    job.write_at("f", 7, "X");
    job.set("f", {.permissions = 0600});
  });
  playground.put("f", "0123456X89");
  fs::last_write_time(playground.target / "f", 1);
  publish(playground, id);
  REQUIRE(playground.visible() == Tree{{"f", "100600 0123456X89"}});
}

TEST_CASE("a held tree that has lost a file is committed only on request") {
  const Playground playground;
  const std::string id = held(playground, [](const Script& job) {
    job.make("d", {S_IFDIR | 0755});
    job.write("d/kept", "k");
    job.write("d/purged", "p");
  });
  for (const std::string& slot : playground.hidden()) fs::remove(playground.target / slot / "purged");
  REQUIRE_THROWS_WITH(publish(playground, id), Catch::Contains("d/purged"));
  publish(playground, id, OnConflict::theirs);
  REQUIRE(playground.visible() == Tree{{"d", "40755 "}, {"d/kept", "100644 k"}});
}

TEST_CASE("undoing an append never cuts off what somebody else appended") {
  const Playground playground;
  playground.put("log", "old");
  const std::string id = held(playground, [](const Script& job) {
    job.write("log", " mine", Access::append);
    job.write("marker", "");
  });
  Interrupted storage(playground.target / "log");
  REQUIRE_THROWS_AS(commit_held(playground.where(storage), id, {}), IoError);
  roll_back(playground.where(), id, Takeover::on_proof);
  REQUIRE(playground.visible() == Tree{{"log", "100644 old mine theirs"}});
}

TEST_CASE("a checkpoint does not pass off somebody else's change as seen") {
  const Playground playground;
  playground.put("f", "v1");
  fs::last_write_time(playground.target / "f", 1);
  Transaction transaction(playground.options());
  const Script job(transaction);
  job.set("f", {.permissions = 0640});
  playground.put("f", "v2");
  transaction.checkpoint();
  job.write("f", "v1 and more");
  REQUIRE_THROWS_AS(transaction.commit(), Conflict);
  REQUIRE(playground.visible() == Tree{{"f", "100640 v2"}});
}

}  // namespace
}  // namespace canny::test
