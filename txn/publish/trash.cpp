#include "txn/publish/trash.hpp"

#include <vector>

#include "txn/api/transaction_errors.hpp"
#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/exec/tree_walk.hpp"
#include "txn/publish/lock.hpp"

namespace canny {
namespace {

std::vector<WalkRoot> walk_root_for(OpenTarget& target, const std::string& name) {
  return {{[&target] { return target.root_ref(); }, 0, name}};
}

void rename_durably(OpenTarget& target, const std::string& name, const std::string& new_name) {
  retry_transient(target.options(), [&] { target.root().rename(name, target.root(), new_name); });
  retry_transient(target.options(), [&] { target.root().sync(); });
}

// A failure here is only a warning, because the list of leftovers matters more to the user.
void restore_name_of_leftovers(OpenTarget& target, const std::string& trash, const std::string& name) {
  try {
    if (!target.root().at(name).exists()) rename_durably(target, trash, name);
  } catch (const IoError& error) {
    log::warning("{}", error.what());
  }
}

}  // namespace

CommitReport remove_by_trash(OpenTarget& target, const std::string& name) {
  wait_for_commits(target);
  if (!search_trees(target, walk_root_for(target, name), is_name_in_use).empty()) {
    throw Conflict({Problem{name, "holds the output of another transaction"}});
  }
  const std::string trash = trash_name(new_transaction_id());
  rename_durably(target, name, trash);
  CommitReport report;
  for (const WalkEntry& result :
       delete_trees(target, walk_root_for(target, trash), OnUnwritableDirectory::respect)) {
    report.leftovers.push_back({result.path_from(name), describe_errno(result.error)});
  }
  if (!report.leftovers.empty()) restore_name_of_leftovers(target, trash, name);
  return report;
}

void empty_trash(OpenTarget& target, std::string_view id) {
  const auto results =
      delete_trees(target, walk_root_for(target, trash_name(id)), OnUnwritableDirectory::respect);
  if (!results.empty())
    throw IoError(results.front().error, "remove", results.front().path_from(trash_name(id)));
}

}  // namespace canny
