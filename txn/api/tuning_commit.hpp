// Tuning constants for the life cycle of a transaction, for jobs on several nodes, and for exports.
#pragma once

#include <chrono>
#include <cstdint>

#include "txn/base/basics.hpp"

namespace canny::tuning {

// The life cycle of a transaction

// Another process may delete the empty target, or the manifest's empty directory, while a transaction starts.
// The start is then repeated up to this many times. More retries tolerate busier neighbours, but take longer
// to report a path that keeps disappearing.
constexpr int max_transaction_start_retries = 5;

// Before a stalled transaction saves its output, it waits this long for calls to the target that are still in
// progress. A longer wait lets more calls finish, but delays the saving if the target hangs.
constexpr Duration shipper_stop_timeout_before_saving = std::chrono::milliseconds(300);

// Jobs on several nodes

// A node polls the target until the step coordinator has created the rendezvous directory. Shorter delays let
// the step start sooner, but put more load on the target. So the first delay grows with the number of nodes.
constexpr Duration min_rendezvous_poll_delay = std::chrono::milliseconds(5);
constexpr Duration rendezvous_poll_delay_per_node = std::chrono::milliseconds(1);
// The delay then doubles until it reaches a fraction of the heartbeat interval, or this minimum if that is
// longer.
constexpr int rendezvous_polls_per_heartbeat = 8;
constexpr Duration min_rendezvous_poll_ceiling = std::chrono::milliseconds(100);

// A node that waits for the end of the transaction polls the manifest, starting with this delay. A shorter
// delay lets the node exit sooner, but puts more load on the target.
constexpr Duration first_decision_poll_delay = std::chrono::milliseconds(20);

// A merge copies another node's patch in pieces of this size. Larger pieces need fewer calls and more memory.
constexpr uint64_t merge_copy_buffer_size = 1 * mib;

// Exports

// Each worker of an export copies pieces of this size. Larger pieces need fewer calls and more memory.
constexpr uint64_t export_buffer_size = 1 * mib;

}  // namespace canny::tuning
