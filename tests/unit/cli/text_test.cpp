// Tests how canny parses the values that people type, and formats the text that they read.
#include "job/text/format.hpp"

#include <sys/stat.h>

#include <random>

#include "cli/report/json.hpp"
#include "cli/report/timings.hpp"
#include "cli/settings/spelling.hpp"
#include "cli/settings/values.hpp"
#include "tests/unit/catch.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"

namespace canny {

using namespace std::chrono_literals;

TEST_CASE("sizes are read as people type them") {
  for (const char* text :
       {"10G", "10g", "10 GiB", "10\u00a0GiB", " 10Gi ", "10240M", "10737418240", "10737418240 bytes"}) {
    CHECK(parse_size(text) == 10 * gib);
  }
  CHECK(parse_size("1.5t") == 1536 * gib);
  CHECK(parse_size("10 GB") == 10'000'000'000);
  for (const char* text :
       {"", "G", "-1G", "1,5G", "1,000", "1.2.3G", "10 GiBs", "10X", "1G1", "8E", "1e9", "nan"}) {
    CAPTURE(text);
    CHECK_THROWS_AS(parse_size(text), Error);
  }
}

TEST_CASE("durations are read with units or as Slurm writes them") {
  for (const char* text :
       {"60h", "2.5d", "2d12h", "2 Days 12 hours", "2-12", "2-12:00", "2-12:00:00", "60:00:00"}) {
    CHECK(parse_duration(text) == 60h);
  }
  CHECK(parse_duration("90:30") == 90min + 30s);
  CHECK(parse_duration("0") == 0s);
  for (const char* text : {"", "7", "d", "-7d", "1 month", "2-", "1:2:3:4", "1-2-3", "1:30h", "99999999w"}) {
    CAPTURE(text);
    CHECK_THROWS_AS(parse_duration(text), Error);
  }
}

TEST_CASE("a misspelling finds its word, and nonsense finds none") {
  const std::vector<std::string> words{"scratch", "scratch-limit", "workers", "rescue", "retries"};
  CHECK(closest_match("scrach_limit", words) == "scratch-limit");
  CHECK(closest_match("wrokers", words) == "workers");
  CHECK(closest_match("scratch-dir", words) == "scratch");
  CHECK(!closest_match("colour", words));
}

TEST_CASE("figures are rounded for reading") {
  CHECK(format_count(1'234'567) == "1,234,567");
  CHECK(format_size(999) == "999 B");
  CHECK(format_size(999'600) == "1.0 MB");
  CHECK(format_size(47'200'000) == "47 MB");
  CHECK(format_duration(400ms) == "0.4 s");
  CHECK(format_duration(2500us) == "2.5 ms");
  CHECK(format_duration(30min) == "30 min");
}

TEST_CASE("a suggested command is safe to paste") {
  CHECK(shell_join({"ls", "", "a b", "it's", "$(x)", "a\nb'\xff"}) ==
        R"(ls '' 'a b' 'it'\''s' '$(x)' $'a\nb\'\xff')");
}

TEST_CASE("any name survives escaping and JSON") {
  std::mt19937 random(1);
  const std::string alphabet("\\nxt09af\n\t\"\0\xc3\xa9\xff", 15);
  for (int round = 0; round < 2000; ++round) {
    std::string name(random() % 12, ' ');
    for (char& byte : name) byte = alphabet[random() % alphabet.size()];
    REQUIRE(unescape(Json::parse(Json(escape(name)).dump()).text()) == name);
  }
}

TEST_CASE("a transfer is slow only beside peers of its size") {
  const auto file = [](uint64_t size, Duration time) {
    return Output{.type = S_IFREG, .size = size, .transfer_time = time};
  };
  std::vector<Output> outputs(94, file(100, 4ms));
  outputs.insert(outputs.end(), 4, file(64 * mib, 1s));
  outputs.push_back(file(200, 12ms));
  outputs.push_back(file(64 * mib, 5s));
  outputs.push_back({.type = S_IFDIR, .transfer_time = 9s});

  const TransferTimings timings = timings_of(outputs);
  CHECK(timings.transfers == 100);
  CHECK(timings.p50 == 4ms);
  CHECK(timings.p99 == 1s);
  REQUIRE(timings.slow.size() == 2);
  CHECK(timings.slow[0].output == 99);
  CHECK(timings.slow[0].slowdown == Catch::Approx(5));
  CHECK(timings.slow[1].slowdown == Catch::Approx(3));
}

}  // namespace canny
