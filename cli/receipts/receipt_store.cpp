#include "cli/receipts/receipt_store.hpp"

#include <algorithm>
#include <array>
#include <boost/range/adaptor/reversed.hpp>
#include <charconv>
#include <span>

#include "cli/receipts/checkpoint_log.hpp"
#include "cli/receipts/receipt_file.hpp"
#include "cli/settings/sources.hpp"
#include "job/api/labels.hpp"
#include "job/slurm/submission.hpp"
#include "job/text/parse.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

constexpr size_t max_receipts = 1000;
constexpr uint64_t max_receipt_bytes = 64 * mib;
constexpr uint64_t max_evidence_bytes = 16 * mib;
constexpr size_t max_evidence_files = 200;
constexpr size_t max_indexed = 100'000;
constexpr std::string_view kept_suffix = ".kept.gz";

// A file's name is `TIME-ID-JOB-BYTES.gz`. Home directories are often slow too, so the name holds all that is
// needed to search and to prune with a single listing.
struct ReceiptFileName {
  std::string id;
  std::string slurm_job;
  uint64_t bytes = 0;

  static ReceiptFileName parse(const std::string& name) {
    const std::vector<std::string> fields = split(name, '-');
    if (fields.size() != 4 || !name.ends_with(".gz")) return {};
    return {fields[1], fields[2] == "none" ? "" : fields[2], leading_number(fields[3])};
  }

  static std::string of(const Receipt& receipt, Timestamp time, uint64_t bytes) {
    const std::string job = slurm_job_of(receipt.job);
    const bool is_plain =
        !job.empty() && job.size() < 64 && job.find_first_not_of("0123456789_+") == std::string::npos;
    return fmt::format("{:011}.{:06}-{}-{}-{}.gz", time.seconds, time.nanoseconds / 1000, receipt.id,
                       is_plain ? job : "none", bytes);
  }

  static uint64_t leading_number(std::string_view text) {
    uint64_t number = 0;
    std::from_chars(text.begin(), text.end(), number);
    return number;
  }
};

StateDirectory open_state_directory(const char* name, ReceiptStore::Mode mode) {
  const std::optional<Path> state = user_directory("XDG_STATE_HOME", ".local/state");
  if (!state) return {};
  return mode == ReceiptStore::Mode::write ? StateDirectory::make(*state / name)
                                           : StateDirectory(*state / name);
}

template <class Predicate>
std::vector<std::string> names_where(const StateDirectory& directory, Predicate wanted) {
  std::vector<std::string> names = directory.names();
  std::erase_if(names, [&](const std::string& name) {
    const ReceiptFileName parsed = ReceiptFileName::parse(name);
    return parsed.id.empty() || !wanted(parsed);
  });
  return names;
}

std::vector<std::string> file_names_of(const StateDirectory& directory, std::string_view id) {
  return names_where(directory, [&](const ReceiptFileName& name) { return name.id == id; });
}

std::vector<std::string> all_names(const StateDirectory& directory) {
  return names_where(directory, [](const ReceiptFileName&) { return true; });
}

void read_into(std::vector<Receipt>& receipts, const StateDirectory& directory,
               std::span<const std::string> names) {
  for (const std::string& name : names) {
    if (std::optional<Receipt> receipt = read_receipt(directory.open(name))) {
      receipts.push_back(std::move(*receipt));
    } else {
      log::debug("skipped the record {}, which is damaged or from a later release", name);
    }
  }
}

bool is_in_kept_versions(const Path& path) {
  return std::any_of(path.begin(), path.end(),
                     [](const Path& name) { return is_hidden_name(name.native()); });
}

// Returns the oldest files that exceed the limits. The newest file is always kept, however large it is.
std::span<const std::string> excess_of(const std::vector<std::string>& names, size_t max_count,
                                       uint64_t max_bytes) {
  uint64_t bytes = 0;
  for (size_t age = 0; age < names.size(); ++age) {
    bytes += ReceiptFileName::parse(names[names.size() - 1 - age]).bytes;
    if (age > 0 && (age >= max_count || bytes > max_bytes)) return std::span(names).first(names.size() - age);
  }
  return {};
}

// The name of an evidence file is that of a receipt with this suffix. Its time is when the evidence expires.
constexpr std::string_view evidence_suffix = ".evidence";

bool is_evidence(const std::string& name) { return name.ends_with(evidence_suffix); }

bool has_expired(const std::string& evidence_name) {
  return static_cast<int64_t>(ReceiptFileName::leading_number(evidence_name)) <= Timestamp::now().seconds;
}

ReceiptFileName parse_evidence_name(const std::string& name) {
  return ReceiptFileName::parse(name.substr(0, name.size() - evidence_suffix.size()));
}

