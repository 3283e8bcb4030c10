// Lets the shipper read a file's bytes straight from the local directory, so they are never copied in
// scratch.
//
// The job may change the file at any time, even without moving its times. So the first read of each chunk
// records a hash, and every later read must give the same bytes. The hashes therefore describe exactly what
// has shipped, and a survey finds what must ship again by comparing them with the file.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "stagers/directory/location.hpp"
#include "txn/base/mutex.hpp"
#include "txn/tree/workspace.hpp"

namespace canny::directory {

// Returns true if somebody who could read an entry with the mode `before` cannot with the mode `after`.
constexpr bool is_less_readable(uint32_t before, uint32_t after) {
  return (before & ~after & (S_IRGRP | S_IROTH)) != 0;
}

// Any thread may call these functions, but feed() must not overlap with itself or with find_changes().
class FileSource : public std::enable_shared_from_this<FileSource> {
 public:
  // The bytes before `start` are never fed, because the target has them.
  explicit FileSource(std::shared_ptr<const Location> location, uint64_t start = 0)
      : location_(std::move(location)), start_(start) {}

  // Says whether to look for changes in the bytes that have been read, or only in the size and the holes.
  enum class Compare { layout, bytes };

  struct Changes {
    std::vector<Extent> data;   // These are the parts of the file that are not holes.
    std::vector<Extent> stale;  // These parts must be fed again. Each is a run of whole chunks.
  };
  // Compares the open file with what was fed. `now` has its size. This changes nothing.
  [[nodiscard]] Changes find_changes(const File& file, const Attributes& now, Compare compare) const;
  // Makes the stale parts of the workspace's file refer to this source. `output` is null if no part is stale.
  // The caller sets the size.
  void feed(Changes changes, const Attributes& now, const OpenFile* output);

  // Returns true if a read has failed since the last feed(). The shipper then waits for the next change.
  [[nodiscard]] bool has_failed() const;

  // Fills the whole buffer. Throws ScratchDamage if the file has moved, shrunk or changed.
  void read(uint64_t offset, std::span<char> buffer);

 private:
  void read_chunks(const File& file, uint64_t start, std::span<char> buffer) REQUIRES(mutex_);
  void mark_changed_chunks(const File& file, std::vector<Extent>& stale) const;

  const std::shared_ptr<const Location> location_;
  const uint64_t start_;
  std::vector<Extent> data_;

  // A read holds this until it has recorded its hashes. No thread takes the tree's lock while it holds this.
  mutable Mutex mutex_;
  // The key is the number of a chunk that has been read. A sparse file may have a size of many terabytes.
  std::map<uint64_t, uint64_t> hashes_ GUARDED_BY(mutex_);
  uint64_t size_ GUARDED_BY(mutex_) = 0;
  uint32_t mode_ GUARDED_BY(mutex_) = 0;
  bool has_failed_ GUARDED_BY(mutex_) = false;
};

}  // namespace canny::directory
