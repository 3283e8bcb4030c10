// The object `manifest`, which holds what a file system keeps in the manifest's name: the state and the
// owner. It changes only by a conditional PUT, so of two processes that change it at once, only one succeeds.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "txn/format/state.hpp"
#include "txn/s3/client/bucket.hpp"

namespace canny::s3 {

// Returns the state in a manifest's name, which is `STATE` or `STATE@OWNER`.
std::optional<ManifestState> state_in(const std::string& name);

// The class does no locking of its own.
class StateObject {
 public:
  static constexpr std::string_view object_name = "manifest";

  // `directory` is the key of the transaction's directory, with a slash at its end.
  StateObject(Bucket& bucket, const std::string& directory);

  // These three give the last contents that this process has read or written.
  // Returns the manifest's name, or an empty string if the object does not exist.
  [[nodiscard]] const std::string& name() const { return contents_.name; }
  // Returns a number that grows whenever another process changes the object than the one that last did.
  [[nodiscard]] uint64_t generation() const { return contents_.generation; }
  // Returns true if this instance made the last change.
  [[nodiscard]] bool is_ours() const { return contents_.writer == writer_; }

  // Reads the object. Returns true if it has changed. Throws an Error with ErrorKind::bad_data if it is
  // damaged.
  bool refresh();
  // Creates the object. If the server turns out to ignore conditions, it deletes it again and throws an
  // Error. It is safe to repeat this function, and the next one.
  void create(const std::string& name);
  // Returns false if another process has changed or deleted the object since this one saw `old_name` in it.
  // But MinIO takes If-Match as fulfilled if the object is missing, so there this may create a deleted object
  // again.
  [[nodiscard]] bool change(const std::string& old_name, const std::string& name);
  void remove();

 private:
  struct Contents {
    std::string name;
    uint64_t generation = 0;
    std::string writer;

    [[nodiscard]] std::string text() const;
  };

  [[nodiscard]] bool put(const Contents& contents, const Condition& condition);
  [[nodiscard]] Condition matching(std::string etag) const;
  void probe_conditions();

  Bucket& bucket_;
  const std::string key_;
  const std::string writer_;  // This random text tells a write whose reply was lost from another process's.
  Contents contents_;
  std::string etag_;
  bool omits_quotes_ = false;  // Some releases of Ceph match an ETag only without its quotes.
};

}  // namespace canny::s3
