#include "cli/records/lookup.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "cli/driver/target.hpp"
#include "cli/report/transactions.hpp"
#include "cli/report/words.hpp"
#include "cli/settings/account.hpp"
#include "cli/settings/spelling.hpp"
#include "stagers/common/paths.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

Timestamp beginning_of(const Found& found) { return found.as_receipt().began; }

std::vector<Found> search(const Invocation& invocation, const std::string& name) {
  const std::optional<std::string> given = invocation.value("target");
  std::map<std::string, Found> matches;
  std::set<Path> targets;
  if (given) targets.insert(resolve(*given));
  for (Receipt& receipt : Records(Records::Mode::read).called(name)) {
    if (given && !targets.contains(receipt.target)) continue;
    targets.insert(receipt.target);
    const std::string id = receipt.id;
    matches[id] = {id, make_target(invocation.settings, receipt.target), std::nullopt, std::move(receipt)};
  }
  if (targets.empty()) targets.insert(resolve("."));

  for (const Path& path : targets) {
    const TargetOptions target = make_target(invocation.settings, path);
    for (StoredTransaction& stored : transactions_in(target)) {
      if (!is_called(name, stored.id, slurm_job_of(stored.job))) continue;
      Found& found = matches[stored.id];
      found.id = stored.id;
      found.target = target;
      found.stored = std::move(stored);
    }
  }
  const std::optional<Path> from =
      invocation.has("from") ? std::optional(resolve(*invocation.value("from"))) : std::nullopt;
  if (matches.empty() && from && is_saved_in(*from, name))
    matches[name] = {name, make_target(invocation.settings, *targets.begin())};
  for (auto& [id, found] : matches) look_for_kept_output(found, from);

  std::vector<Found> result;
  result.reserve(matches.size());
  for (auto& [id, found] : matches) result.push_back(std::move(found));
  std::ranges::stable_sort(result, {}, beginning_of);
  return result;
}

Error ambiguous(const std::string& name, const std::vector<Found>& matches) {
  constexpr size_t most_named = 8;
  std::vector<std::string> ids;
  for (const Found& found : std::span(matches).first(std::min(matches.size(), most_named))) {
    const std::string job = slurm_job_of(found.job());
    ids.push_back(job.empty() ? found.id : fmt::format("{} (job {})", found.id, escape(job)));
  }
  return {Failure::usage, fmt::format("'{}' could mean {} transactions", escape(name), matches.size()),
          fmt::format("name one of {}{}", fmt::join(ids, ", "), matches.size() > most_named ? ", ..." : "")};
}

// Ids are often copied from a listing of the target, or completed by the shell as a path.
std::string id_in(const std::string& name) {
  constexpr std::string_view prefix = ".canny-";
  const std::string_view last = last_component(name);
  const std::string id(last.starts_with(prefix) ? transaction_id_of(last).value_or(last.substr(prefix.size()))
                                                : name);
  return id.find('_') == std::string::npos ? normal_spelling(id) : id;
}

Error unknown(const std::string& name, const std::optional<std::string>& given) {
  const std::string message =
      fmt::format("no transaction is called '{}'{}", escape(name), given ? " in " + escape(*given) : "");
  const bool is_directory = !name.empty() && ::access((name + "/.").c_str(), F_OK) == 0;
  if (!given && !is_directory) {
    return {Failure::usage, message,
            "'canny status' lists yours; -t DIR finds one that your index does not know"};
  }
  return {Failure::usage, message,
          fmt::format("'canny status {}' lists those that are there", shell_word(given.value_or(name)))};
}

}  // namespace

Receipt Found::as_receipt() const {
  Receipt result = receipt.value_or(Receipt{.id = id, .target = target.path});
  result.is_indexed = receipt.has_value();
  if (!stored || !stored->is_mine || !stored->damage.empty()) return result;
  result.job = stored->job;
  result.host = stored->host;
  result.is_undo_incomplete = stored->is_undo_incomplete;
  // A full target takes no more of the manifest either, so the figures there may be old.
  if (result.standing != TransactionStatus::stalled) result.statistics = stored->statistics;
  result.is_counted =
      stored->state != ManifestState::stalled || result.standing == TransactionStatus::stalled;
  if (!receipt) result.began = stored->began;
  return result;
}

std::string Found::reference() const {
  if (kept_without_manifest && (!receipt || receipt->saved_in != *kept_without_manifest))
    return fmt::format("{} -t {} --from {}", id, shell_word(target.path.string()),
                       shell_word(kept_without_manifest->string()));
  return receipt ? id : fmt::format("{} -t {}", id, shell_word(target.path.string()));
}

