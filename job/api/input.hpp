// Describes one --input or --stage-in of a job. doc/inputs.md gives the rules that users see.
#pragma once

#include <string>

#include "txn/base/basics.hpp"

namespace canny {

struct Input {
  enum class Kind {
    original,  // --input shows the source itself.
    copy,      // --stage-in shows a copy of the source.
    unpacked,  // --stage-in shows the content of the source, which is an archive.
  };

  Kind kind = Kind::original;
  Path source;                // This path is resolved.
  Path place;                 // The job sees the input at this resolved path. It may be missing in a target.
  bool is_directory = false;  // The job sees a directory there, and not a regular file.
  // This value of the option means the same in any working directory.
  std::string absolute_value;

  [[nodiscard]] bool is_staged() const { return kind != Kind::original; }
  // Returns the option's name, without dashes.
  [[nodiscard]] const char* option() const { return is_staged() ? "stage-in" : "input"; }
};

}  // namespace canny
