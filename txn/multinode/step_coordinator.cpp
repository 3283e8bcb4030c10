#include "txn/multinode/step_coordinator.hpp"

#include <algorithm>
#include <cerrno>

#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/exec/tree_walk.hpp"

namespace canny {
namespace {

Directory make_inside(const OpenTarget& target, const Directory& parent, const std::string& name) {
  std::optional<Directory> made;
  retry_transient(target.options(), [&] {
    parent.make_directory(name, S_IRWXU);
    made = parent.open_directory(name);
  });
  return std::move(*made);
}

}  // namespace

StepCoordinator::StepCoordinator(OpenTarget& target, StepParameters terms,
                                 const std::optional<std::string>& base)
    : target_(target),
      terms_(std::move(terms)),
      directory_(make_inside(target,
                             make_inside(target, target.root(), rendezvous_root_name(terms_.transaction)),
                             std::to_string(terms_.first))),
      marks_(make_inside(target, directory_, rendezvous::marks)),
      seats_(terms_.parts) {
  if (base) {
    make_inside(target, directory_, rendezvous::logs);
    make_inside(target, directory_, rendezvous::trees);
    retry_transient(target.options(), [&] {
      rendezvous::write_file(directory_, rendezvous::base, *base);
      // A rollback after a power cut must still find the logs.
      directory_.sync();
      directory_.open_directory("..").sync();
      target.root().sync();
    });
  }
  lead_.emplace(make_inside(target, directory_, rendezvous::lead));
  retry_transient(target.options(), [&] { lead_->post(own_); });
  next_beat_ = Clock::now() + terms_.period();
}

bool StepCoordinator::is_over() const { return std::ranges::all_of(seats_, &PeerState::is_over); }

void StepCoordinator::halt() {
  if (std::exchange(own_.phase, Heartbeat::Phase::stopping) != Heartbeat::Phase::stopping) next_beat_ = {};
}

void StepCoordinator::expect_no_more() {
  is_closed_ = true;
  halt();
}

void StepCoordinator::poll() {
  try {
    read_marks();
    last_success_ = Clock::now();
    if (Clock::now() < next_beat_ || is_over()) return;
    lead_->post(own_);
    next_beat_ = Clock::now() + terms_.period() * 3 / 4;
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    const bool is_hopeless = (own_.phase == Heartbeat::Phase::stopping || error.code() == ESTALE) &&
                             since(last_success_) > terms_.longest_silence();
    if (is_hopeless || error.code() == ENOENT) throw;
  }
}

void StepCoordinator::read_marks() {
  for (Heartbeat& mark : marks_->read()) {
    if (mark.seat >= seats_.size()) continue;
    PeerState& seat = seats_[mark.seat];
    if (!seat.is_over() && mark.beat > seat.mark.beat) seat.mark = std::move(mark);
  }
  for (PeerState& seat : seats_) {
    const Duration most = is_closed_ ? 3 * terms_.period() : terms_.longest_silence();
    if (!seat.is_over()) seat.is_lost = seat.silence.note(seat.mark.beat, terms_.period()) >= most;
  }
}

void StepCoordinator::remove() {
  std::optional<Directory> rolls;
  retry_transient(target_.options(),
                  [&] { rolls = target_.root().open_directory(rendezvous_root_name(terms_.transaction)); });
  delete_entries(target_, std::make_shared<const Directory>(std::move(*rolls)),
                 {std::to_string(terms_.first)});
  try {
    retry_transient(target_.options(),
                    [&] { target_.root().remove_directory(rendezvous_root_name(terms_.transaction)); });
  } catch (const IoError& error) {
    if (error.code() != ENOTEMPTY && error.code() != EEXIST) throw;  // Another step is running.
  }
  // The logs must not come back in a power cut, and claim what has been merged or swept.
  retry_transient(target_.options(), [&] { target_.root().sync(); });
}

void delete_entries(OpenTarget& target, const DirectoryRef& parent, const std::vector<std::string>& names) {
  std::vector<WalkRoot> tops;
  tops.reserve(names.size());
  for (const std::string& name : names) tops.push_back({[&] { return parent; }, 0, name});
  const std::vector<WalkResult> left = delete_trees(target, tops, ReadOnly::override);
  if (!left.empty()) throw IoError(left.front().error, "remove", names[left.front().top]);
}

}  // namespace canny
