// The timeouts and sizes of the S3 client, each with its reason.
#pragma once

#include "txn/api/tuning.hpp"

namespace canny::tuning {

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
