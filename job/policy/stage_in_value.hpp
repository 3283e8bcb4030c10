// Reads and writes SOURCE[:PLACE], the value of --stage-in. In both paths, `\:` is a colon of the name.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace canny {

struct StageInValue {
  std::string source;
  std::optional<std::string> place;

  // A colon without a backslash may belong to a name too. So this function looks which of the possible
  // sources exists. Throws a usage Error if several do, or if a path is empty.
  static StageInValue parse(const std::string& text);

  // Returns the text that parse() reads as this value.
  [[nodiscard]] std::string text() const;
};

// Splits the text at each colon that has no backslash before it. The pieces keep their backslashes.
std::vector<std::string> split_at_plain_colons(const std::string& text);

}  // namespace canny
