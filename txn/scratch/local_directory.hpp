// The local directory of --capture=local. It is a real directory in a transaction's scratch directory, and
// the job writes to it in place of the target. stagers/directory feeds its contents to the transaction.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "txn/base/attributes.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

class Scratch;

// This is the name of the local directory in the scratch directory.
constexpr const char* local_directory_name = "out";
// The local directory gets this name if it has the only copy of the output. canny never deletes it then.
constexpr const char* kept_directory_name = "kept";
// This empty file is beside the local directory. See LocalDirectory::place_sentinel().
constexpr const char* sentinel_name = "sentinel";
// A full disk may refuse the rename to `kept`. The scratch directory then gets this mode bit, S_ISUID, which
// needs no space, and which protects the local directory in the same way.
constexpr uint32_t kept_bit = 04000;

// Any thread may call these functions.
class LocalDirectory : Immovable {
 public:
  // Creates the directory. `scratch` must outlive this object.
  explicit LocalDirectory(const Scratch& scratch);
  // Deletes the directory with all that it contains, unless it is kept.
  ~LocalDirectory();

  [[nodiscard]] const Path& path() const { return path_; }
  // Returns a descriptor that is open for reading, and remains owned by this object.
  [[nodiscard]] int fd() const { return directory_.get(); }

  // Makes a file that the job does not see, with the oldest mtime that a copy will have. Call this before the
  // copies are made, so that its other times are the oldest too. A purge by age that deletes a copy then also
  // deletes this file.
  void place_sentinel(Timestamp modified) const;
  // Returns false if that file is missing.
  [[nodiscard]] bool has_sentinel() const;

  // Says that the last survey is done, so the transaction has all of the directory's entries. Until then the
  // transaction can be neither committed nor saved.
  void mark_surveyed() { is_surveyed_ = true; }
  [[nodiscard]] bool is_surveyed() const { return is_surveyed_; }

  // Keeps the directory, syncs it, and tells the user where it is. Call this if it has the only copy of
  // something.
  void keep();
  // Returns a clause that says where the kept directory is, for a reason. It is empty if nothing is kept.
  [[nodiscard]] std::string describe_kept(const std::string& host) const;

 private:
  const int scratch_;
  const Path path_;
  Descriptor directory_;
  std::atomic<bool> is_surveyed_ = false;
  std::atomic<bool> is_kept_ = false;
  std::atomic<const char*> kept_as_ = nullptr;
};

// Deletes the sentinel in an open scratch directory, and the local directory unless it is kept, whatever
// modes the job has set. It follows no symlink and enters no other file system. Throws IoError.
void delete_local_directory(int scratch);

// Returns the disk space that the local directory, or the kept one, uses. It skips what it cannot read.
uint64_t local_directory_bytes(const Path& directory);

}  // namespace canny
