// The functions that the txn/stored_*.cpp files share. Other code uses txn/stored.hpp.
#pragma once

#include <functional>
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

// Describes the interval to which a hidden entry in the target's root belongs. The entry is the directory of
// a manifest, or the trash of remove_without_manifest(). Returns nothing if the interval has ended since the
// caller saw the entry.
std::optional<StoredTransaction> read_stored_transaction(OpenTarget& target, const std::string& entry,
                                                         FollowTargets follows);

// Describes each interval on the target whose transaction's id is wanted, oldest first. If `kept` is not
// null, it gets the names of the kept old versions.
using IdFilter = std::function<bool(const std::string& id)>;
std::vector<StoredTransaction> read_intervals(OpenTarget& target, FollowTargets follows,
                                              const IdFilter& is_wanted = {},
                                              std::vector<KeptName>* kept = nullptr);

// This is list_outputs() for a target that is already open.
std::vector<Output> read_logged_outputs(const StoredBranches& transaction);
void add_logged_outputs(const Branch& branch, std::vector<Output>& outputs);

// Returns the error for a transaction that has lost its manifest but still has the entry `evidence`. Some of
// its hidden names may hold old versions, so canny deletes none of them.
Error lost_manifest_error(const OpenTarget& target, std::string_view id, const std::string& evidence);

// The following functions are in stored_intervals.cpp. They change nothing on the target.

// Returns the current interval of each transaction. There are several during a checkpoint, after a crash in
// one, and after one that could not delete its hidden names.
std::vector<StoredTransaction> current_intervals(const std::vector<StoredTransaction>& intervals);

struct Intervals {
  std::string current;  // This is the transaction's own id if the target has nothing of it.
  std::vector<StoredTransaction> others;
};
Intervals find_intervals(OpenTarget& target, std::string_view id);

// Returns the interval of the transaction that has its snapshot in the directory, if this user owns that.
std::optional<std::string> interval_saved_in(const Path& directory, std::string_view id);

// This function is in stored_recover.cpp. It deletes what is left of the other intervals, once the current
// one has ended. A failure is only logged.
void clean_up_other_intervals(OpenTarget& target, const Intervals& intervals, Takeover takeover);

// The following functions are in stored_takeover.cpp.

// Finds the branches of an interval, and changes nothing. Throws if the target has no usable manifest for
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
