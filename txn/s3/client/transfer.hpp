// One HTTP request in flight in libcurl.
#pragma once

#include <array>
#include <memory>

#include "txn/base/basics.hpp"
#include "txn/s3/client/curl_library.hpp"
#include "txn/s3/client/http.hpp"
#include "txn/s3/client/trust_store.hpp"

namespace canny::s3 {

// Holds the handles of libcurl that keep one connection open between requests. One thread uses it at a time.
struct Connection {
  Connection();

  std::unique_ptr<CURLM, decltype(CurlLibrary::multi_cleanup)> multi;
  std::unique_ptr<CURL, decltype(CurlLibrary::easy_cleanup)> easy;
};

class Transfer : Immovable {
 public:
  // A hedge opens a new connection, and keeps the response's body out of the request's destination.
  enum class Role { primary, hedge };

  // Adds the request to `connection.multi`, which the caller must then drive. The request must outlive this
  // object.
  Transfer(Connection& connection, const HttpRequest& request, TrustStore& trust, Role role);
  // Resets the TCP connection if the transfer has not ended.
  ~Transfer();

  // Takes note of a message from the multi handle, if it is about this transfer.
  void on_message(const CURLMsg& message);

  [[nodiscard]] bool has_ended() const { return has_ended_; }
  // Returns true if the transfer has ended with a response that a second transfer could not improve on.
  [[nodiscard]] bool has_answer() const;
  [[nodiscard]] uint64_t bytes_moved() const;
  [[nodiscard]] HttpResponse& response() { return response_; }

 private:
  void set(CURLoption option, auto value);
  void set_connection_options(TrustStore& trust);
  void set_request_options();
  void add_header(const std::string& line);
  void on_header(std::string_view line);
  void on_body(std::string_view bytes);
  void note_failure(CURLcode code);

  const HttpRequest& request_;
  const Role role_;
  CURLM* const multi_;
  const std::unique_ptr<CURL, decltype(CurlLibrary::easy_cleanup)> hedge_easy_;
  CURL* const easy_;
  std::unique_ptr<curl_slist, decltype(CurlLibrary::slist_free_all)> header_lines_;
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  HttpResponse response_;
  bool has_ended_ = false;
};

}  // namespace canny::s3
