#include "txn/s3/client/http_client.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "txn/api/tuning.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/base/log.hpp"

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

// Moves the bytes that can be moved without waiting.
void advance(Connection& connection, Transfer& primary, std::optional<Transfer>& hedge) {
  int count = 0;
  require_multi_success(curl().multi_perform(connection.multi.get(), &count));
  while (const CURLMsg* message = curl().multi_info_read(connection.multi.get(), &count)) {
    primary.on_message(*message);
    if (hedge) hedge->on_message(*message);
  }
}

void wait_for_sockets(Connection& connection) {
  constexpr int milliseconds = tuning::s3_poll_interval / std::chrono::milliseconds(1);
  require_multi_success(curl().multi_poll(connection.multi.get(), nullptr, 0, milliseconds, nullptr));
}

HttpResponse response_of_hedge(Transfer& hedge, std::span<char> destination) {
  HttpResponse response = std::move(hedge.response());
  if (!destination.empty() && response.has_success_status())
    std::ranges::copy(std::exchange(response.body, {}), destination.data());
  return response;
}

}  // namespace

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
  const Duration timeout = request.is_copy ? tuning::s3_copy_silence_timeout : tuning::s3_silence_timeout;
  std::optional<RequestHedger::Entry> entry;
  if (request.may_be_hedged) entry.emplace(hedger_, request.body.size() + request.destination.size());
  Transfer primary(connection, request, trust_, Transfer::Role::primary);
  std::optional<Transfer> hedge;
  ProgressMeter progress;
  for (;; wait_for_sockets(connection)) {
    advance(connection, primary, hedge);
    if (primary.has_answer()) {
      if (entry) entry->note_primary_succeeded(primary.bytes_moved());
      return std::move(primary.response());
    }
    if (entry && hedge && hedge->has_answer()) {
      entry->note_hedge_won();
      return response_of_hedge(*hedge, request.destination);
    }
    if (primary.has_ended() && (!hedge || hedge->has_ended())) return std::move(primary.response());

    progress.update(primary.bytes_moved() + (hedge ? hedge->bytes_moved() : 0));
    if (progress.silence() >= timeout)
      return {NetworkFailure::silence, fmt::format("{} s", timeout / std::chrono::seconds(1))};
    if (entry && entry->should_hedge(primary.bytes_moved())) {
      log::debug("{} {} is slow; sending it again", request.method, request.path);
      hedge.emplace(connection, request, trust_, Transfer::Role::hedge);
    }
  }
}

}  // namespace canny::s3
