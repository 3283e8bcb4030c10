// The functions that the txn/stored_*.cpp files share. Other code uses txn/stored.hpp.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/publish/stored_branches.hpp"
#include "txn/stored.hpp"

namespace canny {

// The following functions are in stored_list.cpp. They change nothing on the target.

std::unique_ptr<OpenTarget> open_target_with_retries(const TargetOptions& options);

// Describes the transaction to which a hidden entry in the target's root belongs. The entry is the directory
// of a manifest, or the trash of remove_without_manifest(). Returns nothing if the transaction has ended
// since the caller saw the entry.
std::optional<StoredTransaction> read_stored_transaction(OpenTarget& target, const std::string& entry,
                                                         FollowTargets follows);

// These are list_transactions() and list_outputs() for a target that is already open.
std::vector<StoredTransaction> read_stored_transactions(OpenTarget& target, FollowTargets follows);
std::vector<Output> read_logged_outputs(const StoredBranches& transaction);
void add_logged_outputs(const Branch& branch, std::vector<Output>& outputs);

// Returns the error for a transaction that has lost its manifest but still has the entry `evidence`. Some of
// its hidden names may hold old versions, so canny deletes none of them.
Error lost_manifest_error(const OpenTarget& target, std::string_view id, const std::string& evidence);

// The following functions are in stored_takeover.cpp.

// Finds the branches of a transaction, and changes nothing. Throws if the target has no usable manifest for
// it.
StoredBranches find_branches(OpenTarget& target, std::string_view id);

// Makes this process the owner of a transaction. If the previous owner died on this host, its scratch is
// freed unless it holds saved output. Throws an Error with ErrorKind::busy if the previous owner may still be
// working.
void take_over_transaction(StoredBranches& transaction, Takeover takeover,
                           const std::optional<Path>& saved_in);

// The following functions are in stored_rollback.cpp.

// Deletes what is left in each target that was in reach but had no manifest. Call this when the transaction
// has ended. A failure is only logged.
void clean_up_missing_branches(const StoredBranches& transaction, const TargetOptions& options,
                               std::string_view id);

// Deletes the empty directory or the trash of a transaction that has no manifest. If the transaction still
// has slots or the lock, this function deletes nothing and throws lost_manifest_error().
void clean_up_without_manifest(OpenTarget& target, std::string_view id);

}  // namespace canny
