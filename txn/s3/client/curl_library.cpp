#include "txn/s3/client/curl_library.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <openssl/crypto.h>

#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"

namespace canny::s3 {
namespace {

[[noreturn]] void throw_unusable_library(std::string_view reason) {
  throw Error(ErrorKind::io, fmt::format("cannot load libcurl: {}", escape(reason)),
              "s3:// targets need libcurl 7.66 or later; install the package libcurl4 or libcurl");
}

CurlLibrary load_curl() {
  // Workers may still be sending while the process exits, so OpenSSL must not free its state then.
  ::OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  void* const handle = ::dlopen("libcurl.so.4", RTLD_LAZY | RTLD_LOCAL);
  if (handle == nullptr) throw_unusable_library(::dlerror());
  const auto find = [handle]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(::dlsym(handle, name));
    if (function == nullptr) throw_unusable_library(fmt::format("it has no {}", name));
  };

  CurlLibrary library{};
  find(library.easy_init, "curl_easy_init");
  find(library.easy_cleanup, "curl_easy_cleanup");
  find(library.easy_reset, "curl_easy_reset");
  find(library.easy_setopt, "curl_easy_setopt");
  find(library.easy_getinfo, "curl_easy_getinfo");
  find(library.easy_strerror, "curl_easy_strerror");
  find(library.multi_init, "curl_multi_init");
  find(library.multi_cleanup, "curl_multi_cleanup");
  find(library.multi_setopt, "curl_multi_setopt");
  find(library.multi_add_handle, "curl_multi_add_handle");
  find(library.multi_remove_handle, "curl_multi_remove_handle");
  find(library.multi_perform, "curl_multi_perform");
  find(library.multi_poll, "curl_multi_poll");
  find(library.multi_info_read, "curl_multi_info_read");
  find(library.slist_append, "curl_slist_append");
  find(library.slist_free_all, "curl_slist_free_all");

  decltype(&::curl_global_init) global_init = nullptr;
  find(global_init, "curl_global_init");
  if (const CURLcode code = global_init(CURL_GLOBAL_DEFAULT); code != CURLE_OK)
    throw_unusable_library(library.easy_strerror(code));

  decltype(&::curl_version_info) version_info = nullptr;
  find(version_info, "curl_version_info");
  const char* const tls_library = version_info(CURLVERSION_NOW)->ssl_version;
  if (tls_library != nullptr && std::string_view(tls_library).starts_with("OpenSSL/") &&
      ::dlsym(handle, "SSL_CTX_set1_cert_store") != nullptr) {
    OpenSslOfCurl& openssl = library.openssl.emplace();
    find(openssl.new_store, "X509_STORE_new");
    find(openssl.free_store, "X509_STORE_free");
    find(openssl.load_locations, "X509_STORE_load_locations");
    find(openssl.set_flags, "X509_STORE_set_flags");
    find(openssl.set_store, "SSL_CTX_set1_cert_store");
  }
  return library;
}

}  // namespace

const CurlLibrary& curl() {
  static const CurlLibrary library = load_curl();
  return library;
}

}  // namespace canny::s3
