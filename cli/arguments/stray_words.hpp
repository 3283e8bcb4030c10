// Catches a glob that the shell has expanded. In `canny run --temp *.sh -- make`, the second match would
// become the job.
#pragma once

#include <span>
#include <string>

namespace canny {

// `options` are the arguments before the job's command, and `command` is the rest. Throws a usage Error if
// the last option takes a glob, and the command seems to begin with more values for it. `prefix` is what
// comes before a setting's name in its option: "--" or "--canny-".
void refuse_stray_words(std::span<const std::string> options, std::span<const std::string> command,
                        const std::string& prefix);

}  // namespace canny
