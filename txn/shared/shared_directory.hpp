// A hidden directory on the target that a job writes to directly, from any number of nodes. The ordinary
// commit moves its entries into the target.
#pragma once

#include <memory>

#include "txn/format/manifest.hpp"

namespace canny {

class SharedDirectory : Immovable {
 public:
  // With the target's own permissions, and whatever the target hands down.
  static std::unique_ptr<SharedDirectory> make(OpenTarget& target, const std::string& transaction);
  // Null if the transaction has none.
  static std::unique_ptr<SharedDirectory> find(OpenTarget& target, const std::string& transaction);

  SharedDirectory(OpenTarget& target, std::string transaction, Directory directory);

  [[nodiscard]] const Directory& directory() const { return *directory_; }

  // On return, what this node's processes wrote is on the target.
  void flush() const;
  // What it holds at this moment, none of it known to be complete.
  [[nodiscard]] std::vector<OutputRecord> look() const;
  // Once nobody writes any more: syncs every entry, logs it, and returns the changes. Lost writes are an
  // Error that is no IoError, since trying again would only hide them.
  Plan gather(Manifest& manifest);

  // These are empty until gather(), and for any thread.
  [[nodiscard]] std::vector<Output> outputs() const;
  void add_to(Statistics& statistics) const;

 private:
  void require_existence() const;
  OpenTarget& target_;
  const std::string transaction_;
  const DirectoryRef directory_;
  std::optional<Attributes> made_;  // unknown to a process that resumes

  mutable std::mutex mutex_;  // guards the rest
  std::vector<Output> outputs_;
  uint64_t bytes_ = 0;
};

}  // namespace canny
