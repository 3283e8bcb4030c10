// What cp's operands mean.
#pragma once

#include <string>
#include <vector>

#include "stagers/common/paths.hpp"

namespace canny {

struct CopyItem {
  std::string source;  // as given
  std::string name;    // in the destination; empty if the source's entries go straight into it
};

struct CopyPlan {
  Destination destination;  // a directory
  std::vector<CopyItem> items;
};

enum class LastOperand {
  directory_or_name,  // the sources go into it if it is a directory
  name,               // cp -T
};

// Throws if a source is missing, or would be copied onto or into itself.
CopyPlan plan_copy(const std::vector<std::string>& sources, const std::string& last, LastOperand meaning);

}  // namespace canny
