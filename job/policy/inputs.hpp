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

// Throws a usage Error if an input would cover this directory, to which canny must write. `option` names it.
void require_uncovered(const std::vector<Input>& inputs, const Path& directory, const char* option);

// Throws a usage Error, with the form that works, if the plugin's mounter would refuse to cover a place.
void check_inputs_for_plugin(const std::vector<Input>& inputs, const std::vector<Path>& targets,
                             CaptureMode mode);

// Returns the places that lie in this target, relative to it. See TransactionOptions::inputs.
std::vector<std::string> places_in(const std::vector<Input>& inputs, const Path& target);

}  // namespace canny