// `names` is sorted, so the evidence that would expire first goes first.
void prune_evidence(const StateDirectory& directory, const std::vector<std::string>& names) {
  uint64_t bytes = 0;
  size_t count = 0;
  for (const std::string& name : boost::adaptors::reverse(names)) {
    if (!is_evidence(name)) continue;
    const uint64_t size = parse_evidence_name(name).bytes;
    if (has_expired(name) || count == max_evidence_files || bytes + size > max_evidence_bytes) {
      directory.remove(name);
    } else {
      bytes += size;
      ++count;
    }
  }
}

}  // namespace

std::string slurm_job_of(const JobDescription& job) {
  const auto found = job.labels.find(label::slurm_job);
  return found == job.labels.end() ? "" : found->second;
}

bool has_job_succeeded(const Receipt& receipt) {
  return receipt.outcome == TransactionStatus::committed && receipt.exit_status == 0 &&
         (receipt.reason.empty() || receipt.reason == recovered_reason);
}

bool matches_name(std::string_view name, std::string_view id, std::string_view slurm_job) {
  return !name.empty() &&
         (id.starts_with(name) || slurm_job == name || slurm_job.substr(0, slurm_job.find('_')) == name);
}

ReceiptStore::ReceiptStore(Mode mode)
    : arrays_(open_state_directory("arrays", mode)),
      index_(open_state_directory("index", mode)),
      receipts_(open_state_directory("receipts", mode)),
      workers_(open_state_directory("workers", mode)) {}

bool ReceiptStore::save(const Receipt& receipt, const OutputSource& outputs) const {
  if (!receipt.has_ended()) {
    // The name depends only on the transaction, so saving it again replaces the file.
    return index_.write(ReceiptFileName::of(receipt, {receipt.began.seconds, 0}, 0),
                        encode_receipt(receipt, {}));
  }
  if (receipt.has_kept_versions())
    static_cast<void>(index_.write(receipt.id + std::string(kept_suffix), encode_receipt(receipt, {})));
  const bool is_undo = receipt.job.labels.contains(undoes_label);
  const OutputSource published = [&](const OutputVisitor& visit) {
    if (!outputs) return;
    outputs([&](const Output& output) {
      if (is_undo && is_in_kept_versions(output.path)) return;
      if (const std::optional<Output> as_published = receipt.report.as_published(output))
        visit(*as_published);
    });
  };
  const OutputSource with_checkpoints = [&](const OutputVisitor& visit) {
    visit_with_checkpoint_log(index_, receipt.id, published, visit);
  };
  const std::string bytes =
      encode_receipt(receipt, receipt.follows_checkpoint ? with_checkpoints : published);
  const bool saved = receipts_.write(ReceiptFileName::of(receipt, Timestamp::now(), bytes.size()), bytes);
  forget(receipt.id);
  prune_receipts();
  return saved;
}

void ReceiptStore::add_checkpoint_outputs(std::string_view id, const OutputSource& outputs) {
  append_to_checkpoint_log(index_, id, outputs, compacted_log_size_);
}

void ReceiptStore::forget(std::string_view id) const {
  const std::vector<std::string> names = index_.names();
  for (const std::string& name : names) {
    if (ReceiptFileName::parse(name).id == id || name == checkpoint_log_name(id)) index_.remove(name);
  }
  for (const std::string& name : excess_of(names, max_indexed, max_receipt_bytes)) index_.remove(name);
}

// An array may have more tasks than there is room for receipts, so its record keeps how they ended.
void ReceiptStore::prune_receipts() const {
  std::vector<std::string> names = receipts_.names();
  prune_evidence(receipts_, names);
  std::erase_if(names, is_evidence);
  const std::span<const std::string> excess = excess_of(names, max_receipts, max_receipt_bytes);
  std::map<std::string, ArrayRecord> additions;
  for (const std::string& name : excess) {
    const std::optional<ArrayTaskId> task = array_task_of(ReceiptFileName::parse(name).slurm_job);
    const std::optional<Receipt> receipt = task ? read_receipt(receipts_.open(name)) : std::nullopt;
    if (!receipt) continue;
    ArrayRecord& record = additions[task->array];
    const std::optional<Submission> submission = Submission::from(receipt->notes);
    record.set_ending(task->index, has_job_succeeded(*receipt), submission ? submission->restarts : 0);
    if (submission && submission->program == "sbatch") record.notes = receipt->notes;
  }
  for (const auto& [array, addition] : additions) add_to_array_record(arrays_, array, addition);
  for (const std::string& name : excess) receipts_.remove(name);
}

std::vector<Receipt> ReceiptStore::with_kept_versions() const {
  std::vector<std::string> names = index_.names();
  std::erase_if(names, [](const std::string& name) { return !name.ends_with(kept_suffix); });
  std::vector<Receipt> receipts;
  read_into(receipts, index_, names);
  return receipts;
}

