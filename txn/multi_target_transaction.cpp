#include "txn/multi_target_transaction.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/range/adaptor/reversed.hpp>
#include <map>
#include <utility>

#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/publish/new_target.hpp"
#include "txn/publish/target_location.hpp"
#include "txn/stored_internal.hpp"

namespace canny {
namespace {

// Each manifest names all targets by their inode numbers, so all must exist before the first manifest does.
std::vector<TargetIdentity> make_targets(std::vector<TransactionOptions>& options) {
  std::vector<TargetIdentity> targets;
  std::map<std::pair<uint64_t, uint64_t>, Path> seen;
  for (TransactionOptions& branch : options) {
    const TargetOptions& target = branch.target;
    branch.created_levels = make_target(target, branch.umask);
    const std::unique_ptr<OpenTarget> opened = open_target_with_retries(target);
    targets.push_back(identity_of(*opened));
    targets.back().is_move_source = branch.branch.is_move_source;
    const Attributes root = opened->root().at("").stat(Freshness::cached_only);
    const auto [other, is_new] = seen.try_emplace({root.device, root.inode_number}, target.path);
    if (!is_new) {
      throw Error(ErrorKind::usage,
                  fmt::format("the targets {} and {} are one directory that is mounted twice",
                              escape(other->second.native()), escape(target.path.native())),
                  "name only the path that the job writes to");
    }
  }
  return targets;
}

void make_branch_options(std::vector<TransactionOptions>& options) {
  const std::vector<TargetIdentity> targets = make_targets(options);
  const std::string id = options.front().id.empty() ? new_transaction_id() : options.front().id;
  const std::optional<uint64_t> limit = options.front().scratch_limit;
  for (uint32_t index = 0; index < options.size(); ++index) {
    options[index].id = id;
    options[index].branch = {targets, index, targets[index].is_move_source};
    if (limit) options[index].scratch_limit = *limit / options.size();
  }
}

void remove_created_targets(const std::vector<TransactionOptions>& options) {
  for (const TransactionOptions& branch : boost::adaptors::reverse(options)) {
    try {
      if (branch.created_levels > 0)
        remove_created_directories(OpenTarget(branch.target), branch.created_levels);
    } catch (const IoError& error) {
      log::debug("{}", error.what());
    }
  }
}

}  // namespace

std::vector<Path> merge_targets(const std::vector<Path>& paths) {
  std::vector<Path> merged;
  for (const Path& path : paths) {
    if (is_within_any(path, merged)) continue;
    Path outermost = path;
    for (const Path& other : paths) {
      if (is_within(outermost, other)) outermost = other;
    }
    merged.push_back(std::move(outermost));
    if (merged.size() <= max_targets) continue;
    throw Error(ErrorKind::usage, fmt::format("a transaction can have at most {} targets", max_targets),
                "name a directory that contains several of them");
  }
  return merged;
}

MultiTargetTransaction::MultiTargetTransaction(std::vector<TransactionOptions> options) {
  try {
    if (options.size() > 1) make_branch_options(options);
    // The first branch is created first and deleted last, so it leads to whatever a crash leaves of the
    // others.
    for (const TransactionOptions& branch : options)
      branches_.push_back(owned_.emplace_back(std::make_unique<Transaction>(branch)).get());
  } catch (const std::exception&) {
    roll_back_quietly();
    remove_created_targets(options);
    throw;
  }
}

MultiTargetTransaction::~MultiTargetTransaction() {
  if (has_open_branch()) roll_back_quietly();
}

void MultiTargetTransaction::roll_back_quietly() {
  try {
    rollback();
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
}

std::vector<Transaction*> MultiTargetTransaction::branches_taking_part() const {
  std::vector<Transaction*> branches = branches_;
  std::erase_if(branches, [this](const Transaction* transaction) {
    return is_left_out_.at(transaction->options().branch.index).load();
  });
  return branches;
}

CommitReport MultiTargetTransaction::commit(OnConflict on_conflict) {
  for (Transaction* source : branches_) {
    try {
      if (source->options().branch.is_move_source) source->prepare_to_commit();
    } catch (const IoError& error) {
      log::debug("{}", error.what());
      is_left_out_.at(source->options().branch.index) = true;
      try {
        source->rollback();
      } catch (const IoError& second) {
        log::warning("{}", second.what());
      }
    }
  }
  return Transaction::commit(branches_taking_part(), on_conflict);
}

Timeline MultiTargetTransaction::timeline() const {
  Timeline sum;
  for (const Transaction* branch : branches_) sum.add_branch(branch->timeline());
  return sum;
}

Statistics MultiTargetTransaction::statistics() const {
  Statistics whole;
  for (const Transaction* transaction : branches_) whole.add_branch(transaction->statistics());
  return whole;
}

TransactionStatus MultiTargetTransaction::status() const {
  // The first of these that any branch has is the status of the whole. See also combined_state().
  constexpr std::array by_precedence{TransactionStatus::committed,      TransactionStatus::taken_over,
                                     TransactionStatus::half_published, TransactionStatus::rolled_back,
                                     TransactionStatus::stalled,        TransactionStatus::open};
  const std::vector<Transaction*> branches = branches_taking_part();
  for (const TransactionStatus status : by_precedence) {
    if (std::ranges::count(branches, status, &Transaction::status) > 0) return status;
  }
  return TransactionStatus::held;
}

bool MultiTargetTransaction::has_open_branch() const {
  return std::ranges::count(branches_, TransactionStatus::open, &Transaction::status) > 0;
}

Path MultiTargetTransaction::saved_in() const {
  Path first;
  for (const Transaction* transaction : branches_taking_part()) {
    if (transaction->status() == TransactionStatus::held) continue;
    const Path saved = transaction->saved_in();
    if (saved.empty()) return {};
    if (first.empty()) first = saved;
  }
  return first;
}

std::exception_ptr MultiTargetTransaction::cause_of_stall() const {
  for (const Transaction* transaction : branches_) {
    if (std::exception_ptr cause = transaction->cause_of_stall()) return cause;
  }
  return nullptr;
}

void MultiTargetTransaction::visit_outputs(const OutputVisitor& visit) const {
  for (const Transaction* transaction : branches_taking_part()) transaction->visit_outputs(visit);
}

std::vector<std::string> MultiTargetTransaction::direct_changes() const {
  std::vector<std::string> paths = branch(0).direct_changes();
  for (const Transaction* transaction : branches().subspan(1)) {
    for (const std::string& path : transaction->direct_changes())
      paths.push_back((transaction->target().options().path / path).native());
  }
  return paths;
}

void MultiTargetTransaction::log_reason(const std::string& reason) {
  for (Transaction* transaction : branches_) transaction->log_reason(reason);
}

void MultiTargetTransaction::abandon_target(Transaction::UnshippedOutput unshipped) {
  for (Transaction* transaction : branches_) transaction->abandon_target(unshipped);
}

}  // namespace canny
