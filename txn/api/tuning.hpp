// The numbers that trade speed against load or memory, each with its reason. No value here can cause a loss
// of data, but the timeouts bound how long canny waits. doc/tuning.md describes the mechanisms for users, and
// doc/testing.md says how to measure a change.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "txn/base/basics.hpp"

namespace canny::tuning {

using namespace std::chrono_literals;

// ---- When an entry ships (ship/scheduler, ship/delay_queue) ----

// A job often renames, changes or deletes a file just after it closes the file. Waiting this long first saves
// those round trips.
constexpr Duration ship_delay = 100ms;
// Creates in one directory are serial, so any delay in a directory with many new entries also delays the
// commit. Only this many of its newest entries are delayed.
constexpr size_t max_delayed_per_directory = 64;
// On one or two processors, shipping takes processor time from the job. During a burst of new entries, canny
// then ships only one entry in each interval. That costs a fraction of a processor, and a slow target could
// take no more.
constexpr Duration throttled_ship_interval = 1ms;
// A burst is over when the job has changed no entry for this long.
constexpr Duration end_of_burst = 50ms;
// Throttling delays no entry for longer than this, so the backlog at the end of the job stays short.
constexpr Duration max_ship_delay = 2s;
// An open file ships once it has this many unshipped bytes, so that each open and sync carries enough data.
constexpr uint64_t open_file_flush_bytes = 8 * mib;
// With a small scratch, the threshold is this fraction of its capacity, so that several files fit at once.
constexpr uint64_t open_file_flush_divisor = 8;
// An open file that grows slowly, such as a log, ships after this long, however few bytes it has.
constexpr Duration open_file_flush_time = 5s;
// While there is work, the shipper checks its timers this often. It is well below ship_delay.
constexpr Duration shipper_tick = 20ms;
// Shards cost 16 extra directories, which pays off only if this many files wait for one old directory.
constexpr size_t files_before_sharding = 128;
// This many creates can then run at once, which is as many as the workers that a transaction starts with.
constexpr size_t shard_count = 16;
// A directory gets one shard for each this many old versions that the commit will keep. A shard costs about
// five round trips, which is then less than a tenth of the links and removals that it takes over.
constexpr size_t old_versions_per_shard = 64;

// ---- Workers of the shipper (ship/workers) ----

// A transfer of this size is limited by bandwidth rather than by round trips, and has a queue of its own.
constexpr uint64_t large_transfer_bytes = 1 * mib;
// Each large transfer holds a buffer, so this bounds the memory of the buffers.
constexpr size_t max_large_transfers = 24;
// Large transfers leave one worker in this many to small ones, so that small files do not wait behind them.
constexpr size_t small_transfer_share_divisor = 4;
// The shipper submits no more tasks than this at once. It exceeds the default limit on workers, so the pool
// still sees when more workers would have work.
constexpr size_t max_submitted_tasks = 256;
// Each file that a worker has created and handed over holds a file descriptor, so only a few may wait.
constexpr size_t max_handed_over_files = 4;
// When one directory is the bottleneck, canny uses only enough workers to finish the other work by the time
// that directory is done. The estimate is rough, so it never goes below this number.
constexpr size_t min_useful_workers = 32;
// That estimate assumes a create, a write and a sync for each small file.
constexpr size_t round_trips_per_file = 3;

// ---- Transfers (ship/file_transfer) ----

// Large writes are efficient, but other calls queue behind them. Each write is sized to take less than this
// time, within the two limits that follow.
constexpr Duration write_request_time = 100ms;
constexpr uint64_t min_write_request = 128 * kib;
constexpr uint64_t max_write_request = 1 * mib;
// A batch is the data between two syncs. The first batch is small, so that a slow drive is noticed early.
constexpr uint64_t first_batch_bytes = 8 * mib;
// Large batches spread the cost of a sync, but scratch is freed only after the sync.
constexpr uint64_t max_batch_bytes = 128 * mib;
constexpr uint64_t min_batch_bytes = 1 * mib;
// A sync shows no progress until it returns, so the watchdog could mistake a long one for a target that
// hangs. Batches shrink if a sync takes longer than this.
constexpr Duration max_sync_time = 2s;
// Most clients leave the network idle until the sync, so canny starts write-back after each this many bytes.
// A smaller stride would make the client send shorter requests.
constexpr uint64_t writeback_stride = 16 * mib;

// ---- Hedging (exec/slow_transfer_policy) ----

// A transfer is slow if finishing it would take this many times as long as starting again at the usual speed.
constexpr double hedge_slowdown = 2;
// A hedge copy must also be expected to save this many seconds, since it costs traffic.
constexpr double hedge_min_gain_seconds = 1;
// A busy processor also delays a transfer, but not for this long.
constexpr Duration hedge_min_age = 250ms;
// The usual speed is the median of similar transfers. With fewer than this, one slow transfer would decide
// it.
constexpr size_t hedge_min_samples = 3;
// Only this many finished transfers are remembered, so that the median follows a change of load.
constexpr size_t hedge_max_samples = 16;
// Below this size, the round trips decide how long a transfer takes, so smaller ones count as this size.
constexpr uint64_t hedge_min_bytes = 256 * kib;
// Duplicate transfers are limited to this fraction of the bytes (12.5%), plus one file.
constexpr uint64_t hedge_budget_divisor = 8;

// ---- Back-pressure (ship/back_pressure, ship/scratch_cache) ----

// Scratch is freed in whole blocks, so a large write is stored as blocks of at most this size.
constexpr uint64_t max_scratch_block = 1 * mib;
// At least this many blocks must fit in scratch, or writing and shipping could not overlap.
constexpr uint64_t min_scratch_blocks = 4;
// A tool never rereads its output, so its writes up to this size stay in memory and skip the local disk.
constexpr uint64_t max_memory_block = 256 * kib;
// A target that writes and syncs this fast is about as fast as a local disk. So scratch would not speed up a
// job's large writes or its later reads, and would cost two more copies of each byte.
constexpr double fast_target_bytes_per_second = 400e6;
// Such writes stay in memory instead, once their file has this size. Smaller files cost little either way.
constexpr uint64_t min_file_to_bypass_scratch = 64 * mib;
// This bounds the list of shipped extents that are still cached in scratch. Their files cannot be packed, so
// each takes about a kilobyte of memory.
constexpr size_t max_cached_extents = 30'000;
// When scratch is full, writes of this size take turns. Otherwise dozens of writers would copy at once, and
// take the processors from the workers that free the space.
constexpr size_t large_write_bytes = 128 * kib;
// A write fails with ENOSPC if scratch has been full for this long and nothing is left to ship.
constexpr Duration full_scratch_timeout = 1s;
// A tool waits while more entries than this are unshipped. It bounds memory, and still keeps all workers
// busy.
constexpr size_t max_backlog_entries = 30'000;
// The estimate of the time to drain uses about this much of the latest shipping. A longer time is steadier,
// but follows a change of the job's output or of the target's speed more slowly.
constexpr Duration drain_speed_window = 10s;
// The estimate assumes that this much more has shipped, in this much more time. So it is finite before the
// first transfer has ended, and when the job turns from large files to small ones.
constexpr uint64_t assumed_shipped_bytes = 1 * mib;
constexpr uint64_t assumed_shipped_entries = 16;
constexpr Duration assumed_shipping_time = 50ms;
// A backlog that drains within this time never makes a job wait, and costs no query for the job's time limit.
constexpr Duration harmless_drain_time = 2s;
// If the target makes no progress for this long, waiting will not shrink the backlog, so the job goes on.
constexpr Duration max_wait_without_progress = 10s;

// ---- Failures while shipping (ship/retry_queue, ship/repairer) ----

// The first retry is quick, since most failures are brief. The delay then doubles up to the second value.
constexpr Duration first_ship_retry_delay = 10ms;
constexpr Duration max_ship_retry_delay = 5s;
// Only a few inodes are retried at a time, so that a server that is recovering is not flooded.
constexpr size_t max_ship_retries_at_once = 4;
// A target that fails again and again causes one warning in this time, which keeps the job's log short.
constexpr Duration ship_warning_interval = 60s;
// A repair lists all staged directories. The pause after a repair is this many times its duration, so repairs
// take at most a tenth of the time. The pause is never shorter than the second value.
constexpr int repair_pause_factor = 10;
constexpr Duration min_repair_pause = 200ms;
// If staged files vanish more than this many times during one drain, something keeps deleting them and the
// drain fails.
constexpr unsigned max_repairs_per_drain = 5;

// ---- The manifest (ship/manifest_writer) ----

// The manifest is synced this often. It bounds both the load on the target and the age of `canny status`.
constexpr Duration progress_report_interval = 1s;
// The output records are written afresh once they exceed twice the number of outputs by this many. A lower
// number saves space on the target, but rewrites the records more often.
constexpr uint64_t max_outdated_records = 4096;

// The name log is replaced whole, so it holds at most this many names.
constexpr uint64_t max_logged_names = 10'000;

// The search for those names blocks the job. The next one starts after this many times its duration.
constexpr int name_log_pause_factor = 100;

// For a checksum, a gap that is further than this from the end of a file counts as a hole. It is far more
// than the writes that the kernel has in flight.
constexpr uint64_t checksum_reorder_window = 64 * mib;

// ---- Reading the target ahead of the writer (tree/original_loader, tree/lookup_prefetcher) ----

// A lookup that takes longer than this was answered by the server, and not from the client's cache.
constexpr Duration cached_lookup_time = 300us;
// A listing costs about as much as two lookups, plus one for each this many bytes of the directory's size.
constexpr uint64_t listing_bytes_per_round_trip = 16 * kib;
// A wrong guess loads the server for nothing, so prefetching makes at most this many calls for each lookup.
constexpr size_t prefetch_calls_per_lookup = 8;
// Prefetching lists this many levels below a directory that the writer enters. With one level, a writer that
// descends at once overtakes the listings. With more than two, distant directories use up the calls.
constexpr unsigned prefetch_depth = 2;
// This bounds the queue of prefetch tasks, so that shipping does not wait long behind them.
constexpr size_t max_background_tasks = 256;
// The stat calls after a listing are split into this many tasks. Most answers came with the listing and are
// cached, so one task for each entry would cost more than it saves.
constexpr size_t stat_tasks_per_listing = 32;

// ---- Preparing the commit (ship/plan_builder) ----

// An old file that is copied instead of patched stays open until it has shipped. Such files may use this
// fraction of the spare file descriptors.
constexpr size_t replacement_descriptor_divisor = 8;

// ---- Timeouts and retries ----

// These are the defaults of TargetOptions. Longer times survive a longer outage or a longer commit of another
// process, but delay the error message when waiting cannot help. The retry timeout must exceed
// max_cache_lifetime, so that a commit can wait for a stale cache entry to expire.
constexpr Duration default_retry_timeout = std::chrono::seconds(10);
constexpr Duration default_lock_timeout = std::chrono::seconds(120);

// The retry timeout is cut to the first value after a request to cancel, so that the command ends soon. It is
// cut to the second value when the process is about to be killed, so that time remains to save the output.
constexpr Duration max_retry_timeout_after_cancel = std::chrono::seconds(1);
constexpr Duration max_retry_timeout_before_kill = std::chrono::seconds(5);

// The delay between two attempts of retry_transient() doubles from the first value to the second. Short
// delays recover sooner from a brief error, and long delays put less load on a server that is failing.
constexpr Duration transient_retry_initial_delay = std::chrono::milliseconds(2);
constexpr Duration transient_retry_max_delay = std::chrono::seconds(1);

// canny waits this long for a killed owner to exit, and then reports that the owner is alive. A shorter poll
// interval notices the exit sooner, but reads /proc more often.
constexpr Duration dying_owner_timeout = std::chrono::seconds(10);
constexpr Duration dying_owner_poll_interval = std::chrono::milliseconds(5);

// ---- Calls to storage ----

// These buffers are for copying between two files and for listing a directory. Larger buffers need fewer
// system calls, but more memory in each worker.
constexpr uint64_t file_copy_buffer_size = 1 * mib;
constexpr size_t directory_listing_buffer_size = 64 * kib;

// canny first reads an extended attribute into a buffer of this size. Most values fit, which saves the call
// that asks for the size. A longer value costs a second call.
constexpr size_t initial_xattr_buffer_size = 512;

// Each DirectoryCache may use the spare file descriptors divided by this number, within the two bounds. A
// larger cache reopens fewer directories, but leaves fewer descriptors for workers and for other caches.
constexpr size_t directory_cache_descriptor_divisor = 8;
constexpr size_t min_directory_cache_capacity = 2;
constexpr size_t max_directory_cache_capacity = 2048;

// ---- Scratch ----

// Blocks in the process's own memory may have this total size, in each of two budgets. They avoid a write to
// the scratch disk.
constexpr uint64_t max_memory_block_bytes = 32 * mib;

// Data that has shipped stays in scratch, so that the job can read it again quickly. It is evicted when
// scratch holds more than its capacity divided by this number, which leaves the rest free for a burst of new
// output.
constexpr uint64_t scratch_eviction_divisor = 2;
// If scratch is on tmpfs or ramfs, it counts as the job's memory, so eviction begins at this size at the
// latest.
constexpr uint64_t max_tmpfs_eviction_threshold = 256 * mib;

// The job and other jobs on the node also use the scratch disk. So scratch leaves a reserve free, which is
// the smallest of three sizes: a fraction of the disk, a fixed size, and a fraction of the space that scratch
// could use.
constexpr uint64_t scratch_reserve_disk_divisor = 10;
constexpr uint64_t max_scratch_reserve = 1 * gib;
constexpr uint64_t scratch_reserve_available_divisor = 2;

// Scratch measures the free space again after this time. A shorter time notices other users of the disk
// sooner, but makes more statfs calls.
constexpr Duration scratch_free_space_interval = std::chrono::milliseconds(50);

// Blocks are aligned to the block size of the file system, within these bounds. Alignment lets a punched hole
// free the whole block, but wastes space for each small file.
constexpr uint64_t min_scratch_alignment = 4 * kib;
constexpr uint64_t max_scratch_alignment = 64 * kib;

// A segment is full at the capacity of scratch divided by this number, within the two bounds. Smaller
// segments can be deleted sooner where holes free no space, but each segment needs a file descriptor.
constexpr uint64_t scratch_segment_size_divisor = 16;
constexpr uint64_t min_scratch_segment_size = 256 * kib;
constexpr uint64_t max_scratch_segment_size = 64 * gib;

// After a block is released, the reclaimer waits this long, so that one call can free several adjacent
// blocks. It stops waiting when the released bytes reach the capacity of scratch divided by the second
// number.
constexpr Duration scratch_reclaim_delay = std::chrono::milliseconds(200);
constexpr uint64_t scratch_reclaim_threshold_divisor = 16;

// The test of whether holes free space writes this many bytes. They must cover a block of the file system.
constexpr size_t hole_punch_probe_size = 16 * kib;

// ---- Workers ----

// More workers hide more of the target's latency, but put more load on its servers.
constexpr unsigned default_max_workers = 128;
// The search for the best number of workers starts here if no earlier result is recorded.
constexpr unsigned default_initial_workers = 16;
// The number of workers is limited so that each worker can have this many file descriptors.
constexpr size_t descriptors_per_worker = 6;
// One call of WorkerPool::for_each() uses at most this many threads, which bounds the tasks that it queues.
constexpr size_t max_for_each_threads = 1024;

// glibc gives threads up to eight malloc arenas for each processor, and each arena keeps the few megabytes
// that its threads once needed. Workers mostly wait, or allocate under the tree lock, so they can share a few
// arenas.
constexpr int max_malloc_arenas = 4;

// ---- The search for the number of workers (see txn/exec/worker_tuner.hpp) ----

// A read or write of at least this size is measured by its bytes, and a smaller read as one round trip.
constexpr size_t min_metered_data_request = 128 * kib;

// A trial multiplies or divides the number of workers by a step between these bounds. Large steps reach a
// distant optimum sooner, and small steps lose less throughput near the optimum.
constexpr double max_worker_step = 2;
constexpr double min_worker_step = 1.15;
// The step grows after this many successful trials in a row.
constexpr unsigned worker_wins_before_larger_step = 2;
// The logarithm of the step is at least this many times the noise, so that the trial's effect can be
// measured.
constexpr double min_worker_step_in_noise = 3;

// A trial with r times the workers succeeds if the throughput is multiplied by at least r to one of these
// powers. So twice the workers must give 32% more throughput, and half the workers may give 10% less. Workers
// that gain less mainly make each call slower, which delays the largest directory, because its calls run one
// after another.
constexpr double more_workers_gain_exponent = 0.4;
constexpr double fewer_workers_gain_exponent = 0.15;

// The noise is the logarithm of the ratio between two samples with the same number of workers. A difference
// above this value is a change of load, and counts only as this value.
constexpr double max_worker_sample_noise = 0.2;

// Trials cost throughput. So after this many failed trials in a row, the tuner takes samples without a trial.
constexpr unsigned worker_losses_before_pause = 3;
// Such a pause lasts at most this many samples. A longer pause notices a change of load later.
constexpr unsigned max_worker_pause_samples = 32;
// The tuner pauses for this many samples when the best number has reached 1 or the maximum.
constexpr unsigned worker_pause_samples_at_bound = 8;

// A sample is complete when it has enough calls and covers enough time. Larger samples have less noise, but
// make the search slower.
struct WorkerSampleSize {
  unsigned calls_per_worker;
  unsigned min_calls;
  double seconds;
};
constexpr WorkerSampleSize normal_worker_sample{8, 128, 0.06};
// Samples are smaller until the first trial fails, so that a short transaction also gets enough workers.
constexpr WorkerSampleSize ramp_up_worker_sample{4, 48, 0.025};
// On a slow target, a long sample is complete with fewer calls.
constexpr WorkerSampleSize slow_worker_sample{2, 0, 1};
// A trial with more workers ends at this size if the throughput has fallen below the following fraction.
constexpr WorkerSampleSize overload_worker_sample{2, 0, 0.02};
constexpr double overload_throughput_ratio = 0.7;

// After the number of workers is lowered, the tuner ignores this many calls for each earlier worker, because
// a surplus worker first finishes its file.
constexpr unsigned skipped_calls_per_worker_after_decrease = 3;

// ---- The search for the number of streams (see txn/exec/stream_tuner.hpp) ----

// The tuner tries this many powers of two: 1, 2, 4 and 8 streams. Each stream occupies one worker.
constexpr size_t stream_count_levels = 4;
// Twice as many streams are used only if they multiply the speed by more than this factor.
constexpr double min_stream_speedup = 1.05;
// In this many batches, one batch tries more streams and one tries fewer. More frequent trials notice a
// change sooner, but send more batches at a lower speed.
constexpr unsigned stream_trial_period = 16;

// ---- Tree walks ----

// A walk that deletes stops listing ahead when this many names wait to be deleted. More names let it find the
// largest directories earlier, but use more memory.
constexpr size_t max_walk_pending_unlinks = 200'000;

// On NFS, a walk makes sure that a directory's names are cached before it deletes them, if there are at least
// this many. That may cost two round trips, and saves up to one for each name.
constexpr size_t min_names_to_cache = 4;
// The walk looks up this many names at a time, ahead of their removal. If another client changes the
// directory, up to twice as many names are looked up again, one after another.
constexpr size_t lookup_ahead_batch = 32;

// A walk tries this often to remove a directory that is still not empty, with delays that double from the
// first value up to the second. That gives a reader time to close a deleted file, but delays the report if
// none does.
constexpr int walk_rmdir_attempts = 4;
constexpr Duration walk_rmdir_initial_delay = std::chrono::milliseconds(100);
constexpr Duration walk_rmdir_max_delay = std::chrono::seconds(1);

// ---- Reading and deleting the manifest ----

// On NFS, the manifest's directory cannot be removed while a reader has the deleted manifest open. canny
// retries with these delays. More or longer tries outlast a slower reader, but report a real failure later.
constexpr Duration manifest_removal_first_delay = std::chrono::milliseconds(2);
constexpr Duration manifest_removal_max_delay = std::chrono::milliseconds(500);
constexpr int max_manifest_removal_retries = 10;

// A reader starts again if the owner renames the manifest during the read. This limit allows for all renames
// of a commit and its undo, and ends the loop if the file is missing for another reason.
constexpr int max_manifest_read_retries = 20;

// ---- The commit lock ----

// A waiting commit polls the lock with delays that grow between these values. Shorter delays notice the
// release sooner, and longer delays put less load on the server.
constexpr Duration lock_poll_first_delay = std::chrono::milliseconds(2);
constexpr Duration lock_poll_max_delay = std::chrono::milliseconds(400);

// A waiting commit checks this often whether the lock's holder is alive. After a long wait each check may ask
// Slurm, so the second interval applies. Shorter intervals notice a dead holder sooner, but cost more calls.
constexpr Duration lock_holder_check_interval = std::chrono::seconds(1);
constexpr Duration lock_holder_slurm_check_interval = std::chrono::seconds(5);

// ---- The check and recovery ----

// To find out which of some names exist, canny lists their directory if its size is at most the base size
// plus the second value for each name. In a larger directory it uses a stat for each name. The values trade
// the bytes of one listing against the round trips of the stats.
constexpr uint64_t max_listing_base_size = 64 * kib;
constexpr uint64_t max_listing_size_per_name = 2 * kib;

// canny compares two files in pieces of this size. Larger pieces need fewer reads but more memory.
constexpr uint64_t file_comparison_size = 1 * mib;

// ---- Saved output ----

// Unshipped bytes are copied into the saved output in pieces of this size. Larger pieces need fewer calls but
// more memory.
constexpr uint64_t saved_output_copy_size = 1 * mib;
// canny assumes these speeds when it decides how early it must save. They are those of a slow disk and a busy
// processor. Higher ones leave more time for shipping, but risk that canny is killed while it saves.
constexpr uint64_t saved_bytes_per_second = 50 * mib;
constexpr uint64_t saved_entries_per_second = 100'000;

// ---- The life cycle of a transaction ----

// Another process may delete the empty target, or the manifest's empty directory, while a transaction starts.
// The start is then repeated up to this many times. More retries tolerate busier neighbours, but take longer
// to report a path that keeps disappearing.
constexpr int max_transaction_start_retries = 5;

// Before a stalled transaction saves its output, it waits this long for calls to the target that are still in
// progress. A longer wait lets more calls finish, but delays the saving if the target hangs.
constexpr Duration shipper_stop_timeout_before_saving = std::chrono::milliseconds(300);

// ---- Jobs on several nodes ----

// A node polls the target until the step coordinator has created the rendezvous directory. Shorter delays let
// the step start sooner, but put more load on the target. So the first delay grows with the number of nodes.
constexpr Duration min_rendezvous_poll_delay = std::chrono::milliseconds(5);
constexpr Duration rendezvous_poll_delay_per_node = std::chrono::milliseconds(1);
// The delay then doubles until it reaches a fraction of the heartbeat interval, or this minimum if that is
// longer.
constexpr int rendezvous_polls_per_heartbeat = 8;
constexpr Duration min_rendezvous_poll_ceiling = std::chrono::milliseconds(100);
// The coordinator has no heartbeat while it publishes an earlier run's output, or waits for the job that has
// submitted this one. A node waits this many of its timeouts for that, which by default is an hour.
constexpr int max_rendezvous_timeouts = 12;

// A node that waits for the end of the transaction polls the manifest, starting with this delay. A shorter
// delay lets the node exit sooner, but puts more load on the target.
constexpr Duration first_decision_poll_delay = std::chrono::milliseconds(20);

// A merge copies another node's patch in pieces of this size. Larger pieces need fewer calls and more memory.
constexpr uint64_t merge_copy_buffer_size = 1 * mib;

// ---- Exports ----

// Each worker of an export copies pieces of this size. Larger pieces need fewer calls and more memory.
constexpr uint64_t export_buffer_size = 1 * mib;
// Each transfer of a patch logs which extents still come from the old file, unless there are more than this.
// That covers appends and rewritten headers, and keeps the records of a database small.
constexpr size_t max_logged_old_extents = 64;
// diff holds both files in memory, and some tens of bytes for each line.
constexpr uint64_t max_diff_size = 8 * mib;
// The time that diff takes can grow with the square of the number of lines.
constexpr std::chrono::seconds max_diff_time{10};

// ---- The FUSE view (stagers/view) ----

// The largest write that the kernel may send in one request. Larger writes need fewer requests, but each
// serving thread has a buffer of this size.
constexpr unsigned fuse_max_write = 1 * mib;

// The number of background requests, such as writeback and readahead, that the kernel keeps in flight, and
// the number at which the kernel treats the view as congested. Higher values let more requests overlap, but
// other calls may have to queue behind them.
constexpr unsigned fuse_max_background = 64;
constexpr unsigned fuse_congestion_threshold = 48;

// How long the reader thread keeps trying to read a request before it sleeps. A job's next call usually comes
// sooner than a sleeping thread could wake. A longer time wastes more CPU when the job makes few calls.
constexpr Duration fuse_spin_time = std::chrono::microseconds(50);

// Before the reader thread handles a request of at least this size, it lets another thread take over the
// reading. The hand-off has a cost, but it lets several writers copy their data at the same time.
constexpr size_t fuse_large_request_size = 128 * kib;

// If this many requests in a row were already waiting, one thread is not keeping up. On a machine with spare
// processors, the reader thread then hands off the reading before each request.
constexpr unsigned fuse_backlog_threshold = 8;

// The first and the longest delay between attempts to take a file lock that another owner holds. Shorter
// delays notice a release or a signal sooner, but cost more system calls.
constexpr Duration file_lock_first_delay = std::chrono::microseconds(200);
constexpr Duration file_lock_max_delay = std::chrono::milliseconds(20);

// While a file is written sequentially, the view drops its older pages from the page cache. It keeps the last
// `drop_behind_kept_bytes`, and drops at least `drop_behind_step` at a time. Smaller values use less of the
// job's memory. Larger values need fewer calls, and keep more data cached for a job that reads it again.
// A write still counts as sequential if it is within one step of the end of the earlier writes.
constexpr uint64_t drop_behind_kept_bytes = 8 * mib;
constexpr uint64_t drop_behind_step = 4 * mib;

// Once the job has read this much of a file in sequence, the view reads ahead of the job and drops the pages
// behind it. A smaller file stays in the view's page cache, where the job can read it again at no cost.
constexpr uint64_t min_sequential_read = 8 * mib;
// The view keeps this many windows ahead of the job, and one behind it. More hide a longer delay of the
// target. But the windows ahead must fit in fuse_congestion_threshold requests, or other requests wait behind
// them.
constexpr uint64_t read_ahead_window = 2 * mib;
constexpr uint64_t read_ahead_windows = 2;
// The kernel reads no more than this for one hint.
constexpr uint64_t read_ahead_request = 128 * kib;

// Many programs size their buffers by st_blksize, and larger buffers need fewer calls. But glibc gives a much
// larger buffer a mapping of its own, at an offset to which some AMD processors copy at half their speed.
constexpr uint32_t view_block_size = 16 * kib;

// How often a thread that waits for the kernel's writeback checks whether the FUSE connection is lost. The
// value trades wake-ups against the delay in noticing the loss.
constexpr Duration fuse_lost_check_interval = std::chrono::milliseconds(100);

// ---- Local capture (stagers/directory, scratch/local_directory) ----

// The stager reads inotify's events this often, and acts on them one interval later. That is longer than a
// tick of the kernel's clock, and long enough for most small files to be complete.
constexpr Duration local_hint_interval = 25ms;
// This bounds the memory of one batch of hints.
constexpr size_t max_local_hints = 100'000;
// The user's watches are limited, and the job may need some too. A survey finds what happens in other
// directories.
constexpr size_t max_local_watches = 16'384;
// Between two surveys of the whole directory, the stager pauses for at least this time, and for this many
// times the duration of the last survey. So surveys take at most 2% of a processor.
constexpr Duration min_local_survey_interval = 250ms;
constexpr int local_survey_pause_factor = 50;
// The user waits for the last survey and for the deletion of the local directory, so each uses this many
// threads. They also keep a disk busy if the files have left the page cache.
constexpr unsigned local_directory_threads = 8;
// A name that has disappeared is kept for this many intervals, by when the hint about a rename has been
// followed.
constexpr uint64_t local_removal_delay_passes = 3;
// A change of a file ships again in whole chunks of this size. Each chunk takes about 50 bytes of memory.
constexpr uint64_t local_chunk_size = min_write_request;
// A file of this size that is still growing is assumed to be appended to, and is compared only when it stops.
constexpr uint64_t local_growing_file_size = 8 * mib;
// The stager remembers this many closes, since the job may delete the files that it closed last.
constexpr size_t local_close_history = 256;
// The deletion of the local directory goes this deep at most, since it keeps each level open.
constexpr unsigned max_local_deletion_depth = 16;

// ---- Seeding the directory of local and shared capture (stagers/directory) ----

// canny copies in no more than this. Either amount takes about a minute on a typical network file system, and
// each entry takes about 1 kB of memory. More than that is almost always input, which needs no copy.
constexpr uint64_t max_seed_bytes = 10'000'000'000;
constexpr uint64_t max_seed_entries = 100'000;
// A larger directory may alone exceed the limit, so its names are counted before any of them is looked up.
constexpr uint64_t large_seed_directory_size = 1 * mib;
// A file is copied, hashed and compared in chunks of this size. One task handles this many chunks.
constexpr uint64_t seed_chunk_size = 1 * mib;
constexpr uint64_t seed_chunks_per_task = 32;
// The commit copies appended bytes once more. If a file has grown by more than this, it may be cheaper to
// replace it.
constexpr uint64_t max_cheap_append = 16 * mib;
// The first node shows the others this often that it is still seeding the shared directory.
constexpr Duration seeding_heartbeat_interval = 500ms;
// The first node looks for new direct files in the shared directory this often. After a slow survey it waits
// longer, by this factor, so that it spends only a small share of the time on the target's metadata.
constexpr Duration direct_survey_interval = 1s;
constexpr int direct_survey_pause_factor = 20;

// ---- canny cp (stagers/copy) ----

// canny stats the entries of a source directory one after another while the calls take at most this long on
// average. Slower calls suggest a network file system, so canny makes the remaining calls in parallel.
constexpr Duration copy_local_stat_time = std::chrono::microseconds(100);

// The number of threads that scan the sources. More threads hide more latency, but load the server more. An
// NFS 4 server of Linux takes 30 requests at a time from one client.
constexpr unsigned copy_scan_threads = 32;

// canny scans this many source directories at once. A larger batch keeps the threads busier, but its entries
// wait in memory, and none of them ships before the whole batch is scanned.
constexpr size_t copy_scan_batch = 64;

// ---- canny extract (stagers/extract) ----

// The buffers for reading an archive from start to end, for reading a zip or 7z archive with seeks, and for
// the output of gzip decompression. A larger buffer needs fewer calls and more memory. With seeks, a larger
// buffer also reads more bytes that the next seek discards.
constexpr size_t archive_sequential_read_size = 256 * kib;
constexpr size_t archive_seeking_read_size = 64 * kib;
constexpr size_t gunzip_output_size = 256 * kib;

// How often a read that waits for a pipe checks the cancel flag. The value trades wake-ups against the delay
// in reacting to a signal.
constexpr int archive_cancel_check_milliseconds = 100;

// How much of a zip's central directory canny reads at a time. The value trades memory against the number of
// reads. It must be larger than the largest possible record, which is about 192 KiB.
constexpr uint64_t zip_directory_read_size = 4 * mib;

// How many bytes of central directory records libarchive gets at a time. libarchive keeps a whole batch in
// memory, but each batch needs a new libarchive reader.
constexpr size_t zip_batch_size = 1 * mib;

// ---- Checksums ----

// How many bytes each worker reads at a time to compute a checksum. These reads have no read-ahead, so a
// larger size hides more of a round trip, but takes more memory in each worker.
constexpr uint64_t checksum_read_size = 4 * mib;

// How many directories stay open while their files are read. The files are read in the order of their paths,
// so few directories are in use at once.
constexpr size_t checksum_open_directories = 64;

// A complete file of at least this size keeps the state of its checksum, so that a later append can continue
// it. The inode then cannot be packed. A smaller file is cheap to read again.
constexpr uint64_t min_size_to_keep_checksum_state = 1 * mib;

// A transfer hashes at most this many bytes of holes in one batch, which takes about a second. A file with
// larger holes gets its checksum at the end, where the work can be interrupted.
constexpr uint64_t max_holes_to_hash_in_batch = 1024 * mib;

// How long a transaction reads files for their checksums if it is interrupted or is about to be killed. Slurm
// kills a job 30 s after SIGTERM by default.
constexpr Duration max_checksum_time_in_a_hurry = std::chrono::seconds(2);

// ---- Object stores (ship/file_transfer, s3/staging, s3/publish) ----

// A request takes tens of milliseconds, and a server expects many at once.
constexpr unsigned initial_object_store_workers = 64;
// Each write of a large file becomes a chunk, and later a part of the object. The smallest size is the
// service's limit for a part. The largest bounds the memory, as does the number of transfers.
constexpr Duration chunk_request_time = 1s;
constexpr uint64_t min_chunk_size = 5 * mib;
constexpr uint64_t max_chunk_size = 10 * mib;
constexpr size_t max_large_object_transfers = 12;
// A smaller write is not worth a request of its own, and goes into a bundle.
constexpr uint64_t min_unbundled_write = 1 * mib;
// This is the largest size of a bundle, and the unit in which hidden objects are read and cached.
constexpr uint64_t object_block_size = 4 * mib;
// Writers wait while more bundles than this are not yet in the bucket.
constexpr size_t max_unsent_bundles = 6;
// The commit need not download the bundles that are still in this cache.
constexpr uint64_t object_cache_bytes = 64 * mib;
// The change log is rewritten when reading it costs twice as much as after the last rewrite, and at least the
// minimum. One request costs a reader about as much as this many bytes.
constexpr uint64_t log_segment_cost = 64 * kib;
constexpr uint64_t min_log_cost_to_rewrite = 16 * mib;
// This many requests read the segments of a log or the extents of a file, or delete hidden objects.
constexpr unsigned staging_request_workers = 64;
// A request may delete 1,000 objects, but servers delete them one after the other. Smaller requests overlap.
constexpr size_t keys_per_deletion = 100;
// A reader starts again this often if the owner replaces the log while it is being read.
constexpr int max_log_read_retries = 5;
// Bytes that the server cannot copy pass through buffers of at least this size, and this many at once.
constexpr uint64_t uploaded_part_size = 6 * mib;
constexpr size_t max_part_buffers = 8;
// This many requests copy the chunks of complete files while other output still ships.
constexpr unsigned early_copy_workers = 8;
// A page of a listing costs about as much time as this many HEAD requests in parallel.
constexpr size_t heads_per_listing_page = 64;
// The key of a conflict copy has the transaction's id, so it is hardly ever taken. This many are tried.
constexpr unsigned max_conflict_keys = 10;

// ---- Requests to an S3 server (s3/client) ----

// A request is sent at most this often before the caller, which has slower retries of its own, sees the
// error. The delay between two tries doubles from the first value to the second.
constexpr int s3_max_tries = 4;
constexpr Duration s3_first_retry_delay = 50ms;
constexpr Duration s3_max_retry_delay = 1s;

// This covers the lookup of the name and the TLS handshake. A resolver waits 5 s for a name server that is
// down before it asks the next.
constexpr Duration s3_connect_timeout = 8s;
// A request fails if no byte moves for this long, as in the AWS tools. The second value applies while the
// server copies or joins parts, which may take minutes.
constexpr Duration s3_silence_timeout = 60s;
constexpr Duration s3_copy_silence_timeout = 10min;
// A waiting request looks this often at its timeout, and at whether it should be hedged.
constexpr Duration s3_poll_interval = 100ms;
// A request reports progress to the watchdog each time that it has moved this many bytes. Small requests
// report none, since the kernel accepts their bytes even if the server hangs.
constexpr uint64_t s3_progress_bytes = 256 * kib;

// Each connection has two buffers of this size. Smaller ones need more system calls.
constexpr uint64_t s3_buffer_size = 128 * kib;

// Credentials are renewed this long before they expire, so that a failure leaves time for more tries. They
// are read at most once in the second time, however many requests are refused.
constexpr Duration s3_credentials_margin = 5min;
constexpr Duration s3_min_credentials_age = 1s;
// A credential_process may have to ask a server, but a batch job cannot answer a prompt.
constexpr Duration s3_credential_process_timeout = 60s;

}  // namespace canny::tuning
