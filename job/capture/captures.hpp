// Holds the captures of all of a job's targets.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "job/capture/capture.hpp"

namespace canny {

class Captures : Immovable {
 public:
  Captures() = default;
  // The plugin's mounter undoes its binds in reverse order.
  ~Captures() {
    while (!captures_.empty()) captures_.pop_back();
  }

  void add(std::unique_ptr<Capture> capture) { captures_.push_back(std::move(capture)); }
  [[nodiscard]] Capture& at(size_t target) const { return *captures_.at(target); }
  [[nodiscard]] const std::vector<std::unique_ptr<Capture>>& all() const { return captures_; }

  [[nodiscard]] std::vector<Path> outs() const {
    std::vector<Path> paths;
    paths.reserve(captures_.size());
    for (const auto& capture : captures_) paths.push_back(capture->out());
    return paths;
  }

 private:
  std::vector<std::unique_ptr<Capture>> captures_;
};

}  // namespace canny
