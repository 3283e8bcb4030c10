// The tuning constants of the stagers: numbers that were chosen for speed, load or memory.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include "txn/base/basics.hpp"

namespace canny::tuning {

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
constexpr uint64_t drop_behind_kept_bytes = 32 * mib;
constexpr uint64_t drop_behind_step = 16 * mib;

// How often a thread that waits for the kernel's writeback checks whether the FUSE connection is lost. The
// value trades wake-ups against the delay in noticing the loss.
constexpr Duration fuse_lost_check_interval = std::chrono::milliseconds(100);

// ---- canny cp (stagers/copy) ----

// canny stats the entries of a source directory one after another while the calls take at most this long on
// average. Slower calls suggest a network file system, so canny makes the remaining calls in parallel.
constexpr Duration copy_local_stat_time = std::chrono::microseconds(100);

// The number of threads for those parallel calls. More threads hide more latency, but load the server more.
constexpr unsigned copy_stat_threads = 16;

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

}  // namespace canny::tuning
