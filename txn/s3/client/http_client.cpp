#include "txn/s3/client/http_client.hpp"

#include <fmt/core.h>

#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/s3/client/transfer.hpp"
#include "txn/s3/client/tuning.hpp"

namespace canny::s3 {
namespace {

// Tells the watchdog about the bytes that a request moves, and knows how long it has moved none.
class ProgressMeter {
 public:
  void update(uint64_t bytes_moved) {
    if (bytes_moved == bytes_) return;
    if (bytes_moved / tuning::s3_progress_bytes > bytes_ / tuning::s3_progress_bytes)
      activity::note_progress();
    bytes_ = bytes_moved;
    last_change_ = Clock::now();
  }
  [[nodiscard]] Duration silence() const { return since(last_change_); }

 private:
  uint64_t bytes_ = 0;
  Clock::time_point last_change_ = Clock::now();
};

void require_multi_success(CURLMcode code) {
  if (code != CURLM_OK) throw IoError(ENOMEM, "run", "libcurl");
}

}  // namespace

HttpClient::HttpClient(std::string ca_bundle) : ca_bundle_(std::move(ca_bundle)) {}

HttpClient::~HttpClient() = default;

// The connection that was used last is the least likely to have been closed by the server.
std::unique_ptr<Connection> HttpClient::take_connection() {
  MutexLock lock(mutex_);
  if (idle_.empty()) {
    lock.unlock();
    return std::make_unique<Connection>();
  }
  std::unique_ptr<Connection> connection = std::move(idle_.back());
  idle_.pop_back();
  return connection;
}

HttpResponse HttpClient::exchange(const HttpRequest& request) {
  std::unique_ptr<Connection> connection = take_connection();
  HttpResponse response = exchange_on(*connection, request);
  const MutexLock lock(mutex_);
  idle_.push_back(std::move(connection));
  return response;
}

HttpResponse HttpClient::exchange_on(Connection& connection, const HttpRequest& request) {
  CURLM* const multi = connection.multi.get();
  const Duration timeout = request.is_copy ? tuning::s3_copy_silence_timeout : tuning::s3_silence_timeout;
  Transfer primary(connection, request, ca_bundle_, Transfer::Role::primary);
  ProgressMeter progress;
  for (;;) {
    int count = 0;
    require_multi_success(curl().multi_perform(multi, &count));
    while (const CURLMsg* message = curl().multi_info_read(multi, &count)) primary.on_message(*message);
    if (primary.has_ended()) return std::move(primary.response());

    progress.update(primary.bytes_moved());
    if (progress.silence() >= timeout)
      return {NetworkFailure::silence, fmt::format("{} s", timeout / std::chrono::seconds(1))};
    require_multi_success(curl().multi_poll(
        multi, nullptr, 0, tuning::s3_poll_interval / std::chrono::milliseconds(1), nullptr));
  }
}

}  // namespace canny::s3
