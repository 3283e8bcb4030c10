// Parses values in the forms in which people type them. For a bad value, each function throws a usage Error
// that shows the value and the correct form.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace canny {

// As in coreutils, "10G", "10 GiB" and "1.5t" use powers of 1024, and "10 GB" uses powers of 1000.
uint64_t parse_size(std::string_view text);

// Accepts forms such as "7d", "1h30m", "2 weeks", and Slurm's "2-12:00:00".
std::chrono::seconds parse_duration(std::string_view text);

uint64_t parse_count(std::string_view text, uint64_t minimum, uint64_t maximum);

bool parse_switch(std::string_view text);

// Returns the index of the choice that the text names.
size_t parse_choice(std::string_view text, const std::vector<std::string>& choices);

}  // namespace canny
