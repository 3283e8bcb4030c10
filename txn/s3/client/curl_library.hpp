// Loads libcurl when it is first needed. It depends on some 25 other libraries, and linking them would slow
// down each start of canny, also for the many jobs that never use S3.
#pragma once

#include <curl/curl.h>
#include <openssl/ssl.h>

#include <optional>

namespace canny::s3 {

// These functions come from the OpenSSL that libcurl uses, which may be another release than canny's own.
struct OpenSslOfCurl {
  decltype(&::X509_STORE_new) new_store;
  decltype(&::X509_STORE_free) free_store;
  decltype(&::X509_STORE_load_locations) load_locations;
  decltype(&::X509_STORE_set_flags) set_flags;
  decltype(&::SSL_CTX_set1_cert_store) set_store;
};

// Each member is the function of libcurl that has `curl_` before that name.
struct CurlLibrary {
  decltype(&::curl_easy_init) easy_init;
  decltype(&::curl_easy_cleanup) easy_cleanup;
  decltype(&::curl_easy_reset) easy_reset;
  decltype(&::curl_easy_setopt) easy_setopt;
  decltype(&::curl_easy_getinfo) easy_getinfo;
  decltype(&::curl_easy_strerror) easy_strerror;
  decltype(&::curl_multi_init) multi_init;
  decltype(&::curl_multi_cleanup) multi_cleanup;
  decltype(&::curl_multi_setopt) multi_setopt;
  decltype(&::curl_multi_add_handle) multi_add_handle;
  decltype(&::curl_multi_remove_handle) multi_remove_handle;
  decltype(&::curl_multi_perform) multi_perform;
  decltype(&::curl_multi_poll) multi_poll;
  decltype(&::curl_multi_info_read) multi_info_read;
  decltype(&::curl_slist_append) slist_append;
  decltype(&::curl_slist_free_all) slist_free_all;

  std::optional<OpenSslOfCurl> openssl;  // This is empty if libcurl uses another TLS library.
};

// Throws an Error if the library is not installed. Any thread may call this.
const CurlLibrary& curl();

}  // namespace canny::s3
