// The coordinator's side of a roll.
#pragma once

#include "txn/parts/roll.hpp"

namespace canny {

struct Seat {
  Mark mark;  // with no beat until the part has been heard of
  bool is_lost = false;
  Silence silence;

  [[nodiscard]] bool is_over() const { return is_lost || mark.is_final(); }
  [[nodiscard]] bool is_whole() const { return mark.phase == Mark::Phase::ended; }
  [[nodiscard]] bool has_gone_wrong() const { return mark.wait_status != 0 || (is_over() && !is_whole()); }
};

// For one thread at a time.
class Muster : Immovable {
 public:
  // On return the parts can join. They have views if there is a base, and otherwise share the stage.
  Muster(Site& site, RollTerms terms, const std::optional<std::string>& base);

  [[nodiscard]] const RollTerms& terms() const { return terms_; }
  [[nodiscard]] const Directory& directory() const { return directory_; }
  [[nodiscard]] const std::vector<Seat>& seats() const { return seats_; }
  [[nodiscard]] bool is_over() const;

  // Reads the marks, and gives a sign of life if one is due. A failing target is waited out.
  void poll();
  // From the next poll on, asks the parts to end their tasks.
  void halt();
  // No part can start any more, and those that still run should not: a short silence is enough now.
  void expect_no_more();

  // Deletes the roll. A part that finds it gone deletes what it has staged.
  void remove();

 private:
  void read_marks();

  Site& site_;
  const RollTerms terms_;
  Directory directory_;
  std::optional<Board> lead_;
  std::optional<Board> marks_;
  std::vector<Seat> seats_;

  Mark own_;
  Clock::time_point next_beat_;
  Clock::time_point last_success_ = Clock::now();
  bool is_closed_ = false;
};

// Deletes entries of one directory with all below them, or throws.
void delete_entries(Site& site, const SharedDirectory& parent, const std::vector<std::string>& names);

}  // namespace canny
