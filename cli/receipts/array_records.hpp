// Keeps what canny must know about a job array beyond its tasks' receipts: how the tasks ended whose receipts
// have been deleted to make room, and which later arrays ran its tasks again. See doc/manifest.md.
//
// Tasks on many nodes add to one record without a lock. Each writes a new file with all that it has read and
// its own addition, and only then deletes the files that it has read. A reader unites all files of the array.
#pragma once

#include <map>
#include <string>

#include "cli/receipts/state_directory.hpp"
#include "job/api/front_end.hpp"
#include "job/slurm/task_set.hpp"

namespace canny {

struct Resubmission {
  int64_t time = 0;  // The unit is microseconds since 1970.
  TaskSet tasks;
};

struct ArrayRecord {
  TaskSet succeeded;
  TaskSet failed;
  // If Slurm requeued a task, this says after how many restarts it ended in that way.
  std::map<uint32_t, uint64_t> restarts;
  PrivateNotes notes;  // These are from one of the deleted receipts, and say how the array was submitted.

  // If `canny resubmit` made this array, this is the id of the array that the user submitted.
  std::string origin;
  // The origin's record has all arrays that descend from it, by their ids.
  std::map<std::string, Resubmission> resubmissions;

  [[nodiscard]] uint64_t restarts_of(uint32_t task) const;
  // Replaces the task's ending, unless that is from a later attempt.
  void set_ending(uint32_t task, bool has_succeeded, uint64_t restart_count);

  [[nodiscard]] bool empty() const {
    return succeeded.empty() && failed.empty() && origin.empty() && resubmissions.empty();
  }
};

// Returns an empty record if there is none.
ArrayRecord read_array_record(const StateDirectory& directory, const std::string& array);

// The endings in `addition` are set with set_ending(). Returns false if the record could not be written.
bool add_to_array_record(const StateDirectory& directory, const std::string& array,
                         const ArrayRecord& addition);

}  // namespace canny
