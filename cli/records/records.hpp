// The caller's index and receipts, in $XDG_STATE_HOME/canny. See doc/json.md.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/records/folder.hpp"
#include "cli/records/record_file.hpp"
#include "cli/report/receipt.hpp"

namespace canny {

// Labels in a JobDescription by which a transaction can be found.
constexpr const char* slurm_job_label = "slurm_job";  // "81234", or "81234_17" for an array's task

std::string slurm_job_of(const JobDescription& job);

// Whether a user who types `name` may mean this transaction: by its id, a prefix of it, or its Slurm job.
bool is_called(std::string_view name, std::string_view id, std::string_view slurm_job);

// Losing records loses no data, so nothing here throws for want of a readable or writable directory. The
// directories are opened once, so a mount may cover their paths afterwards.
class Records {
 public:
  enum class Mode { read, write };
  explicit Records(Mode mode);

  // A transaction that still has something on its target goes into the index. One that has ended leaves the
  // index and gets a receipt, and the oldest receipts make room for it. False if it could not be written.
  bool save(const Receipt& receipt, const OutputSource& outputs = {}) const;
  // For a transaction that somebody ended without these records.
  void forget(std::string_view id) const;

  // Each oldest first.
  [[nodiscard]] std::vector<Receipt> indexed() const;
  [[nodiscard]] std::vector<Receipt> latest_receipts(size_t count) const;
  [[nodiscard]] std::vector<Receipt> called(std::string_view name) const;

  // Of a transaction that has ended.
  [[nodiscard]] std::vector<Output> outputs(std::string_view id) const;

  // The best number of workers last time on a file system, or 0. See Mount::key().
  [[nodiscard]] unsigned best_workers(const std::string& file_system) const;
  void save_best_workers(const std::string& file_system, unsigned workers) const;

 private:
  RecordFolder index_;
  RecordFolder receipts_;
  RecordFolder workers_;
};

}  // namespace canny
