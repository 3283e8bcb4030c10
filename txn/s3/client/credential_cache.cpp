#include "txn/s3/client/credential_cache.hpp"

#include <algorithm>

#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/log.hpp"

namespace canny::s3 {
namespace {

// A program may return the same credentials until they expire. So within the margin, each try waits for half
// of the time that is left.
std::optional<time_t> renewal_time_of(const Credentials& credentials) {
  const time_t now = ::time(nullptr);
  if (!credentials.expiration) return std::nullopt;
  const time_t margin = tuning::s3_credentials_margin / std::chrono::seconds(1);
  const time_t left = *credentials.expiration - now;
  // Credentials that look expired may be good by the server's clock. If they are not, it will refuse them.
  return left > 0 ? *credentials.expiration - std::min(margin, left / 2) : now + margin;
}

}  // namespace

CredentialCache::CredentialCache(std::function<Credentials()> read, std::string region)
    : read_(std::move(read)), region_(std::move(region)) {
  const MutexLock renewing(renewal_mutex_);
  install(read_());
}

void CredentialCache::install(Credentials credentials) {
  const MutexLock lock(mutex_);
  renewal_time_ = renewal_time_of(credentials);
  renewal_error_.clear();
  signer_ = std::make_shared<const Signer>(std::move(credentials), region_);
}

void CredentialCache::renew() {
  try {
    install(read_());
  } catch (const Error& error) {
    log::debug("cannot renew the credentials: {}", error.what());
    const MutexLock lock(mutex_);
    renewal_time_ = renewal_time_of(signer_->credentials());
    renewal_error_ = error.what();
  }
  last_renewal_ = Clock::now();
}

std::shared_ptr<const Signer> CredentialCache::signer() {
  {
    const MutexLock lock(mutex_);
    if (!renewal_time_ || ::time(nullptr) < *renewal_time_) return signer_;
    renewal_time_.reset();  // Other threads go on with the old credentials meanwhile.
  }
  const MutexLock renewing(renewal_mutex_);
  renew();
  const MutexLock lock(mutex_);
  return signer_;
}

bool CredentialCache::renew_after_refusal(const Signer& refused) {
  const auto has_others = [&] {
    const MutexLock lock(mutex_);
    return !signer_->credentials().has_same_keys(refused.credentials());
  };
  const MutexLock renewing(renewal_mutex_);
  const bool is_recent =
      last_renewal_ != Clock::time_point() && since(last_renewal_) < tuning::s3_min_credentials_age;
  if (!has_others() && !is_recent) renew();
  return has_others();
}

std::string CredentialCache::renewal_error() const {
  const MutexLock lock(mutex_);
  return renewal_error_;
}

}  // namespace canny::s3
