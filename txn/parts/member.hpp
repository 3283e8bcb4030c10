// A node's side of a roll.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "txn/parts/roll.hpp"

namespace canny {

// One thread drives it, and another of its own gives and watches the signs of life.
class RollMember : Immovable {
 public:
  enum class Call { go_on, stop, abandoned };

  // Waits until the coordinator has opened the roll, and joins. Throws Cancelled, or an Error after the
  // timeout. `on_call` is run on the other thread when call() changes.
  RollMember(const Target& target, RollTerms terms, uint32_t seat, std::string node,
             std::function<void()> on_call);
  ~RollMember();

  [[nodiscard]] Site& site() { return *site_; }
  [[nodiscard]] const RollTerms& terms() const { return terms_; }
  [[nodiscard]] PartNumber number() const { return terms_.first + own_.seat; }
  [[nodiscard]] const Directory& directory() const { return *directory_; }
  // False if the nodes share the stage.
  [[nodiscard]] bool has_own_view() const { return has_own_view_; }
  // `abandoned` means that the coordinator is gone, or has given up on this part.
  [[nodiscard]] Call call() const { return call_; }

  // Only the first counts.
  void note_failure(uint32_t task, int wait_status);
  // Posts the last mark. Throws if the coordinator can no longer get it.
  void leave(Mark::Phase phase);
  // Returns once the transaction's owner has let go of it, or the timeout has passed.
  void await_decision();

 private:
  [[nodiscard]] bool try_to_find(const Target& target);
  void keep_in_touch();
  [[nodiscard]] Call listen();
  void fall_silent();

  const RollTerms terms_;
  const std::function<void()> on_call_;
  std::unique_ptr<Site> site_;
  std::optional<Directory> directory_;
  std::optional<Board> lead_;
  std::optional<Board> marks_;
  bool has_own_view_ = false;
  uint64_t lead_beat_ = 0;
  Silence silence_;
  std::atomic<Call> call_ = Call::go_on;

  std::mutex mutex_;  // guards the rest
  std::condition_variable news_;
  Mark own_;
  bool has_news_ = false;
  bool is_leaving_ = false;
  std::thread thread_;
};

}  // namespace canny
