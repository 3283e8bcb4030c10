// Keeps the user's receipts in $XDG_STATE_HOME/canny. The index has one for each transaction that is still on
// its target, and the history has those of transactions that have ended. See doc/json.md.
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "cli/receipts/array_records.hpp"
#include "cli/receipts/evidence.hpp"
#include "cli/receipts/receipt_file.hpp"
#include "cli/receipts/state_directory.hpp"
#include "cli/report/receipt.hpp"

namespace canny {

// Returns the value of label::slurm_job, or an empty string.
std::string slurm_job_of(const JobDescription& job);

// A receipt has this reason if `canny recover` ended the transaction, and its job had not failed.
constexpr const char* recovered_reason = "recovered";

// Returns true if the job ended by itself with status 0, and its output is committed.
bool has_job_succeeded(const Receipt& receipt);

// Returns true if a user who types `name` may mean this transaction. The name may be its id, a prefix of its
// id, or its Slurm job id.
bool matches_name(std::string_view name, std::string_view id, std::string_view slurm_job);

// No output is lost if these files are lost, so nothing here throws because a directory cannot be read or
// written. The directories are opened only once, so a mount may cover their paths afterwards.
class ReceiptStore {
 public:
  enum class Mode { read, write };
  explicit ReceiptStore(Mode mode);

  // Saves the receipt in the index if the transaction still has something on its target. If the transaction
  // has ended, the receipt moves to the history, and the oldest receipts are deleted to make room. Returns
  // false if the file could not be written.
  bool save(const Receipt& receipt, const OutputSource& outputs = {}) const;
  // Adds the outputs of a checkpoint to those that the transaction's receipt will list when it has ended.
  void add_checkpoint_outputs(std::string_view id, const OutputSource& outputs);
  // Removes a transaction from the index. Use this if it was ended without an update to this store.
  void forget(std::string_view id) const;

  // A transaction that has kept old versions has a copy of its receipt in the index, however many others end
  // after it. Call forget_kept() once the old versions are gone.
  [[nodiscard]] std::vector<Receipt> with_kept_versions() const;
  void forget_kept(std::string_view id) const;

  // Each of these returns the oldest receipt first.
  [[nodiscard]] std::vector<Receipt> indexed() const;
  [[nodiscard]] std::vector<Receipt> latest_receipts(size_t count) const;
  [[nodiscard]] std::vector<Receipt> find_by_name(std::string_view name) const;
  [[nodiscard]] std::vector<Receipt> indexed_with_prefix(std::string_view start_of_id) const;

  // Returns true if there is a receipt of one of the array's tasks, or a record of the array.
  [[nodiscard]] bool knows_array(const std::string& array) const;
  // See array_records.hpp.
  [[nodiscard]] ArrayRecord array_record(const std::string& array) const;
  [[nodiscard]] bool add_to_array(const std::string& array, const ArrayRecord& addition) const;

  // Returns the outputs of a transaction that has ended.
  [[nodiscard]] std::vector<Output> outputs(std::string_view id) const;

  // Visits the transactions that have ended, newest first, each with the time at which it ended. It stops
  // when `visit` returns false.
  using HistoryVisitor = std::function<bool(const Receipt&, Timestamp ended, const OutputSource&)>;
  void visit_history(const HistoryVisitor& visit) const;

  // Keeps the evidence of a rollback for this long at most, and notes that in the receipt. The oldest
  // evidence is deleted to make room. Call this before save().
  void save_evidence(Receipt& receipt, const Evidence& evidence, std::chrono::seconds lifetime) const;
  // The result is empty if none was kept, or if it has been deleted.
  [[nodiscard]] Evidence evidence(std::string_view id) const;

  // Returns the number of workers that was best last time on a file system, or 0. See MountEntry::key().
  [[nodiscard]] unsigned best_workers(const std::string& file_system) const;
  void save_best_workers(const std::string& file_system, unsigned workers) const;

 private:
  void prune_receipts() const;

  StateDirectory arrays_;
  StateDirectory index_;
  StateDirectory receipts_;
  StateDirectory workers_;
  uint64_t compacted_log_size_ = 0;  // See append_to_checkpoint_log().
};

}  // namespace canny
