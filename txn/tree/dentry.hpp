// A directory entry in the change tree.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace canny {

struct Inode;

// A dentry gives an inode one name in one directory. A file with hard links has several dentries.
struct Dentry {
  Inode* directory = nullptr;
  std::string_view text;  // This points to the dentry's key in its DentryMap.
  Inode* inode = nullptr;
  Dentry* next = nullptr;       // The dentries of one inode form a list.
  bool is_original = false;     // The target had this name, for this inode, before the transaction.
  bool is_temp = false;         // The name matches a --temp pattern, so it is never published.
  bool is_placeholder = false;  // The name is temporary because it is a placeholder. See placeholders.hpp.
  bool is_recursive = false;    // The entry was removed recursively, without a lookup of what is below it.
};

using DentryMap = std::map<std::string, Dentry, std::less<>>;

}  // namespace canny
