// Handles the forms in which people type a glob: with braces, with spaces or quotes around it, and so on.
#pragma once

#include <string>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// Removes white space and a pair of quotes from both ends. As in .gitignore, a backslash protects a space. A
// glob that would then match everything is left as it is.
std::string trim_glob(const std::string& glob);

// Returns the globs that `{a,b}` stands for. Braces may be nested, and are ordinary characters if they hold
// no comma. Throws a usage Error if there are more than 1,024 alternatives.
std::vector<std::string> expand_braces(const std::string& glob);

// Returns advice if the trimmed glob probably does not mean what its author wanted, and otherwise an empty
// string. canny does not guess in these cases, because a glob of --temp that matches too much discards
// output.
std::string glob_hint(const std::string& glob, const Path& target);

}  // namespace canny
