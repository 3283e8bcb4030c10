// The tuning constants of txn/format, txn/publish and txn/snapshot.
#pragma once

#include <chrono>
#include <cstdint>

#include "txn/base/basics.hpp"

namespace canny::tuning {

// The manifest

// On NFS, the manifest's directory cannot be removed while a reader has the deleted manifest open. canny
// retries with these delays. More or longer tries outlast a slower reader, but report a real failure later.
constexpr Duration manifest_removal_first_delay = std::chrono::milliseconds(2);
constexpr Duration manifest_removal_max_delay = std::chrono::milliseconds(500);
constexpr int max_manifest_removal_retries = 10;

// A reader starts again if the owner renames the manifest during the read. This limit allows for all renames
// of a commit and its undo, and ends the loop if the file is missing for another reason.
constexpr int max_manifest_read_retries = 20;

// The commit lock

// A waiting commit polls the lock with delays that grow between these values. Shorter delays notice the
// release sooner, and longer delays put less load on the server.
constexpr Duration lock_poll_first_delay = std::chrono::milliseconds(2);
constexpr Duration lock_poll_max_delay = std::chrono::milliseconds(400);

// A waiting commit checks this often whether the lock's holder is alive. After a long wait each check may ask
// Slurm, so the second interval applies. Shorter intervals notice a dead holder sooner, but cost more calls.
constexpr Duration lock_holder_check_interval = std::chrono::seconds(1);
constexpr Duration lock_holder_slurm_check_interval = std::chrono::seconds(5);

// The check and recovery

// To find out which of some names exist, canny lists their directory if its size is at most the base size
// plus the second value for each name. In a larger directory it uses a stat for each name. The values trade
// the bytes of one listing against the round trips of the stats.
constexpr uint64_t max_listing_base_size = 64 * kib;
constexpr uint64_t max_listing_size_per_name = 2 * kib;

// canny compares two files in pieces of this size. Larger pieces need fewer reads but more memory.
constexpr uint64_t file_comparison_size = 1 * mib;

// Saved output

// Unshipped bytes are copied into the saved output in pieces of this size. Larger pieces need fewer calls but
// more memory.
constexpr uint64_t saved_output_copy_size = 1 * mib;

}  // namespace canny::tuning
