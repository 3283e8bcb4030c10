#include "txn/s3/client/transfer.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <algorithm>

#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/s3/client/text.hpp"

namespace canny::s3 {
namespace {

curl_socket_t open_curl_socket(void*, curlsocktype, curl_sockaddr* address) {
  const int fd = ::socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
  // Otherwise the kernel would go on sending an abandoned request, which could then undo a later one.
  const linger discard{.l_onoff = 1, .l_linger = 0};
  if (fd >= 0) ::setsockopt(fd, SOL_SOCKET, SO_LINGER, &discard, sizeof discard);
  return fd;
}

// No exception may pass through libcurl. A short count makes it fail the transfer.
template <void (Transfer::*receive)(std::string_view)>
size_t receive_from_curl(char* bytes, size_t, size_t size, void* transfer) noexcept {
  try {
    (static_cast<Transfer*>(transfer)->*receive)({bytes, size});
    return size;
  } catch (const std::exception&) {
    return 0;
  }
}

NetworkFailure failure_of(CURLcode code) {
  switch (code) {
    case CURLE_COULDNT_RESOLVE_HOST: return NetworkFailure::unknown_host;
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT: return NetworkFailure::no_connection;  // Only connecting has a timeout.
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE: return NetworkFailure::untrusted_certificate;
    case CURLE_SSL_CONNECT_ERROR: return NetworkFailure::no_tls;
    default: return NetworkFailure::broken;
  }
}

}  // namespace

Connection::Connection()
    : multi(curl().multi_init(), curl().multi_cleanup), easy(curl().easy_init(), curl().easy_cleanup) {
  if (!multi || !easy) throw IoError(ENOMEM, "start", "libcurl");
  curl().multi_setopt(multi.get(), CURLMOPT_MAXCONNECTS, 1L);
}

void Transfer::set(CURLoption option, auto value) {
  if (const CURLcode code = curl().easy_setopt(easy_, option, value); code != CURLE_OK) {
    throw Error(ErrorKind::io, fmt::format("libcurl refuses its option {}: {}", static_cast<int>(option),
                                           curl().easy_strerror(code)));
  }
}

Transfer::Transfer(Connection& connection, const HttpRequest& request, TrustStore& trust, Role role)
    : request_(request),
      role_(role),
      multi_(connection.multi.get()),
      hedge_easy_(role == Role::hedge ? curl().easy_init() : nullptr, curl().easy_cleanup),
      easy_(role == Role::hedge ? hedge_easy_.get() : connection.easy.get()),
      header_lines_(nullptr, curl().slist_free_all) {
  if (easy_ == nullptr) throw std::bad_alloc();
  set_connection_options(trust);
  set_request_options();
  if (curl().multi_add_handle(multi_, easy_) != CURLM_OK) throw std::bad_alloc();
}

Transfer::~Transfer() {
  curl().multi_remove_handle(multi_, easy_);
  curl().easy_reset(easy_);  // The handle must not keep pointers into this object.
}

// By default, libcurl verifies certificates and follows no redirect.
void Transfer::set_connection_options(TrustStore& trust) {
  set(CURLOPT_NOSIGNAL, 1L);
  // HTTP/2 would put a hedge on the slow connection, and leave that connection open for the loser.
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_OPENSOCKETFUNCTION, &open_curl_socket);
  set(CURLOPT_CONNECTTIMEOUT_MS,
      static_cast<long>(tuning::s3_connect_timeout / std::chrono::milliseconds(1)));
  set(CURLOPT_BUFFERSIZE, long{tuning::s3_buffer_size});
  set(CURLOPT_UPLOAD_BUFFERSIZE, long{tuning::s3_buffer_size});
  set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  // libcurl silently repeats a request if a connection that it has used before ends without a response.
  if (role_ == Role::hedge || request_.is_sent_once) set(CURLOPT_FRESH_CONNECT, 1L);
  if (request_.origin.starts_with("https:") && trust.apply_to(easy_) != CURLE_OK) throw std::bad_alloc();
}

