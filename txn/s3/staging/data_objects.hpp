// The hidden objects that hold the bytes of staged files. A large write becomes a *chunk*, which is an object
// of its own. Small writes are collected in *bundles*, so that many files cost one request.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "txn/s3/client/bucket.hpp"
#include "txn/s3/staging/block_cache.hpp"

namespace canny::s3 {

// Says whether the bytes near those that are read will be needed soon.
enum class ReadAhead { no, yes };

// Any thread may call these functions. The functions that write return an extent whose offset is 0.
class DataObjects : Immovable {
 public:
  // `directory` is the key of the transaction's directory, with a slash at its end.
  DataObjects(Bucket& bucket, std::string directory) : bucket_(bucket), directory_(std::move(directory)) {}

  // Call this before the first write. Each owner has its own generation, so that no number is used twice.
  void begin_generation(uint64_t generation);
  [[nodiscard]] std::string key_of(DataId object) const;
  [[nodiscard]] std::string key_prefix() const { return directory_ + "data-"; }

  // The chunk is durable on return.
  DataExtent write_chunk(std::string_view bytes);
  // Returns the key for an object that the caller makes. It is deleted with the others.
  [[nodiscard]] std::string new_key() { return key_of(new_id()); }

  // Call this before append(). It sends a full bundle, and waits while too many are unsent.
  void make_room();
  // Adds the bytes to the open bundle. This sends no request.
  DataExtent append(std::string_view bytes);
  // Closes the open bundle, and returns a number that is higher than that of any bundle so far.
  DataId close_bundle();
  // On return, all bundles below this result of close_bundle() are durable.
  void send_bundles(DataId end);

  // Fills the buffer, which has the extent's length. Throws ENOENT if the object has been deleted.
  void read(const DataExtent& extent, std::span<char> buffer, ReadAhead read_ahead);
  // Returns the size of each object that the bucket has.
  [[nodiscard]] ObjectSizes list();
  // Returns the sizes of those objects of the extents that are chunks which this process has written.
  [[nodiscard]] ObjectSizes known_sizes(std::span<const DataExtent> extents);
  void remove(std::span<const DataId> objects);

 private:
  struct Bundle {
    DataId id = 0;
    // The bytes grow only while the bundle is open, and only under `mutex_`.
    std::shared_ptr<std::string> bytes = std::make_shared<std::string>();
    bool is_claimed = false;  // A thread has begun to send the bundle. `mutex_` guards this.
    bool is_sent = false;     // Only the attempt uses this.
    SharedAttempt attempt;
  };

  DataId new_id() { return ++last_id_; }
  void close_open_bundle() REQUIRES(mutex_);
  void send(Bundle& bundle) EXCLUDES(mutex_);
  [[nodiscard]] bool read_unsent(const DataExtent& extent, std::span<char> buffer) EXCLUDES(mutex_);

  Bucket& bucket_;
  const std::string directory_;
  std::atomic<DataId> last_id_ = 0;
  BlockCache cache_;
  Mutex mutex_;
  ObjectSizes chunk_sizes_ GUARDED_BY(mutex_);
  std::shared_ptr<Bundle> open_ GUARDED_BY(mutex_);
  std::deque<std::shared_ptr<Bundle>> unsent_
      GUARDED_BY(mutex_);  // These are closed. The oldest comes first.
};

}  // namespace canny::s3
