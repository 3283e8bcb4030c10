// A real target and scratch, and ways to fill them and to look at them.
#pragma once

#include <map>
#include <set>
#include <string>

#include "txn/storage/storage.hpp"
#include "txn/stored.hpp"

namespace canny::test {

// By path: the mode, and the bytes or the link's text; and the time, if it is `set_time`.
using Tree = std::map<std::string, std::string>;
constexpr Timestamp set_time{1'000'000'000, 0};

// While it lives, root acts as an ordinary user, whom modes can stop.
class Playground : Immovable {
 public:
  Playground();
  ~Playground();

  Duration retry_timeout{};
  WriterKind writer = WriterKind::tool;
  unsigned workers = 1;
  const Path top;
  const Path target = top / "above" / "target";
  const Path scratch = top / "scratch";

  [[nodiscard]] TargetOptions where(Storage& storage = Storage::real()) const;
  [[nodiscard]] TransactionOptions options(Storage& storage = Storage::real()) const;

  // Makes the directories above it too.
  void put(const std::string& path, const std::string& bytes) const;
  void erase_scratch() const;
  // Deletes one of canny's hidden names, or a file in a manifest's directory, chosen by the seed.
  void delete_hidden_name(size_t seed) const;
  [[nodiscard]] Tree visible() const;
  // The bytes of each file in the target, hidden or not, and of each that delete_hidden_name() has deleted.
  [[nodiscard]] std::set<std::string> all_contents() const;
  [[nodiscard]] std::vector<std::string> hidden() const;
};

// A workspace's calls, by path.
class Script {
 public:
  explicit Script(Transaction& transaction)
      : transaction_(transaction), workspace_(transaction.workspace()) {}

  [[nodiscard]] InodeId id(const Path& path) const;
  void make(const Path& path, const NewInode& what) const;
  void write(const Path& path, const std::string& bytes, Access access = Access::write) const;
  void write_at(const Path& path, uint64_t offset, const std::string& bytes) const;
  void link(const Path& path, const Path& new_path) const;
  void rename(const Path& path, const Path& new_path, RenameMode mode = RenameMode::replace) const;
  void remove(const Path& path) const;
  void set(const Path& path, const AttributeChange& change) const;
  // Waits until all has shipped, or shipping fails.
  void wait_for_shipper() const;

 private:
  Transaction& transaction_;
  Workspace& workspace_;
};

}  // namespace canny::test
