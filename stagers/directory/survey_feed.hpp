// Gives the mirror all entries of a survey. Local and shared capture differ only in who makes the survey.
#pragma once

#include <functional>
#include <vector>

#include "stagers/directory/adoption_feed.hpp"
#include "stagers/directory/seed.hpp"
#include "txn/shared/directory_survey.hpp"

namespace canny::directory {

// Runs one step of the feeding. It may repeat the step, ignore its errors, or throw Cancelled.
using Attempt = std::function<void(const std::function<void()>&)>;

// `top` is the directory that was surveyed. `adoption` is null for the local directory.
void feed_survey(Seed& seed, const DirectorySurvey& survey, MirrorEntry& top, JobState job,
                 const Attempt& attempt, AdoptionFeed* adoption = nullptr);

// Feeds the whole shared directory without adopting anything. It leaves out the mount points of inputs, which
// still exist, and each entry whose flag in `is_direct` is set.
void feed_checkpoint_survey(Seed& seed, const DirectorySurvey& survey, const std::vector<bool>& is_direct,
                            const Attempt& attempt);

}  // namespace canny::directory
