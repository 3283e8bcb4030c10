#include "txn/s3/client/digests.hpp"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <array>

#include "txn/base/error.hpp"

namespace canny::s3 {
namespace {

using DigestBuffer = std::array<unsigned char, EVP_MAX_MD_SIZE>;

const unsigned char* unsigned_data(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

const EVP_MD* find_algorithm(const char* name, [[maybe_unused]] const char* properties) {
  // Workers may still be computing while the process exits, so OpenSSL must not free its state then.
  ::OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
#if OPENSSL_VERSION_MAJOR >= 3
  const EVP_MD* const algorithm = ::EVP_MD_fetch(nullptr, name, properties);
#else
  const EVP_MD* const algorithm = ::EVP_get_digestbyname(name);
#endif
  if (algorithm == nullptr) throw Error(ErrorKind::io, std::string("OpenSSL does not offer ") + name);
  return algorithm;
}

const EVP_MD* sha256_algorithm() {
  static const EVP_MD* const algorithm = find_algorithm("SHA256", nullptr);
  return algorithm;
}

std::string digest_of(std::string_view bytes, const EVP_MD* algorithm) {
  DigestBuffer digest{};
  unsigned size = 0;
  if (::EVP_Digest(bytes.data(), bytes.size(), digest.data(), &size, algorithm, nullptr) != 1)
    throw Error(ErrorKind::io, "OpenSSL cannot compute a checksum");
  return {digest.begin(), digest.begin() + size};
}

}  // namespace

std::string sha256_of(std::string_view bytes) { return digest_of(bytes, sha256_algorithm()); }

std::string hmac_sha256(std::string_view key, std::string_view bytes) {
  DigestBuffer digest{};
  unsigned size = 0;
  if (::HMAC(sha256_algorithm(), key.data(), static_cast<int>(key.size()), unsigned_data(bytes), bytes.size(),
             digest.data(), &size) == nullptr)
    throw Error(ErrorKind::io, "OpenSSL cannot compute a signature");
  return {digest.begin(), digest.begin() + size};
}

std::string content_md5(std::string_view bytes) {
  // MD5 only detects damage here, so it is also wanted on a system in FIPS mode.
  static const EVP_MD* const algorithm = find_algorithm("MD5", "-fips");
  const std::string digest = digest_of(bytes, algorithm);
  DigestBuffer text{};
  const int size = ::EVP_EncodeBlock(text.data(), unsigned_data(digest), static_cast<int>(digest.size()));
  return {text.begin(), text.begin() + size};
}

std::string lower_hex(std::string_view bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  text.reserve(2 * bytes.size());
  for (const unsigned char byte : bytes) text.append({digits[byte / 16], digits[byte % 16]});
  return text;
}

}  // namespace canny::s3
