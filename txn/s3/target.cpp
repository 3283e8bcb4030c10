#include "txn/s3/target.hpp"

#include <fmt/core.h>
#include <malloc.h>

#include <cerrno>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/s3/publish/object_commit.hpp"
#include "txn/s3/publish/published_objects.hpp"
#include "txn/s3/staging/bucket_storage.hpp"

namespace canny {
namespace s3 {
namespace {

// Once glibc has freed a large buffer, it takes the next ones from the heap of each thread's arena, and keeps
// them there after use. That doubles the memory of a large transfer.
void return_large_buffers_to_kernel() {
#ifdef M_MMAP_THRESHOLD
  ::mallopt(M_MMAP_THRESHOLD, tuning::object_block_size / 2);
  ::mallopt(M_TRIM_THRESHOLD, tuning::object_block_size);
#endif
}

// All uses of one target share their connections and credentials.
class SharedBucket : Immovable {
 public:
  explicit SharedBucket(std::string name) : name_(std::move(name)) {}

  Bucket& get() {
    const MutexLock lock(mutex_);
    if (bucket_) return *bucket_;
    return_large_buffers_to_kernel();
    bucket_.emplace(name_);
    return *bucket_;
  }

 private:
  const std::string name_;
  Mutex mutex_;
  std::optional<Bucket> bucket_ GUARDED_BY(mutex_);
};

class S3Store final : public ObjectStore {
 public:
  S3Store(Bucket& bucket, const ObjectUrl& url, OpenTarget& target)
      : bucket_(bucket), url_(url), target_(target), storage_(bucket, url, target) {}

  // The target's workers have ended by now, so nothing more is written.
  ~S3Store() override {
    try {
      early_.reset();
      for (const auto& [id, area] : storage_.known_areas()) {
        if (!area->has_lost_manifest()) continue;
        const Directory root = Directory::open(storage_, url_.text());
        if (UploadLog::exists(root, id)) UploadLog(bucket_, url_, root, id).abort_all();
        area->delete_late_objects();
      }
    } catch (const std::exception& error) {
      log::debug("{}", error.what());
    }
  }

  Storage& staging() override { return storage_; }
  void add_statistics(Statistics& statistics) const override { bucket_.add_statistics(statistics); }
  [[nodiscard]] std::string describe() const override { return bucket_.describe_settings(); }

  // A read comes first, because SeaweedFS answers a write to a missing bucket by creating the bucket.
  void begin(WriterKind writer) override {
    try {
      retry_transient(target_.options(), [&] { bucket_.list(url_.key_of(".canny-"), ListDepth::one_level); });
    } catch (const IoError& error) {
      throw error.restated("use", url_.text());
    }
    require_no_object_above();
    storage_.begin(writer);
  }

  void prepare_object(const std::string& transaction, const std::string& slot,
                      const std::string& path) override {
    const MutexLock lock(mutex_);
    if (has_stopped_preparing_) return;
    if (!early_)
      early_ = std::make_unique<EarlyUploads>(bucket_, storage_.area(transaction), url_, transaction,
                                              target_.root().reopen(storage_));
    early_->add(slot, path);
  }

  void stop_preparing() override { static_cast<void>(stopped_early_uploads()); }

  void discard_prepared(const std::string& transaction) override {
    if (UploadLog::exists(target_.root(), transaction))
      UploadLog(bucket_, url_, target_.root(), transaction).abort_all(target_);
  }

  CommitReport commit(const Branch& branch, Plan changes, OnConflict on_conflict) override {
    return commit_objects(context_of(branch), std::move(changes), on_conflict);
  }

  CommitReport finish_commit(const Branch& branch, OnConflict on_conflict) override {
    return finish_committing_objects(context_of(branch), *branch.plan, on_conflict);
  }

  std::vector<FileChecksum> read_checksums(const std::vector<std::string>& paths) override {
    return read_object_checksums(bucket_, url_, target_, paths);
  }

  PublishedObjects published_by(std::string_view id) override {
    return find_published_objects(bucket_, url_, target_, id);
  }

 private:
  // MinIO leaves all that is below the key of an object out of its listings, and SeaweedFS the object itself.
  void require_no_object_above() {
    std::vector<std::string> keys;
    for (Path key = url_.prefix; !key.empty(); key = key.parent_path()) keys.push_back(key.native());
    target_.pool().for_each(keys.size(), [&](size_t i) {
      bool exists = false;
      try {
        retry_transient(target_.options(), [&] { exists = bucket_.head(keys[i]).has_value(); });
      } catch (const IoError& error) {
        if (error.code() != EACCES) throw;  // The user may have access only below the prefix.
      }
      if (!exists) return;
      throw Error(
          ErrorKind::usage,
          fmt::format("cannot use {}: the bucket has the object {}", escape(url_.text()), escape(keys[i])),
          "choose a prefix that is not the key of an object, and does not lie below one");
    });
  }

  EarlyUploads* stopped_early_uploads() {
    MutexLock lock(mutex_);
    has_stopped_preparing_ = true;
    EarlyUploads* const early = early_.get();
    lock.unlock();
    if (early != nullptr) early->stop();
    return early;
  }

  CommitContext context_of(const Branch& branch) {
    return {bucket_,
            url_,
            storage_.area(branch.manifest.id()),
            target_,
            branch.manifest,
            stopped_early_uploads()};
  }

  Bucket& bucket_;
  const ObjectUrl url_;
  OpenTarget& target_;
  BucketStorage storage_;
  Mutex mutex_;
  bool has_stopped_preparing_ GUARDED_BY(mutex_) = false;
  std::unique_ptr<EarlyUploads> early_ GUARDED_BY(mutex_);
};

}  // namespace
}  // namespace s3

// The OpenTarget keeps its options, and with them the bucket, for longer than its store.
void use_object_store(TargetOptions& options) {
  const ObjectUrl url = ObjectUrl::parse(options.path.native());
  options.open_object_store = [url,
                               bucket = std::make_shared<s3::SharedBucket>(url.bucket)](OpenTarget& target) {
    return std::make_unique<s3::S3Store>(bucket->get(), url, target);
  };
}

}  // namespace canny
