#include "txn/s3/client/trust_store.hpp"

#include <openssl/x509_vfy.h>

namespace canny::s3 {
namespace {

CURLcode share_store(CURL*, void* context, void* store) {
  const std::optional<OpenSslOfCurl>& openssl = curl().openssl;
  if (!openssl) return CURLE_SSL_CACERT_BADFILE;
  openssl->set_store(static_cast<SSL_CTX*>(context), static_cast<X509_STORE*>(store));
  return CURLE_OK;
}

}  // namespace

void TrustStore::parse_bundle() {
  const std::optional<OpenSslOfCurl>& openssl = curl().openssl;
  if (!openssl) return;
  std::shared_ptr<X509_STORE> store(openssl->new_store(), openssl->free_store);
  // If the file is invalid, libcurl will say so.
  if (!store || openssl->load_locations(store.get(), ca_bundle_.c_str(), nullptr) != 1) return;
  // Like libcurl, accept a chain that ends at an intermediate certificate from the file.
  openssl->set_flags(store.get(), X509_V_FLAG_TRUSTED_FIRST | X509_V_FLAG_PARTIAL_CHAIN);
  parsed_ = std::move(store);
}

CURLcode TrustStore::apply_to(CURL* easy) {
  if (ca_bundle_.empty()) return CURLE_OK;
  std::call_once(is_parsed_, [this] { parse_bundle(); });
  curl().easy_setopt(easy, CURLOPT_CAPATH, nullptr);  // Not each TLS library has this option.
  const bool is_shared = parsed_ &&
                         curl().easy_setopt(easy, CURLOPT_SSL_CTX_DATA, parsed_.get()) == CURLE_OK &&
                         curl().easy_setopt(easy, CURLOPT_SSL_CTX_FUNCTION, &share_store) == CURLE_OK;
  return curl().easy_setopt(easy, CURLOPT_CAINFO, is_shared ? nullptr : ca_bundle_.c_str());
}

}  // namespace canny::s3
