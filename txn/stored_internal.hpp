// The functions that the txn/stored_*.cpp files share. Other code uses txn/stored.hpp.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/stored.hpp"

namespace canny {

// The following functions are in stored_list.cpp. They change nothing on the target.

std::unique_ptr<OpenTarget> open_target_with_retries(const TargetOptions& options);

// Describes the transaction to which a hidden entry in the target's root belongs. The entry is the directory
// of a manifest, or the trash of remove_without_manifest(). Returns nothing if the transaction has ended
// since the caller saw the entry.
std::optional<StoredTransaction> read_stored_transaction(OpenTarget& target, const std::string& entry);

// These are list_transactions() and list_outputs() for a target that is already open.
std::vector<StoredTransaction> read_stored_transactions(OpenTarget& target);
std::vector<Output> read_logged_outputs(OpenTarget& target, std::string_view id);

// Returns true if the manifest's owner has saved its output for a later commit. Such an owner has stopped
// shipping, even if canny cannot find out whether it is alive. `hint` is one more directory to search.
bool has_owner_saved_output(const Manifest& manifest, const ManifestContents& contents,
                            const std::optional<Path>& hint);

// Returns the error for a transaction that has lost its manifest but still has the entry `evidence`. Some of
// its hidden names may hold old versions, so canny deletes none of them.
Error lost_manifest_error(const OpenTarget& target, std::string_view id, const std::string& evidence);

// The following function is in stored_takeover.cpp.

struct OwnedManifest {
  std::unique_ptr<Manifest> manifest;
  ManifestContents contents;  // The outputs are not included.
};

// Makes this process the owner of a transaction. If the previous owner died on this host, its scratch is
// freed unless it holds saved output. Throws an Error with ErrorKind::busy if the previous owner may still be
// working.
OwnedManifest take_over_transaction(OpenTarget& target, std::string_view id, Takeover takeover,
                                    const std::optional<Path>& saved_in);

// The following function is in stored_rollback.cpp.

// Deletes the empty directory or the trash of a transaction that has no manifest. If the transaction still
// has slots or the lock, this function deletes nothing and throws lost_manifest_error().
void clean_up_without_manifest(OpenTarget& target, std::string_view id);

}  // namespace canny
