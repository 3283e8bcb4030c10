#include "cli/lookup/listing.hpp"

#include <algorithm>
#include <boost/filesystem/operations.hpp>
#include <map>
#include <set>

#include "cli/lookup/covered_target.hpp"
#include "cli/lookup/other_endpoint.hpp"
#include "cli/receipts/receipt_store.hpp"
#include "cli/report/receipt.hpp"
#include "cli/settings/settings.hpp"
#include "cli/settings/target.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/object_url.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

using Indexed = std::map<std::string, Receipt>;  // The key is the transaction id.

// A missing transaction is not removed from the index at once. It may be on another node's local disk, or be
// too new for this client's cache.
constexpr std::chrono::seconds forget_missing_after = std::chrono::days(7);

// The user has not named such a bucket, and should not wait long for the other targets because of it.
constexpr Duration indexed_bucket_retry_timeout = std::chrono::seconds(2);

std::map<Path, Indexed> index_by_target(const ReceiptStore& store) {
  std::map<Path, Indexed> targets;
  for (const Receipt& receipt : store.indexed()) {
    for (const Path& target : receipt.targets()) targets[target][receipt.id] = receipt;
  }
  return targets;
}

// A transaction with several targets is listed once, by a target that has its manifest.
void add_once(TransactionListing& listing, FoundTransaction found) {
  const auto listed = found.as_receipt().other_targets.empty()
                          ? listing.found.end()
                          : std::ranges::find(listing.found, found.id, &FoundTransaction::id);
  if (listed == listing.found.end()) {
    listing.found.push_back(std::move(found));
  } else if (!listed->stored->has_manifest ||
             (found.stored->has_manifest && found.target.path == found.as_receipt().target)) {
    *listed = std::move(found);
  }
}

void add(TransactionListing& listing, const TargetOptions& target, std::vector<StoredTransaction> present,
         Indexed& indexed) {
  if (warn_if_covered(target.path)) listing.unseen.push_back(target.path);
  for (StoredTransaction& stored : present) {
    FoundTransaction found{stored.id, target, std::move(stored)};
    if (const auto entry = indexed.extract(found.id)) found.receipt = entry.mapped();
    look_for_kept_output(found);
    add_once(listing, std::move(found));
  }
  std::erase_if(indexed, [&](const auto& entry) {
    if (has_other_endpoint(entry.second)) return false;
    FoundTransaction found{entry.first, target, std::nullopt, entry.second};
    look_for_kept_output(found);
    if (found.stored) add_once(listing, found);
    return found.stored.has_value();
  });
}

Path bucket_of(const Path& url) { return ObjectUrl{ObjectUrl::parse(url.native()).bucket}.text(); }

// This shell may lack the keys or the route to a bucket, which is no failure of the listing as a whole.
// Returns false if the target could not be listed. A bucket that has failed once is not tried again.
bool add_indexed_bucket(TransactionListing& listing, const Settings& settings, const Path& url,
                        Indexed& indexed) {
  if (std::ranges::all_of(indexed, [](const auto& entry) { return has_other_endpoint(entry.second); }))
    return false;
  const Path bucket = bucket_of(url);
  if (std::ranges::none_of(listing.unseen, [&](const Path& other) { return is_within(other, bucket); })) {
    try {
      const TargetOptions target = make_target(settings, url);
      TargetOptions impatient = target;
      impatient.retry_timeout = std::min(target.retry_timeout, indexed_bucket_retry_timeout);
      add(listing, target, transactions_in(impatient), indexed);
      return true;
    } catch (const Error& error) {
      log::warning("your transactions in {} are not listed: {}", escape(bucket.native()), error.what());
    }
  }
  listing.unseen.push_back(url);
  return false;
}

void add_indexed(TransactionListing& listing, const Settings& settings, const Path& path, Indexed& indexed,
                 const ReceiptStore& store) {
  try {
    if (!is_object_url(path.native())) {
      const TargetOptions target = make_target(settings, path);
      add(listing, target, transactions_in(target), indexed);
    } else if (!add_indexed_bucket(listing, settings, path, indexed)) {
      return;
    }
  } catch (const Error& error) {
    if (indexed.empty()) return;  // This is only the working directory, which need not be readable.
    log::warning("{}", error.what());
    listing.exit_status = static_cast<int>(error.kind());
    return;
  }
  if (is_covered_by_job(path)) return;
  for (const auto& [id, missing] : indexed) {
    if (missing.target != path || has_other_endpoint(missing)) continue;
    if (Timestamp::now().seconds - missing.began.seconds > forget_missing_after.count()) store.forget(id);
  }
}

// Call this last, when `targets` has only the transactions that were not found. It warns once for each
// bucket.
void add_other_endpoints(TransactionListing& listing, const std::map<Path, Indexed>& targets) {
  std::set<std::pair<std::string, Path>> warned;
  for (const auto& [url, indexed] : targets) {
    for (const auto& [id, receipt] : indexed) {
      if (!has_other_endpoint(receipt)) continue;
      if (std::ranges::count(listing.unseen, url) == 0) listing.unseen.push_back(url);
      if (const Path bucket = bucket_of(url); warned.emplace(receipt.endpoint, bucket).second) {
        log::warning("your transactions in {} are not listed: {}", escape(bucket.native()),
                     OtherEndpoint(receipt).what());
      }
    }
  }
}

}  // namespace

TransactionListing list_directory(const Settings& settings, const Path& directory, ListingScope scope) {
  const ReceiptStore store(ReceiptStore::Mode::read);
  std::map<Path, Indexed> targets = index_by_target(store);
  const TargetOptions top = make_target(settings, directory);
  TransactionListing listing;
  add(listing, top, list_transactions(top), targets[top.path]);
  std::erase_if(targets, [&](const auto& entry) {
    return scope == ListingScope::directory_only ? entry.first != top.path
                                                 : !is_within(entry.first, top.path);
  });
  for (auto& [path, indexed] : targets) {
    if (path != top.path) add_indexed(listing, settings, path, indexed, store);
  }
  add_other_endpoints(listing, targets);
  return listing;
}

TransactionListing list_everywhere(const Settings& settings) {
  const ReceiptStore store(ReceiptStore::Mode::read);
  std::map<Path, Indexed> targets = index_by_target(store);
  boost::system::error_code removed;
  if (const Path here = boost::filesystem::current_path(removed); !removed) targets.try_emplace(here);
  TransactionListing listing;
  for (auto& [path, indexed] : targets) add_indexed(listing, settings, path, indexed, store);
  add_other_endpoints(listing, targets);
  return listing;
}

}  // namespace canny
