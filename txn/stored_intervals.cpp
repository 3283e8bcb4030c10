// Shows the intervals between a transaction's checkpoints as one transaction. See interval_id().
#include <algorithm>
#include <boost/filesystem/directory.hpp>
#include <map>
#include <set>
#include <tuple>

#include "txn/base/hidden_names.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/stored.hpp"
#include "txn/stored_internal.hpp"

namespace canny {
namespace {

constexpr int max_listings = 20;

bool has_ended(ManifestState state) {
  return state == ManifestState::done || state == ManifestState::dropped;
}

// The current interval has the highest rank. A checkpoint makes the next manifest before it commits, and
// nothing is written to that one until the commit is done. So among open intervals the earlier one counts.
auto rank_of(const StoredTransaction& stored) {
  const bool is_over = stored.damage.empty() && has_ended(stored.state);
  const bool is_past_open = !stored.damage.empty() || stored.state != ManifestState::open;
  const bool has_output = stored.statistics.entries + stored.statistics.removed > 0;
  const uint64_t number = number_of_interval(stored.interval);
  return std::tuple(stored.is_mine, !is_over, !is_over && is_past_open, !is_over && has_output,
                    stored.has_manifest, is_over ? number : ~number);
}

// A job may pass a checkpoint between the listing of the target and the reading of its manifest. It would
// then seem to have ended, so such a transaction is looked for again.
TargetContents read_current_intervals(OpenTarget& target, FollowTargets follows, const IdFilter& is_wanted) {
  TargetContents contents;
  std::set<std::string> unsettled;
  std::map<std::string, StoredTransaction> latest;
  for (int listing = 0; listing == 0 || (listing < max_listings && !unsettled.empty()); ++listing) {
    contents.kept.clear();
    std::set<std::string> listed;
    const IdFilter needs_reading = [&](const std::string& id) {
      if (listing == 0 ? is_wanted && !is_wanted(id) : !unsettled.contains(id)) return false;
      listed.insert(id);
      return true;
    };
    std::vector<StoredTransaction> found =
        current_intervals(read_intervals(target, follows, needs_reading, &contents.kept));
    std::erase_if(latest, [&](const auto& each) {
      return !listed.contains(each.first) && unsettled.contains(each.first);
    });
    for (StoredTransaction& stored : found) {
      const auto before = latest.find(stored.id);
      const bool is_unchanged = before != latest.end() && before->second.interval == stored.interval;
      if (!has_ended(stored.state) || is_unchanged) listed.erase(stored.id);
      const std::string id = stored.id;
      latest.insert_or_assign(id, std::move(stored));
    }
    unsettled = std::move(listed);
  }
  for (auto& [id, stored] : latest) contents.transactions.push_back(std::move(stored));
  std::ranges::stable_sort(contents.transactions, {}, &StoredTransaction::began);
  return contents;
}

// This spares most transactions a listing of the target.
bool is_in_first_interval(OpenTarget& target, const std::string& id) {
  const std::unique_ptr<Manifest> first = Manifest::find(target, id);
  if (!first || has_ended(first->state())) return false;
  bool has_second = false;
  retry_transient(target.options(), [&] {
    has_second = target.root().at(manifest_directory_name(interval_id(id, 1))).exists();
  });
  return !has_second;
}

}  // namespace

std::vector<StoredTransaction> current_intervals(const std::vector<StoredTransaction>& intervals) {
  std::map<std::string, std::vector<const StoredTransaction*>> by_id;
  for (const StoredTransaction& stored : intervals) by_id[stored.id].push_back(&stored);
  std::vector<StoredTransaction> all;
  for (const auto& [id, own] : by_id) {
    StoredTransaction& current = all.emplace_back(**std::ranges::max_element(
        own, {}, [](const StoredTransaction* stored) { return rank_of(*stored); }));
    current.is_in_checkpoint = std::ranges::any_of(own, [&](const StoredTransaction* other) {
      return other->is_mine && number_of_interval(other->interval) > number_of_interval(current.interval);
    });
  }
  return all;
}

Intervals find_intervals(OpenTarget& target, std::string_view id) {
  const std::string transaction = transaction_of_interval(id);
  if (is_in_first_interval(target, transaction)) return {transaction};
  std::vector<StoredTransaction> all =
      read_intervals(target, FollowTargets::no, [&](const std::string& each) { return each == transaction; });
  if (all.empty()) return {transaction};
  const std::string current = current_intervals(all).front().interval;
  std::erase_if(all, [&](const StoredTransaction& stored) { return stored.interval == current; });
  return {current, std::move(all)};
}

std::optional<std::string> interval_saved_in(const Path& directory, std::string_view id) {
  if (directory.empty()) return std::nullopt;
  const std::string transaction = transaction_of_interval(id);
  const std::string prefix = snapshot_name("");
  boost::system::error_code error;
  for (boost::filesystem::directory_iterator file(directory, error), end; file != end;
       file.increment(error)) {
    const std::string name = file->path().filename().native();
    if (!name.starts_with(prefix)) continue;
    const std::string interval = name.substr(prefix.size());
    if (transaction_of_interval(interval) == transaction && holds_snapshot(directory, interval))
      return interval;
  }
  return std::nullopt;
}

TargetContents list_target(const TargetOptions& options, FollowTargets follows) {
  return read_current_intervals(*open_target_with_retries(options), follows, {});
}

std::vector<StoredTransaction> list_transactions(const TargetOptions& options, FollowTargets follows) {
  return list_target(options, follows).transactions;
}

std::optional<StoredTransaction> find_stored_transaction(const TargetOptions& options, std::string_view id) {
  TargetContents found = read_current_intervals(*open_target_with_retries(options), FollowTargets::no,
                                                [&](const std::string& each) { return each == id; });
  if (found.transactions.empty()) return std::nullopt;
  return std::move(found.transactions.front());
}

}  // namespace canny
