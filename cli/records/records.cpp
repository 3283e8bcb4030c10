#include "cli/records/records.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <span>

#include "cli/records/record_file.hpp"
#include "cli/settings/sources.hpp"
#include "cli/settings/values.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

constexpr size_t most_receipts = 1000;
constexpr uint64_t most_receipt_bytes = 64 * mib;
constexpr size_t most_indexed = 100'000;

// `TIME-ID-JOB-BYTES.gz`. Homes are slow too, so one listing must be enough to search and to prune.
struct RecordName {
  std::string id;
  std::string slurm_job;
  uint64_t bytes = 0;

  static RecordName parse(const std::string& name) {
    const std::vector<std::string> parts = split(name, '-');
    if (parts.size() != 4 || !name.ends_with(".gz")) return {};
    return {parts[1], parts[2] == "none" ? "" : parts[2], leading_number(parts[3])};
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

RecordFolder folder_named(const char* name, Records::Mode mode) {
  const std::optional<Path> state = user_directory("XDG_STATE_HOME", ".local/state");
  if (!state) return {};
  return mode == Records::Mode::write ? RecordFolder::make(*state / name) : RecordFolder(*state / name);
}

template <class Predicate>
std::vector<std::string> names_where(const RecordFolder& folder, Predicate wanted) {
  std::vector<std::string> names = folder.names();
  std::erase_if(names, [&](const std::string& name) {
    const RecordName parsed = RecordName::parse(name);
    return parsed.id.empty() || !wanted(parsed);
  });
  return names;
}

std::vector<std::string> names_of(const RecordFolder& folder, std::string_view id) {
  return names_where(folder, [&](const RecordName& name) { return name.id == id; });
}

std::vector<std::string> all_names(const RecordFolder& folder) {
  return names_where(folder, [](const RecordName&) { return true; });
}

void read_into(std::vector<Receipt>& receipts, const RecordFolder& folder,
               std::span<const std::string> names) {
  for (const std::string& name : names) {
    if (std::optional<Receipt> receipt = read_receipt(folder.open(name))) {
      receipts.push_back(std::move(*receipt));
    } else {
      log::debug("skipped the record {}, which is damaged or from a later release", name);
    }
  }
}

// Keeps the newest, however large.
void prune(const RecordFolder& folder, const std::vector<std::string>& names, size_t most,
           uint64_t most_bytes) {
  uint64_t bytes = 0;
  for (size_t age = 0; age < names.size(); ++age) {
    const std::string& name = names[names.size() - 1 - age];
    bytes += RecordName::parse(name).bytes;
    if (age > 0 && (age >= most || bytes > most_bytes)) folder.remove(name);
  }
}

}  // namespace

std::string slurm_job_of(const JobDescription& job) {
  const auto label = job.labels.find(slurm_job_label);
  return label == job.labels.end() ? "" : label->second;
}

bool is_called(std::string_view name, std::string_view id, std::string_view slurm_job) {
  return !name.empty() &&
         (id.starts_with(name) || slurm_job == name || slurm_job.substr(0, slurm_job.find('_')) == name);
}

Records::Records(Mode mode)
    : index_(folder_named("index", mode)),
      receipts_(folder_named("receipts", mode)),
      workers_(folder_named("workers", mode)) {}

bool Records::save(const Receipt& receipt, const OutputSource& outputs) const {
  if (!receipt.has_ended()) {
    // Always under the same name, so that saving it again replaces it.
    return index_.write(RecordName::of(receipt, {receipt.began.seconds, 0}, 0), encode_record(receipt, {}));
  }
  const std::string bytes = encode_record(receipt, outputs);
  const bool saved = receipts_.write(RecordName::of(receipt, Timestamp::now(), bytes.size()), bytes);
  forget(receipt.id);
  prune(receipts_, receipts_.names(), most_receipts, most_receipt_bytes);
  return saved;
}

void Records::forget(std::string_view id) const {
  const std::vector<std::string> names = index_.names();
  for (const std::string& name : names) {
    if (RecordName::parse(name).id == id) index_.remove(name);
  }
  prune(index_, names, most_indexed, most_receipt_bytes);
}

std::vector<Receipt> Records::indexed() const {
  std::vector<Receipt> receipts;
  read_into(receipts, index_, all_names(index_));
  return receipts;
}

std::vector<Receipt> Records::latest_receipts(size_t count) const {
  const std::vector<std::string> names = all_names(receipts_);
  std::vector<Receipt> receipts;
  read_into(receipts, receipts_, std::span(names).last(std::min(count, names.size())));
  return receipts;
}

std::vector<Receipt> Records::called(std::string_view name) const {
  const auto wanted = [&](const RecordName& record) { return is_called(name, record.id, record.slurm_job); };
  std::vector<Receipt> receipts;
  for (const RecordFolder* folder : {&receipts_, &index_})
    read_into(receipts, *folder, names_where(*folder, wanted));
  std::ranges::stable_sort(receipts, {}, &Receipt::began);
  return receipts;
}

std::vector<Output> Records::outputs(std::string_view id) const {
  const std::vector<std::string> names = names_of(receipts_, id);
  return names.empty() ? std::vector<Output>{} : read_outputs(receipts_.open(names.back()));
}

unsigned Records::best_workers(const std::string& file_system) const {
  std::array<char, 5> text{};
  if (::read(workers_.open(file_system).get(), text.data(), text.size() - 1) <= 0) return 0;
  return static_cast<unsigned>(RecordName::leading_number(text.data()));
}

void Records::save_best_workers(const std::string& file_system, unsigned workers) const {
  if (workers_.write(file_system, fmt::format("{}\n", workers))) log::debug("remembered {} workers", workers);
}

}  // namespace canny
