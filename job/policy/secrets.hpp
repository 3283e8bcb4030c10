// Keeps the secret key and the session token for S3 out of what canny stores. doc/s3-settings.md states the
// rules and their limits.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace canny {

// Returns the words with asterisks in place of the secrets of this environment, and of every value that they
// assign to one of those variables.
std::vector<std::string> without_secrets(std::vector<std::string> words);

// Returns true if the text contains a secret of this environment, or assigns a literal value to one of those
// variables.
bool contains_secret(std::string_view text);

}  // namespace canny
