#include "job/inputs/staged_copies.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <deque>

#include "job/capture/mount_table.hpp"
#include "job/inputs/limited_sink.hpp"
#include "job/text/format.hpp"
#include "stagers/copy/copy.hpp"
#include "stagers/extract/extract.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/scratch/local_directory.hpp"
#include "txn/scratch/scratch_lock.hpp"
#include "txn/storage/forwarding_storage.hpp"

namespace canny {
namespace {

// The copies are of no use after a crash, so nothing needs a sync. And the job is about to read them, so they
// stay in the page cache.
class TemporaryStorage final : public ForwardingStorage {
 public:
  TemporaryStorage() : ForwardingStorage(Storage::real()) {}
  int sync(int /*fd*/) override { return 0; }
  int sync_file_system(int /*fd*/) override { return 0; }
  void start_writeback(int /*fd*/) override {}
  void drop_cache(int /*fd*/, uint64_t /*offset*/, uint64_t /*length*/) override {}
};

// Has the stagers for all of a job's sources. It must outlive the transaction.
class SourceStagers {
 public:
  SourceStagers(const std::vector<Input>& inputs, const TransactionOptions& options)
      : copy_(copy_plan(inputs, options.target.path), options.umask, options.scratch,
              *options.target.cancel) {
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (inputs[index].kind != Input::Kind::unpacked) continue;
      archives_.emplace_back(ExtractOptions{.archives = {inputs[index].source.native()},
                                            .umask = options.umask,
                                            .same_permissions = true,
                                            .same_owner = false,
                                            .scratch = options.scratch},
                             *options.target.cancel);
      archive_names_.push_back(std::to_string(index));
    }
  }

  // The copies come first, because their size is known as soon as their sources are listed.
  void add_changes(LimitedSink& sink) {
    copy_.add_changes(sink);
    sink.require_room();
    is_listed_ = true;
    for (size_t i = 0; i < archives_.size(); ++i) archives_[i].add_changes(sink, {archive_names_[i]});
    sink.require_room();
  }

  // Any thread may call this.
  [[nodiscard]] std::optional<double> fraction_read() const {
    if (!is_listed_) return std::nullopt;
    double sum = 0;
    for (const ExtractStager& archive : archives_) sum += archive.fraction().value_or(0);
    return archives_.empty() ? 1 : sum / static_cast<double>(archives_.size());
  }

 private:
  static CopyPlan copy_plan(const std::vector<Input>& inputs, const Path& destination) {
    CopyPlan plan{{destination, {}}, {}};
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (inputs[index].kind == Input::Kind::copy)
        plan.items.push_back({inputs[index].source.native(), std::to_string(index)});
    }
    return plan;
  }

  CopyStager copy_;
  std::deque<ExtractStager> archives_;
  std::vector<std::string> archive_names_;
  std::atomic<bool> is_listed_ = false;
};

// A commit that fails would keep its output for `canny commit`, which nobody wants here.
void commit_or_roll_back(Transaction& transaction) {
  try {
    transaction.commit();
  } catch (const std::exception&) {
    if (transaction.status() != TransactionStatus::committed) transaction.rollback();
    throw;
  }
}

}  // namespace

StagedCopies::ScratchDirectory::ScratchDirectory(const Path& parent)
    : path_(parent / ("canny-" + new_transaction_id())) {
  if (::mkdir(path_.c_str(), S_IRWXU) == 0)
    directory_.reset(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (directory_) lock_scratch_directory(directory_.get());
  if (directory_ && ::mkdirat(directory_.get(), local_directory_name, S_IRWXU) == 0) return;
  const int error = errno;
  if (directory_) ::rmdir(path_.c_str());
  throw IoError(error, "use the scratch directory", parent.native(), "name a local disk with --scratch DIR");
}

StagedCopies::ScratchDirectory::~ScratchDirectory() {
  try {
    delete_local_directory(directory_.get());
    ::rmdir(path_.c_str());
  } catch (const std::exception& error) {
    log::warning("{} is left in scratch: {}", escape(path_.native()), error.what());
  }
}

Path StagedCopies::ScratchDirectory::copies() const { return path_ / local_directory_name; }

StagedCopies::StagedCopies(const std::vector<Input>& inputs, const TransactionOptions& job,
                           const JobFrontEnd& front_end)
    : scratch_(job.scratch) {
  const Clock::time_point start = Clock::now();
  TemporaryStorage storage;
  TransactionOptions options{.target = front_end.make_target(scratch_.copies()),
                             .job = job.job,
                             .writer = WriterKind::tool,
                             .umask = job.umask,
                             .scratch = job.scratch,
                             .scratch_limit = job.scratch_limit};
  options.target.cancel = job.target.cancel;
  options.target.storage = &storage;
  options.target.is_storage_real = true;
  SourceStagers sources(inputs, options);
  Transaction transaction(std::move(options));
  front_end.show_stage_in(
      transaction, [&] { return sources.fraction_read(); },
      [&] {
        LimitedSink sink(transaction.workspace(), job.scratch, job.scratch_limit);
        sources.add_changes(sink);
        commit_or_roll_back(transaction);
      });
  const Statistics statistics = transaction.statistics();
  log::debug("staged in with {} workers", statistics.workers);
  log::notice("staged in {} ({}) in {}", format_counted(statistics.entries, "entry", "entries"),
              format_size(statistics.bytes), format_duration(since(start)));
  if ((mount_flags_of(job.scratch) & ST_NOEXEC) != 0) {
    log::warning("scratch {} is mounted noexec, so no program or library can run from a staged copy",
                 escape(job.scratch.native()));
  }
}

Path StagedCopies::path_of(size_t index) const { return scratch_.copies() / std::to_string(index); }

}  // namespace canny
