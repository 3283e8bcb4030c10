#include "cli/lookup/lookup.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "cli/lookup/covered_target.hpp"
#include "cli/lookup/kept_versions.hpp"
#include "cli/lookup/other_endpoint.hpp"
#include "cli/report/bypassed.hpp"
#include "cli/report/receipt.hpp"
#include "cli/report/timeline.hpp"
#include "cli/settings/spelling.hpp"
#include "cli/settings/target.hpp"
#include "job/process/account.hpp"
#include "job/text/format.hpp"
#include "stagers/common/paths.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/object_url.hpp"
#include "txn/base/paths.hpp"
#include "txn/s3/configured_endpoint.hpp"

namespace canny {
namespace {

Timestamp start_time_of(const FoundTransaction& found) { return found.as_receipt().began; }

bool has_stopped_in_checkpoint(const StoredTransaction& stored) {
  return stored.is_in_checkpoint && stored.state != ManifestState::open &&
         stored.job_ending == JobEnding::other && (!stored.owner || stored.liveness != Liveness::alive);
}

// One manifest leads to all branches of its transaction, so the other targets need not be listed.
bool may_hold_more(const std::map<std::string, FoundTransaction>& matches, const Path& target) {
  bool is_known = false;
  for (const auto& [id, found] : matches) {
    if (!found.receipt || std::ranges::count(found.receipt->targets(), target) == 0) continue;
    if (!found.stored || !found.stored->has_manifest || found.stored->recovery_obstacle) return true;
    is_known = true;
  }
  return !is_known;
}

void add_stored_matches(const TargetOptions& target, const std::string& name,
                        std::map<std::string, FoundTransaction>& matches) {
  for (StoredTransaction& stored : transactions_in(target, FollowTargets::no)) {
    if (!matches_name(name, stored.id, slurm_job_of(stored.job))) continue;
    stored = with_all_branches(target, std::move(stored));
    FoundTransaction& found = matches[stored.id];
    // Of several targets, the one that leads to all branches is the best.
    const bool is_better =
        stored.has_manifest && (!found.stored || !found.stored->has_manifest || !stored.recovery_obstacle);
    if (found.stored && !is_better) continue;
    found.id = stored.id;
    found.target = target;
    found.stored = std::move(stored);
  }
}

// The receipt of an ended transaction must stay readable without the keys to its bucket.
bool should_search_targets_of(const Receipt& receipt) {
  return !is_object_url(receipt.target.native()) || (!receipt.has_ended() && !has_other_endpoint(receipt));
}

// Every caller takes a transaction without `stored` for one that has left its target.
void require_right_endpoint(const FoundTransaction& found) {
  if (!found.stored && found.receipt && !found.receipt->has_ended() && has_other_endpoint(*found.receipt))
    throw OtherEndpoint(*found.receipt);
}

std::vector<FoundTransaction> search(const Invocation& invocation, const std::string& name) {
  const std::optional<std::string> given = invocation.value("target");
  std::map<std::string, FoundTransaction> matches;
  std::vector<Path> targets;
  if (given) targets.push_back(resolve_target(*given));
  for (Receipt& receipt : ReceiptStore(ReceiptStore::Mode::read).find_by_name(name)) {
    const std::vector<Path> own = receipt.targets();
    if (given && std::ranges::count(own, targets.front()) == 0) continue;
    if (should_search_targets_of(receipt)) targets.insert(targets.end(), own.begin(), own.end());
    const std::string id = receipt.id;
    matches[id] = {id, make_target(invocation.settings, receipt.target), std::nullopt, std::move(receipt)};
  }
  if (targets.empty() && matches.empty()) targets.push_back(resolve("."));

  std::set<Path> searched;
  for (const Path& path : targets) {
    if (!searched.insert(path).second || !may_hold_more(matches, path)) continue;
    add_stored_matches(make_target(invocation.settings, path), name, matches);
  }
  const std::optional<Path> from =
      invocation.has("from") ? std::optional(resolve(*invocation.value("from"))) : std::nullopt;
  if (matches.empty() && from && is_saved_in(*from, name))
    matches[name] = {name, make_target(invocation.settings, *targets.begin())};
  for (auto& [id, found] : matches) {
    require_right_endpoint(found);
    look_for_kept_output(found, from);
  }

  std::vector<FoundTransaction> result;
  result.reserve(matches.size());
  for (auto& [id, found] : matches) result.push_back(std::move(found));
  std::ranges::stable_sort(result, {}, start_time_of);
  return result;
}

Error ambiguous_name_error(const std::string& name, const std::vector<FoundTransaction>& matches) {
  constexpr size_t max_listed = 8;
  std::vector<std::string> ids;
  for (const FoundTransaction& found : std::span(matches).first(std::min(matches.size(), max_listed))) {
    const std::string job = slurm_job_of(found.job());
    ids.push_back(job.empty() ? found.id : fmt::format("{} (job {})", found.id, escape(job)));
  }
  return {ErrorKind::usage, fmt::format("'{}' could mean {} transactions", escape(name), matches.size()),
          fmt::format("name one of {}{}", fmt::join(ids, ", "), matches.size() > max_listed ? ", ..." : "")};
}

// The id of a part of a heterogeneous Slurm job has a plus sign too.
std::string without_interval(const std::string& id) {
  return transaction_id_of(manifest_directory_name(id)) == id ? transaction_of_interval(id) : id;
}

UnknownName unknown_name_error(const std::string& name, const std::optional<std::string>& given) {
  const std::string message =
      fmt::format("no transaction is called '{}'{}", escape(name), given ? " in " + escape(*given) : "");
  const bool is_directory = !name.empty() && ::access((name + "/.").c_str(), F_OK) == 0;
  if (!given && !is_directory) {
    return {message, "'canny status' lists yours; -t DIR finds one that your index does not know"};
  }
  return {message,
          fmt::format("'canny status {}' lists those that are there", shell_quote(given.value_or(name)))};
}

}  // namespace

// Users often copy an id from a listing of the target, or let the shell complete it as a path. So accept a
// name such as `out/.canny-ID/` too.
std::string extract_id(const std::string& name) {
  constexpr std::string_view prefix = ".canny-";
  const std::string_view last = last_component(name);
  const std::string id(last.starts_with(prefix) ? transaction_id_of(last).value_or(last.substr(prefix.size()))
                                                : name);
  return id.find('_') == std::string::npos ? normalize_spelling(without_interval(id)) : id;
}

// After `rollback --force`, the receipt no longer names a target that was out of reach.
bool FoundTransaction::is_found_by_index() const {
  if (!receipt || (stored && has_other_endpoint(*receipt))) return false;
  return !stored || stored->targets.empty() || std::ranges::count(receipt->targets(), target.path) > 0;
}

Receipt FoundTransaction::as_receipt() const {
  Receipt result = receipt.value_or(Receipt{.id = id, .target = target.path});
  result.is_indexed = is_found_by_index();
  if (!stored || !stored->is_mine || !stored->damage.empty()) return result;
  if (!stored->targets.empty()) {
    result.set_targets(stored->targets);
    result.found_in = target.path;
  }
  result.job = stored->job;
  result.host = stored->host;
  result.keep_old = stored->keep_old;
  result.follows_checkpoint |= number_of_interval(stored->interval) > 0;
  result.is_undo_incomplete = stored->is_undo_incomplete;
  // A full target also refuses additions to the manifest, so for a stalled transaction the manifest's
  // statistics may be out of date.
  if (result.outcome != TransactionStatus::stalled) result.statistics = stored->statistics;
  if (!has_timeline(result)) set_timeline(result, stored->timeline);
  result.has_full_statistics =
      stored->state != ManifestState::stalled || result.outcome == TransactionStatus::stalled;
  if (!receipt) {
    result.began = stored->began;
    if (target.is_object_store()) result.endpoint = configured_endpoint();
    result.bypassed = bypassed_files(stored->job, result.target, std::nullopt);
  }
  if (result.reason.empty() && stored->reason != asked_to_hold) result.reason = stored->reason;
  // Without a reason, a commit of this output would leave a receipt which says that the job succeeded.
  if (result.reason.empty() && has_stopped_in_checkpoint(*stored))
    result.reason = "the job got only as far as a checkpoint";
  return result;
}

Receipt FoundTransaction::as_waiting_receipt() const {
  Receipt result = as_receipt();
  if (stored->commit_obstacle) {
    result.outcome = TransactionStatus::held;
    result.error_report = ErrorReport::from(*stored->commit_obstacle);
    if (!stored->recovery_obstacle) result.error_report->remedy = ConflictRemedy::none;
    return result;
  }
  if (stored->state == ManifestState::stalled) {
    result.outcome = TransactionStatus::stalled;
    if (!is_saved_in(result.saved_in, id) && !stored->saved_in.empty()) result.saved_in = stored->saved_in;
    result.can_reach_saved_output = !stored->saved_in.empty() || is_saved_in(result.saved_in, id);
    return result;
  }
  result.outcome = is_half_published(stored->state) && target.is_object_store()
                       ? TransactionStatus::half_published
                       : TransactionStatus::held;
  const bool knows_conflict = result.error_report && !result.error_report->conflicts.empty();
  if (!stored->conflict.empty()) {
    result.error_report = {.message = stored->conflict, .remedy = stored->remedy};
  } else if (knows_conflict) {
    result.error_report->remedy = ConflictRemedy::any;  // The manifest could not take the note.
  }
  return result;
}

std::string FoundTransaction::reference() const {
  if (kept_without_manifest && (!receipt || receipt->saved_in != *kept_without_manifest))
    return fmt::format("{} -t {} --from {}", id, shell_quote(target.path.string()),
                       shell_quote(kept_without_manifest->string()));
  return is_found_by_index() ? id : fmt::format("{} -t {}", id, shell_quote(target.path.string()));
}

void look_for_kept_output(FoundTransaction& found, const std::optional<Path>& from) {
  if (found.stored && (found.stored->has_manifest || !found.stored->is_mine || !found.stored->damage.empty()))
    return;
  if (is_covered_by_job(found.target.path)) return;
  const Receipt receipt = found.receipt.value_or(Receipt{});
  const Path saved_in = from.value_or(receipt.saved_in);
  if (!is_saved_in(saved_in, found.id)) return;
  found.kept_without_manifest = saved_in;
  found.stored = {.id = found.id,
                  .uid = ::geteuid(),
                  .is_mine = true,
                  .state = ManifestState::stalled,
                  .began = receipt.began,
                  .updated = receipt.began,
                  .job = receipt.job,
                  .statistics = receipt.statistics,
                  .host = receipt.host,
                  .scratch = saved_in,
                  .saved_in = saved_in};
}

std::vector<SavedBranch> saved_branches_of(const FoundTransaction& found) {
  const std::vector<Path> targets = found.as_receipt().targets();
  if (targets.size() == 1) return {{found.target, found.kept_without_manifest.value()}};
  std::vector<SavedBranch> branches;
  for (size_t i = 0; i < targets.size(); ++i) {
    SavedBranch branch{found.target,
                       saved_directory_of_branch(found.kept_without_manifest.value(), found.id, i),
                       export_directory_of(targets[i])};
    branch.target.path = targets[i];
    if (!branch.saved_in.empty()) branches.push_back(std::move(branch));
  }
  return branches;
}

std::vector<StoredTransaction> transactions_in(const TargetOptions& target, FollowTargets follows) {
  // Use open() and not stat(), because an NFS client may answer stat() from its cache.
  if (!target.is_object_store() &&
      !Descriptor(::open(target.path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) &&
      (errno == ENOENT || errno == ESTALE))
    return {};
  return list_and_expire(target, follows).transactions;
}

FoundTransaction with_receipt(const TargetOptions& target, const StoredTransaction& stored,
                              const ReceiptStore& store) {
  std::vector<Receipt> receipts = store.find_by_name(stored.id);
  if (receipts.empty()) return {stored.id, target, stored};
  return {stored.id, target, stored, std::move(receipts.back())};
}

std::vector<FoundTransaction> find_all_matches(const Invocation& invocation, const std::string& name) {
  return search(invocation, extract_id(name));
}

FoundTransaction find_transaction(const Invocation& invocation, const std::string& name) {
  std::vector<FoundTransaction> matches = find_all_matches(invocation, name);
  if (matches.empty()) {
    const Path searched = resolve_target(invocation.value("target").value_or("."));
    if (is_covered_by_job(searched)) throw covered_target_error(searched);
    throw unknown_name_error(name, invocation.value("target"));
  }
  const bool is_one_job = std::ranges::all_of(
      matches, [&](const FoundTransaction& found) { return slurm_job_of(found.job()) == name; });
  if (is_one_job) {
    if (std::ranges::none_of(matches,
                             [](const FoundTransaction& found) { return found.stored.has_value(); })) {
      return matches.back();
    }
    std::erase_if(matches, [](const FoundTransaction& found) { return !found.stored; });
  }
  if (matches.size() > 1) throw ambiguous_name_error(name, matches);
  const FoundTransaction& found = matches.front();
  if (found.stored && !found.stored->is_mine) {
    const std::string user = escape(user_name(found.stored->uid));
    throw Error(
        ErrorKind::usage, fmt::format("{} belongs to {}", found.id, user),
        fmt::format("only its owner can read or end it; an administrator can use 'sudo -u {}'", user));
  }
  return found;
}

std::vector<Output> outputs_of(const FoundTransaction& found) {
  if (found.kept_without_manifest) return {};
  return found.stored ? list_outputs(found.target, found.id)
                      : ReceiptStore(ReceiptStore::Mode::read).outputs(found.id);
}

}  // namespace canny
