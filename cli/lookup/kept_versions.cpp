#include "cli/lookup/kept_versions.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <boost/filesystem/operations.hpp>
#include <map>
#include <set>

#include "cli/lookup/covered_target.hpp"
#include "cli/lookup/lookup.hpp"
#include "cli/lookup/messages.hpp"
#include "cli/receipts/receipt_store.hpp"
#include "cli/report/display_state.hpp"
#include "cli/settings/target.hpp"
#include "job/text/format.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/object_url.hpp"
#include "txn/base/paths.hpp"
#include "txn/exec/retry.hpp"

namespace canny {
namespace {

// Another node's cache may not show what has just been kept.
constexpr int64_t cache_seconds = 600;

using Receipts = std::map<std::string, Receipt>;  // The key is the transaction's id.

std::vector<KeptVersions> all_kept_in(const TargetOptions& target) {
  std::vector<KeptVersions> all;
  if (target.is_object_store()) return all;
  ignore_missing([&] { all = kept_versions_in(target, list_and_expire(target, FollowTargets::no)); });
  std::erase_if(all, [](const KeptVersions& kept) { return !kept.has_directory(); });
  return all;
}

void add_kept(const TargetOptions& target, const Receipts& receipts, std::vector<FoundKept>& found) {
  for (KeptVersions& kept : all_kept_in(target)) {
    const auto receipt = receipts.find(kept.id);
    found.push_back({target, std::move(kept)});
    if (receipt != receipts.end() && std::ranges::count(receipt->second.targets(), target.path) > 0)
      found.back().receipt = receipt->second;
  }
}

Error nothing_kept_error(const Invocation& invocation, const std::string& name) {
  const FoundTransaction found = find_transaction(invocation, name);
  const Receipt receipt = found.as_receipt();
  const std::string start = fmt::format("{} cannot be undone, because ", found.id);
  if (found.stored) {
    const std::string next = next_command(found);
    return {ErrorKind::usage, start + "it is " + explain_state(*found.stored),
            next.empty() ? ""
                         : "next: " + next + "    or, to discard what is not committed: canny rollback " +
                               found.reference()};
  }
  if (receipt.outcome != TransactionStatus::committed && !receipt.follows_checkpoint)
    return not_on_target_error(found);
  if (receipt.keep_old.count() == 0) {
    return {ErrorKind::usage, start + "its commit did not keep the old versions",
            "next time, add --keep-old=1d to the command or --canny-keep-old=1d to the job, or put keep-old "
            "= \"1d\" in canny.toml"};
  }
  if (is_covered_by_job(found.target.path)) return covered_target_error(found.target.path);
  if (receipt.report.kept_until != 0 && receipt.report.kept_until <= Timestamp::now().seconds)
    return {ErrorKind::usage,
            start + "its old versions were kept only until " + format_time({receipt.report.kept_until})};
  return {ErrorKind::usage, fmt::format("{}{} has none of its old versions", start, name_targets(receipt)),
          "it changed nothing, has been undone already, or they have expired or been discarded; if the "
          "directory has moved, name it with -t DIR"};
}

}  // namespace

TargetContents list_and_expire(const TargetOptions& target, FollowTargets follows) {
  TargetContents contents = list_target(target, follows);
  for (const std::string& id : delete_expired(target, contents)) {
    log::notice("deleted the old versions that {} had kept in {}, whose time was up", id,
                escape(target.path.native()));
    std::erase_if(contents.kept,
                  [&](const KeptName& name) { return transaction_of_interval(name.interval) == id; });
  }
  return contents;
}

std::string FoundKept::reference() const {
  return receipt ? kept.id : fmt::format("{} -t {}", kept.id, shell_quote(target.path.native()));
}

std::vector<FoundKept> list_kept(const Settings& settings, const std::optional<Path>& directory) {
  const ReceiptStore store(ReceiptStore::Mode::read);
  boost::system::error_code removed;
  const Path top =
      directory ? make_target(settings, *directory).path : boost::filesystem::current_path(removed);
  Receipts receipts;
  std::set<Path> targets;
  if (!removed) targets.insert(top);
  for (const Receipt& receipt : store.with_kept_versions()) {
    receipts[receipt.id] = receipt;
    for (const Path& path : receipt.targets()) {
      if (!directory || is_within(path, top)) targets.insert(path);
    }
  }
  std::vector<FoundKept> found;
  std::set<Path> listed;
  for (const Path& path : targets) {
    // The listing of the transactions reports a target that cannot be read.
    ignore_io_error([&] {
      add_kept(make_target(settings, path), receipts, found);
      if (!is_covered_by_job(path)) listed.insert(path);
    });
  }
  for (const FoundKept& each : found) receipts.erase(each.kept.id);
  for (const auto& [id, receipt] : receipts) {
    const int64_t ended =
        receipt.began.seconds + std::chrono::ceil<std::chrono::seconds>(receipt.elapsed).count();
    const bool is_gone =
        std::ranges::all_of(receipt.targets(), [&](const Path& path) { return listed.contains(path); });
    if (is_gone && Timestamp::now().seconds > ended + cache_seconds) store.forget_kept(id);
  }
  return found;
}

FoundKept find_kept(const Invocation& invocation, const std::string& name) {
  const std::optional<KeptName> hidden =
      KeptName::parse(Path(name).remove_trailing_separator().filename().native());
  const std::string wanted = hidden ? transaction_of_interval(hidden->interval) : extract_id(name);
  const ReceiptStore store(ReceiptStore::Mode::read);
  Receipts receipts;
  std::set<Path> targets;
  for (const std::vector<Receipt>& source : {store.find_by_name(wanted), store.with_kept_versions()}) {
    for (const Receipt& receipt : source) {
      if (!matches_name(wanted, receipt.id, slurm_job_of(receipt.job))) continue;
      receipts[receipt.id] = receipt;
      targets.insert(receipt.target);
    }
  }
  if (invocation.has("target") || targets.empty())
    targets = {resolve_target(invocation.value("target").value_or("."))};
  if (std::ranges::all_of(targets, [](const Path& path) { return is_object_url(path.native()); })) {
    throw Error(
        ErrorKind::usage, "a commit to S3 cannot be undone, because canny keeps no old versions there",
        "'canny show ID' lists what it published; a bucket with versioning keeps the replaced objects");
  }

  std::vector<FoundKept> found;
  for (const Path& path : targets) add_kept(make_target(invocation.settings, path), receipts, found);
  std::erase_if(found, [&](const FoundKept& each) {
    return !each.kept.has_ended ||
           (!receipts.contains(each.kept.id) && !matches_name(wanted, each.kept.id, ""));
  });
  if (found.empty()) throw nothing_kept_error(invocation, wanted);
  std::set<std::string> ids;
  for (const FoundKept& each : found) ids.insert(each.kept.id);
  if (ids.size() == 1) return found.front();
  throw Error(ErrorKind::usage, fmt::format("'{}' could mean {} transactions", escape(name), ids.size()),
              "'canny status' lists their ids; undo them one at a time, the latest first");
}

std::optional<KeptVersions> kept_in(const TargetOptions& target, const std::string& id) {
  std::vector<KeptVersions> all = all_kept_in(target);
  const auto found = std::ranges::find(all, id, &KeptVersions::id);
  return found == all.end() || !found->is_mine ? std::nullopt : std::optional(std::move(*found));
}

}  // namespace canny
