// Works out from the operands of `canny cp` where each source goes. This step changes nothing.
#pragma once

#include <string>
#include <vector>

#include "stagers/common/paths.hpp"

namespace canny {

struct CopyItem {
  std::string source;  // The path as the user gave it.
  // The name of the copy in the destination. If it is empty, the source's children go directly into the
  // destination.
  std::string name;
};

struct CopyPlan {
  Destination destination;  // The directory that receives the items.
  std::vector<CopyItem> items;
};

enum class LastOperandMeaning {
  directory_or_name,  // The sources go into the last operand if it is a directory.
  name,               // The last operand is the name of the copy, as with cp -T.
};

// `last` is the last operand. Throws if a source is missing, or would be copied onto itself or into itself.
// A source that the operands name several times gets one item, and a warning.
CopyPlan plan_copy(const std::vector<std::string>& sources, const std::string& last,
                   LastOperandMeaning meaning);

}  // namespace canny
