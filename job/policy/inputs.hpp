// Turns the values of --input and --stage-in into a checked list of inputs. This step changes nothing.
#pragma once

#include <string>
#include <vector>

#include "job/api/input.hpp"
#include "job/api/options.hpp"

namespace canny {

// Returns the job's inputs, of which none lies in another. `targets` must be resolved. Throws a usage Error
// if a source is missing, or cannot be shown at its place. The messages put `prefix` before an option's name.
std::vector<Input> plan_inputs(const RunOptions& options, const std::vector<Path>& targets,
                               const std::string& prefix);

// Returns the places that lie in this target, relative to it. See TransactionOptions::inputs.
std::vector<std::string> places_in(const std::vector<Input>& inputs, const Path& target);

}  // namespace canny
