// Finds all transactions in and below a directory, for `canny status --recursive`.
//
// Root itself opens nothing in the tree. A child process searches it. Where that child is refused, as under
// root squash, a child with the ids of the directory's owner continues. Each manifest is read by a child with
// its owner's ids.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/report/json.hpp"
#include "cli/settings/settings.hpp"
#include "txn/base/basics.hpp"

namespace canny {

struct TreeListing {
  // These have the members that doc/json.md gives for a transaction, and are sorted by target. A child wrote
  // most of their values, so pass any text through escape() before it reaches a terminal.
  std::vector<Json> transactions;
  std::map<Path, std::string> unreadable;  // The value is the reason.
};

// `top` must be resolved.
TreeListing list_tree(const Settings& settings, const Path& top);

}  // namespace canny
