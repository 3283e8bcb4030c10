// The compact form of an idle inode, which takes about a third of the memory of an Inode and its Dentry.
// ChangeTree packs and unpacks inodes by itself, so other code rarely meets this form.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "txn/base/basics.hpp"
#include "txn/tree/tree_lock.hpp"

namespace canny {

struct Inode;

class PackedInode {
 public:
  // Returns true if unpack() could restore the inode, and the shipper has nothing to do for it. That is so
  // for an unchanged old entry, and for a new one that is staged under its real name. A directory, and an
  // entry that is open or has several names, is never packed.
  [[nodiscard]] static bool is_possible(const Inode& inode) REQUIRES(tree_mutex);

  explicit PackedInode(const Inode& inode) REQUIRES(tree_mutex);

  // Fills in a blank inode, except for its dentry and its totals. The directory must be that of
  // directory_id().
  void unpack(Inode& inode, Inode& directory) const REQUIRES(tree_mutex);

  [[nodiscard]] InodeId directory_id() const;
  [[nodiscard]] std::string_view name() const { return bytes_.get(); }

  struct ByName {
    using is_transparent = void;
    bool operator()(const PackedInode& left, const PackedInode& right) const {
      return left.name() < right.name();
    }
    bool operator()(const PackedInode& left, std::string_view right) const { return left.name() < right; }
    bool operator()(std::string_view left, const PackedInode& right) const { return left < right.name(); }
  };

 private:
  [[nodiscard]] std::string_view encoded_fields() const;

  // This holds the name, a zero byte, the length of the encoded fields, and those fields. Any further member,
  // or a std::string, would add at least 16 bytes to each of millions of entries.
  std::unique_ptr<char[]> bytes_;
};

using PackedInodes = std::set<PackedInode, PackedInode::ByName>;

}  // namespace canny
