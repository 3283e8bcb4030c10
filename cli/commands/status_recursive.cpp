#include "cli/commands/status_recursive.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "cli/lookup/covered_target.hpp"
#include "cli/lookup/tree_listing.hpp"
#include "job/api/labels.hpp"
#include "job/capture/mount_table.hpp"
#include "job/process/account.hpp"
#include "job/process/as_user.hpp"
#include "job/text/format.hpp"
#include "job/text/print.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/object_url.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

std::vector<std::string> row_of(const Json& transaction) {
  std::vector<std::string> row{transaction["id"].text(),
                               escape(user_name(static_cast<uint32_t>(transaction["uid"].count()))),
                               printable(transaction["state"].text())};
  if (transaction["job"].is_null()) {
    row.insert(row.end(), 4, "-");
  } else {
    const std::string slurm_job = transaction["job"]["labels"][label::slurm_job].text();
    const Json statistics = transaction["statistics"];
    const auto now = static_cast<double>(Timestamp::now().seconds);
    const auto age = static_cast<int64_t>(std::clamp(now - transaction["began"].number(), 1.0, now));
    row.insert(row.end(), {printable(slurm_job.empty() ? transaction["job"]["kind"].text() : slurm_job),
                           format_duration(std::chrono::seconds(age)),
                           format_count(statistics["entries"].count() + statistics["removed"].count()),
                           format_size(statistics["bytes"].count())});
  }
  row.push_back(transaction["target"].text());
  return row;
}

void print_table(const TreeListing& listing) {
  std::vector<std::vector<std::string>> rows{
      {"ID", "USER", "STATE", "JOB", "AGE", "ENTRIES", "SIZE", "TARGET"}};
  std::string advice;
  for (const Json& transaction : listing.transactions) {
    rows.push_back(row_of(transaction));
    const std::string id = transaction["id"].text();
    if (const std::string reason = transaction["reason"].text() + transaction["damage"].text();
        !reason.empty())
      advice += fmt::format("\n{}  {}: {}", id, printable(transaction["state"].text()), printable(reason));
    if (!transaction["next"].is_null())
      advice += fmt::format("\n{}  next: {}", id, transaction["next"].text());
  }
  for (const auto& [path, reason] : listing.unreadable)
    advice += fmt::format("\nunreadable: {}: {}", escape(path.native()), printable(reason));
  if (rows.size() > 1) print_line(format_table(rows, "llllrrrl"));
  if (!advice.empty()) print_line(advice.substr(rows.size() > 1 ? 0 : 1));
}

}  // namespace

int print_status_below(const Invocation& invocation, const Path& directory) {
  if (is_object_url(directory.native())) {
    throw Error(ErrorKind::usage, "--recursive cannot search a bucket",
                "without it, status lists that prefix, and the targets below it that your index names");
  }
  const Path top = resolve(directory);
  struct stat status {};
  if (::stat(top.c_str(), &status) != 0) throw IoError(errno, "open", directory.native());
  if (!S_ISDIR(status.st_mode)) throw IoError(ENOTDIR, "open", directory.native());
  TreeListing listing = list_tree(invocation.settings, top);
  if (const std::optional<Path> covered = is_covered_by_job(top) ? top : view_below(top))
    listing.unreadable[*covered] = "a running job's output covers that directory";

  if (invocation.format() == OutputFormat::json) {
    Json transactions = Json::array();
    Json unreadable = Json::array();
    for (const Json& transaction : listing.transactions) transactions.push(transaction);
    for (const auto& [path, reason] : listing.unreadable)
      unreadable.push(Json::object({{"path", escape(path.native())}, {"reason", printable(reason)}}));
    print_line(Json::document(
                   {{"transactions", transactions}, {"recent", Json::array()}, {"unreadable", unreadable}})
                   .dump());
  } else if (listing.transactions.empty() && listing.unreadable.empty()) {
    log::notice("no transaction is running, held or dead in or below {}", escape(top.native()));
  } else {
    print_table(listing);
  }
  return 0;
}

}  // namespace canny
