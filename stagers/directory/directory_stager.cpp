#include "stagers/directory/directory_stager.hpp"

#include <tuple>
#include <utility>

#include "stagers/directory/direct_links.hpp"
#include "stagers/directory/local_stager.hpp"
#include "stagers/directory/seed.hpp"
#include "stagers/directory/shared_checkpoint.hpp"
#include "stagers/directory/shared_survey.hpp"

namespace canny {

DirectoryStager::DirectoryStager(Transaction& transaction, const SeedOptions& options,
                                 std::function<void()> on_limit)
    : transaction_(transaction), seed_(std::make_unique<directory::Seed>(transaction, options)) {
  if (LocalDirectory* local = transaction.local_directory()) {
    local_ = std::make_unique<directory::LocalStager>(transaction.workspace(), *local, *seed_, options.limit,
                                                      std::move(on_limit));
  } else if (options.is_direct) {
    direct_ = std::make_unique<directory::DirectLinks>(transaction, *seed_, options.is_direct);
  }
}

DirectoryStager::~DirectoryStager() = default;

void DirectoryStager::prepare_checkpoint() {
  directory::feed_checkpoint(transaction_, *seed_, direct_.get());
}

void DirectoryStager::finish(std::function<bool()> must_give_up) {
  if (direct_) direct_->finish();
  if (local_) {
    local_->finish(std::move(must_give_up));
  } else if (!seed_->is_unused()) {
    directory::survey_shared_directory(
        transaction_, *seed_, direct_ ? direct_->directories() : std::set<std::string>(), must_give_up);
  }
}

void DirectoryStager::finish_logs() {
  if (local_) local_->stop_for_rollback();
  direct_.reset();
  if (!seed_->is_unused()) std::ignore = seed_->append_to_logs();
}

}  // namespace canny
