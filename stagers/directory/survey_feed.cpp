#include "stagers/directory/survey_feed.hpp"

namespace canny::directory {
namespace {

std::vector<bool> find_outputs(const Seed& seed, const DirectorySurvey& survey, const Location& top,
                               JobState job) {
  const std::deque<SurveyedEntry>& entries = survey.entries();
  std::vector<bool> is_output(entries.size());
  for (size_t i = entries.size() - 1; i > 0; --i) {
    const Seed::Role role = job == JobState::ended ? Seed::Role::output : seed.role_of(entries[i].name, [&] {
      return top.path_of(survey.path_of(i));
    });
    if (role != Seed::Role::placeholder)
      is_output[i] = role == Seed::Role::output && entries[i].attributes.mode != 0;
    if (is_output[i]) is_output[entries[i].parent] = true;
  }
  return is_output;
}

void feed_outputs(Mirror& mirror, const DirectorySurvey& survey, MirrorEntry& top,
                  const std::vector<bool>& is_output, const Attempt& attempt, AdoptionFeed* adoption) {
  const std::deque<SurveyedEntry>& entries = survey.entries();
  std::vector<MirrorEntry*> placed(entries.size());
  std::vector<bool> is_adopted(entries.size());
  placed[0] = &top;
  for (size_t i = 1; i < entries.size(); ++i) {
    const SurveyedEntry& entry = entries[i];
    MirrorEntry* directory = placed[entry.parent];
    const bool is_reached =
        directory != nullptr ? !Seed::is_log(*directory, entry.name) : is_adopted[entry.parent];
    if (!is_reached || !is_output[i]) continue;
    is_adopted[i] = adoption != nullptr && adoption->takes(i);
    attempt([&] {
      if (is_adopted[i]) {
        adoption->adopt(i, directory);
      } else {
        placed[i] = &mirror.place(*directory, entry.name, entry.attributes);
      }
    });
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    if (placed[i] != nullptr && entries[i].is_listed) mirror.mark_unseen_missing(*placed[i]);
  }
}

}  // namespace

void feed_survey(Seed& seed, const DirectorySurvey& survey, MirrorEntry& top, JobState job,
                 const Attempt& attempt, AdoptionFeed* adoption) {
  feed_outputs(seed.mirror(), survey, top, find_outputs(seed, survey, *top.location, job), attempt, adoption);
}

void feed_checkpoint_survey(Seed& seed, const DirectorySurvey& survey, const std::vector<bool>& is_direct,
                            const Attempt& attempt) {
  MirrorEntry& top = seed.mirror().root();
  std::vector<bool> is_output = find_outputs(seed, survey, *top.location, JobState::running);
  for (size_t i = 0; i < is_output.size(); ++i) is_output[i] = is_output[i] && !is_direct[i];
  feed_outputs(seed.mirror(), survey, top, is_output, attempt, nullptr);
}

}  // namespace canny::directory
