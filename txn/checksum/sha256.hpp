// Computes SHA-256 with OpenSSL's libcrypto.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace canny {

// Holds the state of one computation. A copy continues independently. The class does no locking of its own.
class Sha256 {
 public:
  Sha256();
  Sha256(const Sha256& other);
  Sha256& operator=(const Sha256& other) { return *this = Sha256(other); }
  Sha256(Sha256&&) noexcept = default;
  Sha256& operator=(Sha256&&) noexcept = default;
  ~Sha256() = default;

  void add(std::string_view bytes);
  void add_zeros(uint64_t count);

  // Returns how many bytes have been added.
  [[nodiscard]] uint64_t length() const { return length_; }
  // Returns the checksum of those bytes, as 64 lowercase hexadecimal digits.
  [[nodiscard]] std::string digest() const;

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
  uint64_t length_ = 0;
};

}  // namespace canny
