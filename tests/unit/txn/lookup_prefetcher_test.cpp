// Looking ahead of a writer that looks up many old files, on a target where each lookup is slow.
#include <thread>

#include "tests/unit/catch.hpp"
#include "tests/unit/txn/test_environment.hpp"
#include "txn/storage/forwarding_storage.hpp"

namespace canny::test {
namespace {

using namespace std::chrono_literals;

class SlowLookups final : public ForwardingStorage {
 public:
  SlowLookups() : ForwardingStorage(Storage::real()) {}

  std::atomic<size_t> of_wanted = 0;
  std::atomic<size_t> of_others = 0;

  int stat(int directory, Name name, Freshness freshness, Attributes& result) override {
    std::this_thread::sleep_for(1ms);
    if (name.starts_with("wanted")) ++of_wanted;
    if (name.starts_with("other")) ++of_others;
    return ForwardingStorage::stat(directory, name, freshness, result);
  }

  void wait_for_others(size_t count) const {
    for (const Clock::time_point start = Clock::now(); of_others < count && since(start) < 1min;)
      std::this_thread::sleep_for(1ms);
    REQUIRE(of_others >= count);
  }
};

constexpr size_t wanted_files = 10;

void make_neighbouring_directories(const TestEnvironment& environment, size_t other_files) {
  for (size_t i = 0; i < wanted_files; ++i) environment.put("first/wanted" + std::to_string(i), "");
  for (size_t i = 0; i < other_files; ++i) environment.put("next/other" + std::to_string(i), "");
  environment.put("last/wanted", "");
}

void look_up_the_wanted(const JobScript& script) {
  for (size_t i = 0; i < wanted_files; ++i) static_cast<void>(script.id("first/wanted" + std::to_string(i)));
  static_cast<void>(script.id("last/wanted"));
}

TEST_CASE("the next directory's files are looked at ahead of the writer, who still sees later changes") {
  const TestEnvironment environment;
  make_neighbouring_directories(environment, 5);
  SlowLookups storage;
  Transaction transaction(environment.options(storage));
  const JobScript script(transaction);
  look_up_the_wanted(script);
  storage.wait_for_others(5);

  environment.put("next/other0", "changed");
  REQUIRE(transaction.workspace().stat(script.id("next/other0")).attributes.size == 7);
}

TEST_CASE("looking ahead reaches two levels below the writer's directory") {
  const TestEnvironment environment;
  make_neighbouring_directories(environment, 0);
  environment.put("next/below/other", "");
  SlowLookups storage;
  Transaction transaction(environment.options(storage));
  look_up_the_wanted(JobScript(transaction));
  storage.wait_for_others(1);
}

TEST_CASE("looking ahead costs at most eight calls for each of the writer's") {
  const TestEnvironment environment;
  make_neighbouring_directories(environment, 500);
  SlowLookups storage;
  {
    Transaction transaction(environment.options(storage));
    look_up_the_wanted(JobScript(transaction));
    storage.wait_for_others(1);
    for (size_t before = 0; std::exchange(before, storage.of_others) != storage.of_others;)
      std::this_thread::sleep_for(50ms);
  }
  const size_t writers_lookups = wanted_files + 3;
  REQUIRE(storage.of_wanted + storage.of_others <= (1 + 8) * writers_lookups);
}

}  // namespace
}  // namespace canny::test
