// When large writes bypass the scratch disk.
#include "txn/ship/scratch_cache.hpp"

#include "tests/unit/catch.hpp"
#include "tests/unit/txn/test_environment.hpp"

namespace canny::test {
namespace {

TEST_CASE("large writes stay in memory only while the target is fast, and only until they have shipped") {
  const TestEnvironment environment;
  Scratch scratch(environment.scratch / "own", std::nullopt, Scratch::Start::create);
  const TransactionOptions options;
  ChangeTree tree({.mode = S_IFDIR}, options);
  ScratchCache cache(tree, scratch);
  TreeLock lock(tree);
  Inode& file = tree.add_inode(S_IFREG);
  FileContent& content = file.file_content();
  file.attributes.size = tuning::min_file_to_bypass_scratch;

  // Writes and ships one batch, and returns how many of its bytes were stored in memory.
  const std::string data(mib, 'x');
  const auto ship_batch = [&](Duration took) REQUIRES(tree_mutex) {
    uint64_t in_memory = 0;
    for (uint64_t offset = 0; offset < tuning::first_batch_bytes; offset += mib) {
      std::string_view bytes = data;
      BlockRef block = cache.try_to_store(lock, bytes);
      in_memory += block->bytes_in_memory().size();
      content.assign({{offset, bytes.size()}, RangeLocation::local, std::move(block)});
    }
    const std::vector<FileRange> batch = content.unshipped(UINT64_MAX);
    for (const FileRange& range : batch) content.mark_shipped(range);
    cache.on_ranges_shipped(file, batch, took);
    return in_memory;
  };
  const Duration fast = std::chrono::milliseconds(1);
  const Duration slow = std::chrono::seconds(1);

  CHECK(ship_batch(slow) == 0);
  CHECK(ship_batch(fast) == 0);
  CHECK(content.bytes(RangeLocation::both) == tuning::first_batch_bytes);
  CHECK(ship_batch(slow) == tuning::first_batch_bytes);
  CHECK(content.bytes(RangeLocation::staged) == tuning::first_batch_bytes);
  CHECK(ship_batch(slow) == 0);
}

TEST_CASE("large writes in memory leave room for a write that finds the disk full") {
  const TestEnvironment environment;
  Scratch scratch(environment.scratch / "own", std::nullopt, Scratch::Start::create);
  const std::string data(mib, 'x');
  std::vector<BlockRef> blocks;
  while (BlockRef block = scratch.store_in_memory(data, Scratch::Budget::streams)) blocks.push_back(block);
  CHECK(blocks.size() * mib == tuning::max_memory_block_bytes);
  CHECK(scratch.store_in_memory(data) != nullptr);
}

}  // namespace
}  // namespace canny::test