void ReceiptStore::forget_kept(std::string_view id) const {
  index_.remove(fmt::format("{}{}", id, kept_suffix));
}

std::vector<Receipt> ReceiptStore::indexed() const {
  std::vector<Receipt> receipts;
  read_into(receipts, index_, all_names(index_));
  return receipts;
}

std::vector<Receipt> ReceiptStore::latest_receipts(size_t count) const {
  const std::vector<std::string> names = all_names(receipts_);
  std::vector<Receipt> receipts;
  read_into(receipts, receipts_, std::span(names).last(std::min(count, names.size())));
  return receipts;
}

std::vector<Receipt> ReceiptStore::find_by_name(std::string_view name) const {
  const auto wanted = [&](const ReceiptFileName& parsed) {
    return matches_name(name, parsed.id, parsed.slurm_job);
  };
  std::vector<Receipt> receipts;
  for (const StateDirectory* directory : {&receipts_, &index_})
    read_into(receipts, *directory, names_where(*directory, wanted));
  std::ranges::stable_sort(receipts, {}, &Receipt::began);
  return receipts;
}

std::vector<Receipt> ReceiptStore::indexed_with_prefix(std::string_view start_of_id) const {
  std::vector<Receipt> receipts;
  read_into(receipts, index_, names_where(index_, [&](const ReceiptFileName& name) {
              return name.id.starts_with(start_of_id);
            }));
  return receipts;
}

bool ReceiptStore::knows_array(const std::string& array) const {
  const auto is_task = [&](const ReceiptFileName& name) { return name.slurm_job.starts_with(array + '_'); };
  return !names_where(index_, is_task).empty() || !names_where(receipts_, is_task).empty() ||
         !array_record(array).empty();
}

ArrayRecord ReceiptStore::array_record(const std::string& array) const {
  return read_array_record(arrays_, array);
}

bool ReceiptStore::add_to_array(const std::string& array, const ArrayRecord& addition) const {
  return add_to_array_record(arrays_, array, addition);
}

std::vector<Output> ReceiptStore::outputs(std::string_view id) const {
  const std::vector<std::string> names = file_names_of(receipts_, id);
  return names.empty() ? std::vector<Output>{} : read_outputs(receipts_.open(names.back()));
}

void ReceiptStore::visit_history(const HistoryVisitor& visit) const {
  std::vector<std::string> names = all_names(receipts_);
  std::ranges::reverse(names);
  for (const std::string& name : names) {
    const std::optional<Receipt> receipt = read_receipt(receipts_.open(name));
    const Timestamp ended{static_cast<int64_t>(ReceiptFileName::leading_number(name))};
    const OutputSource outputs = [&](const OutputVisitor& each) {
      visit_encoded_outputs(receipts_.open(name), each);
    };
    if (receipt && !visit(*receipt, ended, outputs)) return;
  }
}

// The file has the form of a receipt, whose notes are the ends of the files.
void ReceiptStore::save_evidence(Receipt& receipt, const Evidence& evidence,
                                 std::chrono::seconds lifetime) const {
  if (evidence.empty()) return;
  const std::string bytes =
      encode_receipt({.id = receipt.id, .notes = evidence.ends},
                     [&](const OutputVisitor& visit) { std::ranges::for_each(evidence.discarded, visit); });
  Timestamp expiry = Timestamp::now();
  expiry.seconds += lifetime.count() + 1;
  if (!receipts_.write(ReceiptFileName::of(receipt, expiry, bytes.size()) + std::string(evidence_suffix),
                       bytes))
    return;
  receipt.evidence.emplace();
  for (const auto& [path, end] : evidence.ends) receipt.evidence->push_back(path);
}

Evidence ReceiptStore::evidence(std::string_view id) const {
  for (const std::string& name : receipts_.names()) {
    if (!is_evidence(name) || parse_evidence_name(name).id != id || has_expired(name)) continue;
    if (std::optional<Receipt> file = read_receipt(receipts_.open(name)))
      return {read_outputs(receipts_.open(name)), std::move(file->notes)};
  }
  return {};
}

unsigned ReceiptStore::best_workers(const std::string& file_system) const {
  std::array<char, 5> text{};
  if (::read(workers_.open(file_system).get(), text.data(), text.size() - 1) <= 0) return 0;
  return static_cast<unsigned>(ReceiptFileName::leading_number(text.data()));
}

void ReceiptStore::save_best_workers(const std::string& file_system, unsigned workers) const {
  if (workers_.write(file_system, fmt::format("{}\n", workers))) log::debug("remembered {} workers", workers);
}

}  // namespace canny
