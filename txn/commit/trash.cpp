#include "txn/commit/trash.hpp"

#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
#include "txn/commit/lock.hpp"
#include "txn/work/retry.hpp"
#include "txn/work/tree_walk.hpp"

namespace canny {
namespace {

std::vector<TreeTop> top_for(Site& site, const std::string& name) {
  return {{[&site] { return site.shared_root(); }, 0, name}};
}

void rename_durably(Site& site, const std::string& name, const std::string& new_name) {
  persist(site.target(), [&] { site.root().rename(name, site.root(), new_name); });
  persist(site.target(), [&] { site.root().sync(); });
}

// The list of leftovers matters more to the user than a failure here.
void put_back_leftovers(Site& site, const std::string& trash, const std::string& name) {
  try {
    if (!site.root().at(name).exists()) rename_durably(site, trash, name);
  } catch (const IoError& error) {
    log::warning("{}", error.what());
  }
}

}  // namespace

CommitReport remove_by_trash(Site& site, const std::string& name) {
  wait_for_commits(site);
  if (!search_trees(site, top_for(site, name), is_hidden).empty()) {
    throw Conflict({Problem{name, "holds the output of another transaction"}});
  }
  const std::string trash = trash_name(new_transaction_id());
  rename_durably(site, name, trash);
  CommitReport report;
  for (const TreeFinding& finding : delete_trees(site, top_for(site, trash), ReadOnly::respect)) {
    report.leftovers.push_back({finding.path_from(name), describe_errno(finding.error)});
  }
  if (!report.leftovers.empty()) put_back_leftovers(site, trash, name);
  return report;
}

void empty_trash(Site& site, std::string_view id) {
  const auto findings = delete_trees(site, top_for(site, trash_name(id)), ReadOnly::respect);
  if (!findings.empty())
    throw IoError(findings.front().error, "remove", findings.front().path_from(trash_name(id)));
}

}  // namespace canny
