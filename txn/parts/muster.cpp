#include "txn/parts/muster.hpp"

#include <algorithm>
#include <cerrno>

#include "txn/base/log.hpp"
#include "txn/work/retry.hpp"
#include "txn/work/tree_walk.hpp"

namespace canny {
namespace {

Directory make_inside(const Site& site, const Directory& parent, const std::string& name) {
  std::optional<Directory> made;
  persist(site.target(), [&] {
    parent.make_directory(name, S_IRWXU);
    made = parent.open_directory(name);
  });
  return std::move(*made);
}

}  // namespace

Muster::Muster(Site& site, RollTerms terms, const std::optional<std::string>& base)
    : site_(site),
      terms_(std::move(terms)),
      directory_(make_inside(site, make_inside(site, site.root(), rolls_name(terms_.transaction)),
                             std::to_string(terms_.first))),
      marks_(make_inside(site, directory_, roll::marks)),
      seats_(terms_.parts) {
  if (base) {
    make_inside(site, directory_, roll::logs);
    make_inside(site, directory_, roll::trees);
    persist(site.target(), [&] {
      roll::write_file(directory_, roll::base, *base);
      // A rollback after a power cut must still find the logs.
      directory_.sync();
      directory_.open_directory("..").sync();
      site.root().sync();
    });
  }
  lead_.emplace(make_inside(site, directory_, roll::lead));
  persist(site.target(), [&] { lead_->post(own_); });
  next_beat_ = Clock::now() + terms_.period();
}

bool Muster::is_over() const { return std::ranges::all_of(seats_, &Seat::is_over); }

void Muster::halt() {
  if (std::exchange(own_.phase, Mark::Phase::stopping) != Mark::Phase::stopping) next_beat_ = {};
}

void Muster::expect_no_more() {
  is_closed_ = true;
  halt();
}

void Muster::poll() {
  try {
    read_marks();
    last_success_ = Clock::now();
    if (Clock::now() < next_beat_ || is_over()) return;
    lead_->post(own_);
    next_beat_ = Clock::now() + terms_.period() * 3 / 4;
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    const bool is_hopeless = (own_.phase == Mark::Phase::stopping || error.code() == ESTALE) &&
                             since(last_success_) > terms_.longest_silence();
    if (is_hopeless || error.code() == ENOENT) throw;
  }
}

void Muster::read_marks() {
  for (Mark& mark : marks_->read()) {
    if (mark.seat >= seats_.size()) continue;
    Seat& seat = seats_[mark.seat];
    if (!seat.is_over() && mark.beat > seat.mark.beat) seat.mark = std::move(mark);
  }
  for (Seat& seat : seats_) {
    const Duration most = is_closed_ ? 3 * terms_.period() : terms_.longest_silence();
    if (!seat.is_over()) seat.is_lost = seat.silence.note(seat.mark.beat, terms_.period()) >= most;
  }
}

void Muster::remove() {
  std::optional<Directory> rolls;
  persist(site_.target(), [&] { rolls = site_.root().open_directory(rolls_name(terms_.transaction)); });
  delete_entries(site_, std::make_shared<const Directory>(std::move(*rolls)), {std::to_string(terms_.first)});
  try {
    persist(site_.target(), [&] { site_.root().remove_directory(rolls_name(terms_.transaction)); });
  } catch (const IoError& error) {
    if (error.code() != ENOTEMPTY && error.code() != EEXIST) throw;  // Another step is running.
  }
  // The logs must not come back in a power cut, and claim what has been merged or swept.
  persist(site_.target(), [&] { site_.root().sync(); });
}

void delete_entries(Site& site, const SharedDirectory& parent, const std::vector<std::string>& names) {
  std::vector<TreeTop> tops;
  tops.reserve(names.size());
  for (const std::string& name : names) tops.push_back({[&] { return parent; }, 0, name});
  const std::vector<TreeFinding> left = delete_trees(site, tops, ReadOnly::override);
  if (!left.empty()) throw IoError(left.front().error, "remove", names[left.front().top]);
}

}  // namespace canny
