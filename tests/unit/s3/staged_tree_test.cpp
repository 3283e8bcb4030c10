#include "txn/s3/staging/staged_tree.hpp"

#include <algorithm>
#include <array>
#include <random>

#include "tests/unit/catch.hpp"
#include "txn/base/error.hpp"
#include "txn/s3/publish/part_plan.hpp"

namespace canny::s3 {
namespace {

constexpr NodeId file_node = 2;

// Says for each byte of a file which byte of which object it is. A hole is {0, 0}.
using ByteSources = std::vector<std::pair<DataId, uint64_t>>;

StagedTree tree_with_a_file() {
  StagedTree tree;
  tree.apply({.node = file_node, .parent = top_node, .name = "f", .mode = S_IFREG});
  return tree;
}

ByteSources sources_in(const StagedTree& tree) {
  const Node& node = *tree.find(file_node);
  ByteSources sources(node.size);
  for (const DataExtent& extent : StagedTree::extents_within(node, {0, UINT64_MAX})) {
    for (uint64_t i = 0; i < extent.length; ++i)
      sources.at(extent.offset + i) = {extent.object, extent.object_offset + i};
  }
  return sources;
}

std::set<DataId> objects_in(const ByteSources& sources) {
  std::set<DataId> objects;
  for (const auto& [object, offset] : sources) objects.insert(object);
  objects.erase(0);
  return objects;
}

}  // namespace

TEST_CASE(
    "a staged file has the bytes that were written last, and frees exactly the objects that it has stopped "
    "using") {
  std::mt19937 random(GENERATE(range(0U, 20U)));
  StagedTree tree = tree_with_a_file();
  ByteSources expected;
  for (DataId object = 1; object < 200; ++object) {
    const std::set<DataId> used_before = objects_in(expected);
    const Extent range{random() % 100, 1 + random() % 30};
    const auto action = random() % 8;
    if (action == 0) {
      tree.apply({.kind = Change::Kind::attributes, .node = file_node, .size = range.offset});
      expected.resize(range.offset);
    } else {
      const bool is_hole = action == 1;
      tree.apply(
          {.kind = Change::Kind::write, .node = file_node, .extent = {range, is_hole ? 0 : object, 7}});
      if (!is_hole) expected.resize(std::max(expected.size(), range.end()));
      for (uint64_t at = range.offset; at < std::min(range.end(), expected.size()); ++at)
        expected[at] = is_hole ? std::pair<DataId, uint64_t>() : std::pair(object, 7 + at - range.offset);
    }
    REQUIRE(sources_in(tree) == expected);
    std::vector<DataId> freed;
    std::ranges::set_difference(used_before, objects_in(expected), std::back_inserter(freed));
    REQUIRE(tree.take_unused_objects() == freed);
  }
  StagedTree replayed;
  tree.describe([&](const Change& change) { replayed.apply(change); });
  CHECK(sources_in(replayed) == expected);
}

TEST_CASE("a staged tree refuses a record that does not fit") {
  using Kind = Change::Kind;
  StagedTree tree = tree_with_a_file();
  tree.apply({.node = 3, .parent = top_node, .name = "d", .mode = S_IFDIR});
  tree.apply({.node = 4, .parent = 3, .name = "e", .mode = S_IFDIR});
  const std::vector<Change> misfits{
      {.node = 5, .parent = top_node, .name = ".."},
      {.node = 5, .parent = top_node, .name = "f"},
      {.node = 5, .parent = file_node, .name = "g"},
      {.kind = Kind::rename, .node = 3, .parent = 4, .name = "loop"},
      {.kind = Kind::remove, .node = 3},
      {.kind = Kind::remove, .node = top_node},
      {.kind = Kind::write, .node = file_node, .extent = {{UINT64_MAX - 1, 2}, 1}},
      {.kind = Kind::write, .node = file_node, .extent = {{gib, 1}}, .bytes = "x"},
  };
  for (const Change& change : misfits) CHECK_THROWS_AS(tree.apply(change), Error);
  CHECK(tree.entries_of(top_node) == std::vector<NodeId>{3, file_node});
}

TEST_CASE("the parts of a file cover it, copy the right bytes, and keep the service's limits") {
  std::mt19937_64 random(GENERATE(range(0U, 200U)));
  StagedTree tree = tree_with_a_file();
  ObjectSizes sizes;
  for (DataId object = 1, end = 0, count = 1 + random() % 12; object <= count; ++object) {
    const uint64_t length =
        std::array{1 + random() % mib, 5 * mib, 1 + random() % (16 * mib)}.at(random() % 3);
    const uint64_t offset = random() % 4 == 0 ? random() % (end + 20 * mib) : end;
    tree.apply({.kind = Change::Kind::write, .node = file_node, .extent = {{offset, length}, object}});
    sizes[object] = length;
    end = offset + length;
  }
  const Node& node = *tree.find(file_node);
  uint64_t covered = 0;
  for (const Part& part : plan_parts(StagedTree::extents_within(node, {0, node.size}), node.size, sizes)) {
    REQUIRE(part.offset == covered);
    covered = part.end();
    REQUIRE((part.length >= min_part_size || covered == node.size));
    REQUIRE(part.length <= 16 * mib);
    if (part.source == 0) continue;
    const ByteRange copied = part.source_range.value_or(ByteRange{0, sizes.at(part.source)});
    const DataExtent wanted = StagedTree::extents_within(node, part).at(0);
    REQUIRE(std::tie(wanted.object, wanted.object_offset, wanted.length) ==
            std::tie(part.source, copied.offset, copied.length));
    REQUIRE((!part.source_range || sizes.at(part.source) > min_part_size));
  }
  CHECK(covered == node.size);
}

TEST_CASE("a rewritten header costs the upload of one part, and the server copies the rest") {
  const std::vector<DataExtent> extents{
      {{0, 100}, 9}, {{100, 16 * mib - 100}, 1, 100}, {{16 * mib, 2 * mib}, 2}};
  const std::vector<Part> parts = plan_parts(extents, 18 * mib, {{1, 16 * mib}, {2, 2 * mib}});
  CHECK(parts == std::vector<Part>{{{0, 5 * mib}},
                                   {{5 * mib, 11 * mib}, 1, ByteRange{5 * mib, 11 * mib}},
                                   {{16 * mib, 2 * mib}, 2}});
}

}  // namespace canny::s3
