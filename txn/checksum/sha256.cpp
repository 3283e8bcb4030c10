#include "txn/checksum/sha256.hpp"

#include <openssl/crypto.h>
#include <openssl/evp.h>

#include <array>

#include "txn/base/basics.hpp"
#include "txn/base/error.hpp"

namespace canny {
namespace {

void require_success(bool has_succeeded) {
  if (!has_succeeded) throw Error(ErrorKind::io, "OpenSSL cannot compute SHA-256");
}

EVP_MD_CTX* new_context() {
  // Workers may still be computing while the process exits, so OpenSSL must not free its state then.
  static const bool is_initialized = ::OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1;
  require_success(is_initialized);
  EVP_MD_CTX* const context = ::EVP_MD_CTX_new();
  if (context == nullptr) throw std::bad_alloc();
  return context;
}

}  // namespace

Sha256::Sha256() : context_(new_context(), ::EVP_MD_CTX_free) {
  require_success(::EVP_DigestInit_ex(context_.get(), ::EVP_sha256(), nullptr) == 1);
}

Sha256::Sha256(const Sha256& other) : context_(new_context(), ::EVP_MD_CTX_free), length_(other.length_) {
  require_success(::EVP_MD_CTX_copy_ex(context_.get(), other.context_.get()) == 1);
}

void Sha256::add(std::string_view bytes) {
  require_success(::EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
  length_ += bytes.size();
}

void Sha256::add_zeros(uint64_t count) {
  static constexpr std::array<char, page_size> zeros{};
  for (const uint64_t end = length_ + count; length_ < end;)
    add(std::string_view(zeros.data(), zeros.size()).substr(0, end - length_));
}

std::string Sha256::digest() const {
  const Sha256 finished(*this);
  std::array<unsigned char, 32> bytes{};
  require_success(::EVP_DigestFinal_ex(finished.context_.get(), bytes.data(), nullptr) == 1);
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  text.reserve(2 * bytes.size());
  for (const unsigned byte : bytes) text.append({digits[byte / 16], digits[byte % 16]});
  return text;
}

}  // namespace canny