void Transfer::set_request_options() {
  const std::string url =
      request_.origin + request_.path + (request_.query.empty() ? "" : "?") + request_.query;
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_PATH_AS_IS, 1L);
  set(CURLOPT_CUSTOMREQUEST, request_.method.c_str());
  if (request_.method == "HEAD") set(CURLOPT_NOBODY, 1L);
  if (request_.method == "PUT" || request_.method == "POST") {
    set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request_.body.size()));
    set(CURLOPT_POSTFIELDS, request_.body.empty() ? "" : request_.body.data());
  }

  // To libcurl, `NAME:` means no such header, and `NAME;` means an empty value.
  for (const auto& [name, value] : request_.headers)
    add_header(value.empty() ? name + ';' : fmt::format("{}: {}", name, value));
  if (!request_.headers.contains("content-type")) add_header("content-type:");
  add_header(request_.expects_continue ? "expect: 100-continue" : "expect:");
  add_header("user-agent: canny/" CANNY_VERSION);
  set(CURLOPT_HTTPHEADER, header_lines_.get());

  set(CURLOPT_ERRORBUFFER, error_text_.data());
  set(CURLOPT_HEADERFUNCTION, &receive_from_curl<&Transfer::on_header>);
  set(CURLOPT_HEADERDATA, this);
  set(CURLOPT_WRITEFUNCTION, &receive_from_curl<&Transfer::on_body>);
  set(CURLOPT_WRITEDATA, this);
}

void Transfer::add_header(const std::string& line) {
  curl_slist* const list = curl().slist_append(header_lines_.get(), line.c_str());
  if (list == nullptr) throw std::bad_alloc();
  if (!header_lines_) header_lines_.reset(list);
}

void Transfer::on_header(std::string_view line) {
  if (line.starts_with("HTTP/")) {
    response_ = {};
    response_.status = static_cast<int>(decimal_number(line.substr(line.find(' ') + 1, 3)).value_or(0));
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    response_.headers[lower_case(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
  }
}

void Transfer::on_body(std::string_view bytes) {
  const std::span<char> destination = request_.destination;
  if (destination.empty() || !response_.has_success_status()) {
    response_.body += bytes;
  } else if (response_.body_size < destination.size()) {
    const std::string_view wanted = bytes.substr(0, destination.size() - response_.body_size);
    if (role_ == Role::hedge)
      response_.body += wanted;
    else
      std::ranges::copy(wanted, destination.data() + response_.body_size);
  }
  response_.body_size += bytes.size();
}

void Transfer::on_message(const CURLMsg& message) {
  if (message.msg != CURLMSG_DONE || message.easy_handle != easy_) return;
  has_ended_ = true;
  if (message.data.result != CURLE_OK) note_failure(message.data.result);
}

void Transfer::note_failure(CURLcode code) {
  response_.failure = failure_of(code);
  long system_error = 0;
  curl().easy_getinfo(easy_, CURLINFO_OS_ERRNO, &system_error);
  // libcurl's longer text may quote a proxy's URL with its password, so it is used only for TLS.
  const bool is_about_tls = response_.failure == NetworkFailure::untrusted_certificate ||
                            response_.failure == NetworkFailure::no_tls;
  if (is_about_tls && error_text_.front() != '\0')
    response_.failure_detail = escape(trimmed(error_text_.data()));
  else if (code == CURLE_COULDNT_CONNECT && system_error != 0)
    response_.failure_detail = describe_errno(static_cast<int>(system_error));
  else
    response_.failure_detail = curl().easy_strerror(code);
}

bool Transfer::has_answer() const {
  return has_ended_ && response_.failure == NetworkFailure::none &&
         (response_.has_success_status() || response_.status == 404);
}

uint64_t Transfer::bytes_moved() const {
  curl_off_t sent = 0;
  curl().easy_getinfo(easy_, CURLINFO_SIZE_UPLOAD_T, &sent);
  return static_cast<uint64_t>(sent) + response_.body_size;
}

}  // namespace canny::s3
