// Tuning constants for retries, calls to storage, scratch, workers and tree walks.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "txn/base/basics.hpp"

namespace canny::tuning {

// ---- Timeouts and retries ----

// These are the defaults of TargetOptions. Longer times survive a longer outage or a longer commit of another
// process, but delay the error message when waiting cannot help.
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

// Blocks in the process's own memory may have this total size. They avoid a write to the scratch disk.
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

// A walk tries this often to remove a directory that is still not empty, with delays that double from the
// first value up to the second. That gives a reader time to close a deleted file, but delays the report if
// none does.
constexpr int walk_rmdir_attempts = 4;
constexpr Duration walk_rmdir_initial_delay = std::chrono::milliseconds(100);
constexpr Duration walk_rmdir_max_delay = std::chrono::seconds(1);

}  // namespace canny::tuning
