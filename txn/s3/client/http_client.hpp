// Sends HTTP requests over a pool of connections, and hedges the slow ones.
#pragma once

#include <memory>
#include <vector>

#include "txn/s3/client/request_hedger.hpp"
#include "txn/s3/client/transfer.hpp"

namespace canny::s3 {

// Any thread may use it. Each request runs on its caller's thread.
class HttpClient : Immovable {
 public:
  explicit HttpClient(std::string ca_bundle) : trust_(std::move(ca_bundle)) {}

  // Sends the request, and waits for the whole response. A failure of the network is reported in the
  // response. If the request was hedged, the loser's connection has been reset on return.
  HttpResponse exchange(const HttpRequest& request);

  void add_statistics(Statistics& statistics) const { hedger_.add_statistics(statistics); }

 private:
  std::unique_ptr<Connection> take_connection();
  HttpResponse exchange_on(Connection& connection, const HttpRequest& request);

  TrustStore trust_;
  RequestHedger hedger_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_ GUARDED_BY(mutex_);
};

}  // namespace canny::s3
