// Says whether a command prints its result as text for a person or as JSON for a program.
#pragma once

namespace canny {

enum class OutputFormat { text, json };

}  // namespace canny
