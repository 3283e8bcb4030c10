// Keeps credentials current for a job that runs for days.
#pragma once

#include <functional>
#include <memory>

#include "txn/base/basics.hpp"
#include "txn/s3/client/signature.hpp"

namespace canny::s3 {

// Any thread may use it.
class CredentialCache : Immovable {
 public:
  // Calls `read` once, and passes on what it throws. If a later call fails, the old credentials stay in use.
  CredentialCache(std::function<Credentials()> read, std::string region);

  // Returns a signer with the current credentials. It first renews them if they expire soon.
  std::shared_ptr<const Signer> signer();
  // Call this if the server has refused a signer's credentials. Returns true if there are others now.
  bool renew_after_refusal(const Signer& refused);
  // Returns why the last renewal has failed, or an empty string.
  [[nodiscard]] std::string renewal_error() const;

 private:
  void renew() REQUIRES(renewal_mutex_);
  void install(Credentials credentials) REQUIRES(renewal_mutex_);

  const std::function<Credentials()> read_;
  const std::string region_;

  // This is held while the credentials are read, which may take long. It is taken before `mutex_`.
  Mutex renewal_mutex_;
  Clock::time_point last_renewal_ GUARDED_BY(renewal_mutex_);

  mutable Mutex mutex_;
  std::shared_ptr<const Signer> signer_ GUARDED_BY(mutex_);
  std::optional<time_t> renewal_time_ GUARDED_BY(mutex_);
  std::string renewal_error_ GUARDED_BY(mutex_);
};

}  // namespace canny::s3
