// Sends HTTP requests over a pool of connections.
#pragma once

#include <memory>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/base/mutex.hpp"
#include "txn/s3/client/http.hpp"

namespace canny::s3 {

struct Connection;

// Any thread may use it. It starts no thread of its own.
class HttpClient : Immovable {
 public:
  // An empty `ca_bundle` stands for the system's certificates.
  explicit HttpClient(std::string ca_bundle);
  ~HttpClient();

  // Sends the request, and waits for the whole response. A failure of the network is reported in the
  // response.
  HttpResponse exchange(const HttpRequest& request);

 private:
  std::unique_ptr<Connection> take_connection();
  HttpResponse exchange_on(Connection& connection, const HttpRequest& request);

  const std::string ca_bundle_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_ GUARDED_BY(mutex_);
};

}  // namespace canny::s3