void look_for_kept_output(Found& found, const std::optional<Path>& from) {
  if (found.stored && (found.stored->has_manifest || !found.stored->is_mine || !found.stored->damage.empty()))
    return;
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
                  .scratch = saved_in};
}

std::vector<StoredTransaction> transactions_in(const TargetOptions& target) {
  // An open, so that an NFS client does not answer from its cache.
  if (!Descriptor(::open(target.path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) &&
      (errno == ENOENT || errno == ESTALE))
    return {};
  return list_transactions(target);
}

Found found_on(const TargetOptions& target, const StoredTransaction& stored, const Records& records) {
  std::vector<Receipt> receipts = records.called(stored.id);
  if (receipts.empty()) return {stored.id, target, stored};
  return {stored.id, target, stored, std::move(receipts.back())};
}

Found find_transaction(const Invocation& invocation, const std::string& name) {
  std::vector<Found> matches = search(invocation, id_in(name));
  if (matches.empty()) throw unknown(name, invocation.value("target"));
  const bool is_one_job =
      std::ranges::all_of(matches, [&](const Found& found) { return slurm_job_of(found.job()) == name; });
  if (is_one_job) {
    if (std::ranges::none_of(matches, [](const Found& found) { return found.stored.has_value(); })) {
      return matches.back();
    }
    std::erase_if(matches, [](const Found& found) { return !found.stored; });
  }
  if (matches.size() > 1) throw ambiguous(name, matches);
  const Found& found = matches.front();
  if (found.stored && !found.stored->is_mine) {
    const std::string user = escape(user_name(found.stored->uid));
    throw Error(
        Failure::usage, fmt::format("{} belongs to {}", found.id, user),
        fmt::format("only its owner can read or end it; an administrator can use 'sudo -u {}'", user));
  }
  return found;
}

std::vector<Output> outputs_of(const Found& found) {
  if (found.kept_without_manifest) return {};
  return found.stored ? list_outputs(found.target, found.id) : Records(Records::Mode::read).outputs(found.id);
}

std::optional<TransactionStatus> standing_after_failure(const Found& found) {
  try {
    const std::vector<StoredTransaction> all = transactions_in(found.target);
    const auto stored = std::ranges::find(all, found.id, &StoredTransaction::id);
    if (stored == all.end() || !stored->is_mine || !stored->damage.empty()) return std::nullopt;
    const bool is_ours = !stored->owner || stored->owner == Owner::this_process(found.target.run_id);
    if (!is_ours) return std::nullopt;
    if (stored->state == ManifestState::ready) return TransactionStatus::held;
    if (stored->state == ManifestState::stalled) return TransactionStatus::stalled;
    return is_half_published(stored->state) ? std::optional(TransactionStatus::half_published) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Receipt receipt_of_failure(const Found& found, TransactionStatus standing, const Error& error) {
  Receipt receipt = found.as_receipt();
  receipt.standing = standing;
  receipt.reason.clear();
  if (standing == TransactionStatus::stalled && receipt.saved_in.empty())
    receipt.saved_in = found.stored->scratch;
  receipt.mishap.reset();
  receipt.note_failure(error);
  return receipt;
}

Receipt record_ending(Receipt receipt, TransactionStatus standing, const std::vector<Output>& outputs) {
  receipt.standing = standing;
  receipt.status = 0;
  if (standing == TransactionStatus::committed) receipt.fail_for_leftovers();
  if (standing == TransactionStatus::rolled_back && receipt.is_undo_incomplete)
    receipt.status = static_cast<int>(Failure::io);
  receipt.mishap.reset();
  receipt.saved_in.clear();
  receipt.statistics.backlog_entries = receipt.statistics.backlog_bytes = 0;
  receipt.statistics.drain_estimate = {};
  receipt.statistics.shipping_error.clear();
  Records(Records::Mode::write).save(receipt, [&](const auto& visit) {
    for (const Output& output : outputs) visit(output);
  });
  receipt.reason.clear();  // the record keeps why the job ended, but it is old news to the caller
  return receipt;
}

Receipt roll_back_found(const Found& found, Takeover takeover, const std::optional<Path>& saved_in) {
  if (found.kept_without_manifest) {
    discard_saved_output(found.target, found.id, *found.kept_without_manifest);
  } else {
    roll_back(found.target, found.id, takeover, saved_in);
    if (found.is_only_remains() && found.as_receipt().standing != TransactionStatus::rolled_back)
      throw no_longer_there(found);
  }
  return record_ending(found.as_receipt(), TransactionStatus::rolled_back, {});
}

}  // namespace canny
