// The fixture for the unit tests of txn/. It provides a real target and a real scratch directory in /dev/shm,
// with functions that fill them and inspect them.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "txn/multi_target_transaction.hpp"
#include "txn/storage/storage.hpp"
#include "txn/stored.hpp"

namespace canny::test {

// Describes a directory tree. Each key is a path. Its value is the mode in octal, a space, and the file's
// contents or the symlink's text, as in "100644 hello". The value ends with " timed" if the entry's
// modification time is `fixed_mtime`.
using Tree = std::map<std::string, std::string>;
constexpr Timestamp fixed_mtime{1'000'000'000, 0};

// Creates the directories, and removes them in its destructor. If the tests run as root, the process acts as
// the user nobody while this object exists, so that permissions apply.
class TestEnvironment : Immovable {
 public:
  TestEnvironment();
  ~TestEnvironment();

  Duration retry_timeout{};
  WriterKind writer = WriterKind::tool;
  unsigned workers = 1;
  const Path top;
  const Path target = top / "above" / "target";
  const Path scratch = top / "scratch";
  // A transaction with several targets uses subdirectories of `target`, so that one tree describes them all.
  std::vector<Path> targets{target};

  // These two are for the first of `targets`.
  [[nodiscard]] TargetOptions target_options(Storage& storage = Storage::real()) const;
  [[nodiscard]] TransactionOptions options(Storage& storage = Storage::real()) const;
  [[nodiscard]] std::vector<TransactionOptions> options_of_all(Storage& storage = Storage::real()) const;
  // Recovers one of `targets`, or all of them in turn.
  [[nodiscard]] std::vector<Recovery> recover_in(size_t index) const;
  [[nodiscard]] std::vector<Recovery> recover_everywhere() const;

  // Writes a file directly on the target, and creates its parent directories.
  void put(const std::string& path, const std::string& bytes) const;
  void erase_scratch() const;
  // Deletes one of canny's hidden names, or a file in a manifest's directory. The seed chooses which.
  void delete_hidden_name(size_t seed) const;
  // Returns the tree on the target, without canny's hidden names. A conflict copy is called NAME.conflict.
  [[nodiscard]] Tree visible() const;
  // Returns the contents of every file on the target, hidden or not, and of every file that
  // delete_hidden_name() has deleted.
  [[nodiscard]] std::set<std::string> all_contents() const;
  // Returns the paths of canny's hidden names, relative to the target.
  [[nodiscard]] std::vector<std::string> hidden() const;
};

// Acts as a job. It makes calls on a transaction's Workspace, with paths in place of inode ids.
class JobScript {
 public:
  explicit JobScript(Transaction& transaction)
      : transaction_(transaction), workspace_(transaction.workspace()) {}

  [[nodiscard]] InodeId id(const Path& path) const;
  void make(const Path& path, const NewInode& what) const;
  void write(const Path& path, const std::string& bytes, Access access = Access::write) const;
  void write_at(const Path& path, uint64_t offset, const std::string& bytes) const;
  void link(const Path& path, const Path& new_path) const;
  void rename(const Path& path, const Path& new_path, RenameMode mode = RenameMode::replace) const;
  void remove(const Path& path) const;
  void set(const Path& path, const AttributeChange& change) const;
  // Waits until all output has shipped, or until shipping fails.
  void wait_for_shipper() const;

 private:
  Transaction& transaction_;
  Workspace& workspace_;
};

}  // namespace canny::test
