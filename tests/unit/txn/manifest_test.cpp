#include <random>

#include "tests/unit/catch.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/format/frame.hpp"
#include "txn/format/record_fields.hpp"
#include "txn/format/records.hpp"
#include "txn/format/state.hpp"

namespace canny {
namespace {

const std::string sample_id = "abcdef012345";

struct Sample {
  std::string bytes = manifest_signature();
  size_t synced = 0;  // where its seal starts
  size_t sealed = 0;  // and ends

  Sample() {
    encode(ManifestHeader{.id = sample_id, .job = {"run", {"a\n\xff"}}}, bytes);
    encode(OutputRecord{.id = 2, .parent = root_inode, .name = "first \xfe"}, bytes);
    encode_sync_marker(synced = bytes.size(), bytes);
    sealed = bytes.size();
    encode(OutputRecord{.id = 3, .parent = root_inode, .name = "second"}, bytes);
  }
};

bool is_refused(const std::string& bytes) {
  try {
    decode_manifest(bytes, WithOutputs::yes);
    return false;
  } catch (const Error& error) {
    return error.kind() == ErrorKind::bad_data;
  }
}

TEST_CASE("a manifest keeps any bytes in a name") {
  const ManifestContents contents = decode_manifest(Sample().bytes, WithOutputs::yes);
  REQUIRE(contents.header->job.command.at(0) == "a\n\xff");
  REQUIRE(contents.outputs.at(2).name == "first \xfe");
  REQUIRE(contents.outputs.size() == 2);
}

TEST_CASE("a tail that is cut off, zeroed or garbage is ignored") {
  const Sample sample;
  std::minstd_rand random(1);
  for (size_t cut = sample.synced; cut < sample.bytes.size(); ++cut) {
    std::string garbage(100, '\0');
    for (char& byte : garbage) byte = static_cast<char>(random() | 0x80U);
    for (const std::string& tail : {std::string(), std::string(100, '\0'), garbage}) {
      const ManifestContents contents = decode_manifest(sample.bytes.substr(0, cut) + tail, WithOutputs::yes);
      REQUIRE(contents.outputs.contains(2));
      REQUIRE(contents.length >= sample.synced);
    }
  }
}

TEST_CASE("no output is lost wherever a second recording of the outputs is cut off") {
  std::string bytes = manifest_signature();
  encode(ManifestHeader{.id = "0123456789ab"}, bytes);
  const auto record = [&](InodeId id) {
    encode(OutputRecord{.id = id, .parent = root_inode, .name = "f"}, bytes);
  };
  for (const InodeId id : {2, 3, 4}) record(id);
  const size_t first_end = bytes.size();
  encode_output_restart(bytes);
  for (const InodeId id : {2, 3}) record(id);
  encode_output_log("", bytes);

  for (size_t length = first_end; length < bytes.size(); ++length)
    REQUIRE(decode_manifest(bytes.substr(0, length), WithOutputs::yes).outputs.size() == 3);
  CHECK(decode_manifest(bytes, WithOutputs::yes).outputs.size() == 2);
}

TEST_CASE("damage to any synced byte of a manifest is refused") {
  const Sample sample;
  for (size_t at = 0; at < sample.synced; ++at) {
    std::string bytes = sample.bytes.substr(0, sample.sealed);
    bytes[at] ^= 0x10;
    INFO("byte " << at);
    REQUIRE(is_refused(bytes));
  }
}

TEST_CASE("a manifest of a later version is refused") {
  REQUIRE_THROWS_WITH(decode_manifest("canny manifest 3\n", WithOutputs::no),
                      Catch::Matchers::ContainsSubstring("version 3"));
}

TEST_CASE("an unknown record is skipped if it is marked as optional, and refused otherwise") {
  std::string optional = Sample().bytes;
  append_frame(optional, 'z', std::string("from a later release"));
  encode(OutputRecord{.id = 4, .parent = root_inode, .name = "after"}, optional);
  REQUIRE(decode_manifest(optional, WithOutputs::yes).outputs.at(4).name == "after");

  std::string required = Sample().bytes;
  append_frame(required, 'Z', std::string("from a later release"));
  REQUIRE_THROWS_WITH(decode_manifest(required, WithOutputs::yes),
                      Catch::Matchers::ContainsSubstring("type 'Z'"));
}

// A Spot as a later release might store it.
struct LongerSpot {
  EntryIndex directory = 0;
  std::string name;
  std::string note = "none";
};
auto stored_fields(MaybeConst<LongerSpot> auto& v) { return std::tie(v.directory, v.name); }
auto added_fields(MaybeConst<LongerSpot> auto& v) { return std::tie(v.note); }

TEST_CASE(
    "fields that a reader does not know are ignored, and those that a writer did not know keep their "
    "defaults") {
  std::string longer;
  Encoder(longer).put(std::vector<LongerSpot>{{1, "a", std::string(300, 'x')}, {2, "b", "y"}});
  REQUIRE(Decoder(longer, format_version).take<std::vector<EntryLocation>>() ==
          std::vector<EntryLocation>{{1, "a"}, {2, "b"}});

  std::string shorter;
  Encoder(shorter).put(std::vector<EntryLocation>{{1, "a"}, {2, "b"}});
  const auto read = Decoder(shorter, format_version).take<std::vector<LongerSpot>>();
  REQUIRE(read.at(0).note == "none");
  REQUIRE(read.at(1).name == "b");
}

TEST_CASE("a manifest of version 1 can be continued in version 2") {
  std::string bytes = "canny manifest 1\n";
  const auto append_record = [&](char type, const std::string& payload) {
    const size_t start = bytes.size();
    finish_frame(bytes.append(frame_header_size, '\0').append(payload), start, type);
  };
  append_record('H', "\x0c" + sample_id + std::string(10, '\0'));
  append_record('D', "\xac\x02\x01\x03out\x01");
  encode_upgrade(bytes);
  encode(DirectoryRecord{301, 300, "below"}, bytes);
  const ManifestContents contents = decode_manifest(bytes, WithOutputs::no);
  REQUIRE(contents.directories.at(300).name == "out");
  REQUIRE(contents.directories.at(301).name == "below");
}

TEST_CASE("a plan can name nothing outside its target, and delete only its own slots") {
  const auto manifest_with = [](PlanEntry entry) {
    Plan plan;
    plan.entries.push_back({.type = S_IFDIR});
    plan.entries.push_back(std::move(entry));
    std::string bytes = Sample().bytes;
    encode_plan(plan, bytes);
    return bytes;
  };
  const EntryLocation slot{0, slot_name(sample_id, 7)};
  REQUIRE(!is_refused(manifest_with({.action = PlanAction::remove, .from = {0, "f"}, .slot = slot})));
  for (const char* name : {"..", ".", "../f", "/etc", ""}) {
    REQUIRE(is_refused(manifest_with({.action = PlanAction::remove, .from = {0, name}, .slot = slot})));
  }
  REQUIRE(is_refused(manifest_with({.action = PlanAction::discard, .slot = {0, "precious"}})));
  REQUIRE(
      is_refused(manifest_with({.action = PlanAction::discard, .slot = {0, slot_name("ffffffffffff", 7)}})));
  REQUIRE(is_refused(manifest_with({.type = S_IFDIR, .from = {1, "itself"}})));
}

TEST_CASE("a transaction that has begun to publish can be neither dropped nor opened again") {
  const ManifestState from =
      GENERATE(ManifestState::detaching, ManifestState::attaching, ManifestState::unattaching,
               ManifestState::undetaching, ManifestState::done);
  const ManifestState to = GENERATE(ManifestState::dropped, ManifestState::open, ManifestState::stalled);
  REQUIRE_THROWS_WITH(require_allowed_change(sample_id, from, to),
                      Catch::Matchers::ContainsSubstring("cannot go from"));
  REQUIRE_NOTHROW(require_allowed_change(sample_id, from, from));
}

}  // namespace
}  // namespace canny
