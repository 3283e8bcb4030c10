#include "txn/base/hidden_names.hpp"

#include <fmt/core.h>

#include <charconv>
#include <random>

namespace canny {
namespace {

constexpr std::string_view prefix = ".canny-";
constexpr size_t id_length = 12;
constexpr char interval_mark = '+';
constexpr std::string_view kept_mark = "-kept-";

bool consists_of(std::string_view text, std::string_view alphabet) {
  return !text.empty() && text.find_first_not_of(alphabet) == std::string_view::npos;
}

bool is_slot_suffix(std::string_view suffix) {
  return suffix.starts_with('-') && consists_of(suffix.substr(1), "0123456789");
}

bool is_interval_id(std::string_view id) {
  if (id.size() < id_length || !consists_of(id.substr(0, id_length), "0123456789abcdef")) return false;
  return id.size() == id_length ||
         (id[id_length] == interval_mark && consists_of(id.substr(id_length + 1), "0123456789"));
}

}  // namespace

std::string new_transaction_id() {
  std::random_device source;
  return transaction_id_from(std::uniform_int_distribution<uint64_t>()(source));
}

// The id begins with a letter, so that no prefix of the id can be mistaken for a Slurm job id.
std::string transaction_id_from(uint64_t random) {
  return fmt::format("{:012x}", 0xa000'0000'0000 + random % 0x6000'0000'0000);
}

std::string interval_id(std::string_view transaction, uint64_t number) {
  return number == 0 ? std::string(transaction) : fmt::format("{}{}{}", transaction, interval_mark, number);
}

std::string transaction_of_interval(std::string_view interval) {
  return std::string(interval.substr(0, interval.find(interval_mark)));
}

uint64_t number_of_interval(std::string_view interval) {
  uint64_t number = 0;
  if (const size_t mark = interval.find(interval_mark); mark != std::string_view::npos)
    std::from_chars(interval.begin() + mark + 1, interval.end(), number);
  return number;
}

std::string manifest_directory_name(std::string_view id) { return fmt::format("{}{}", prefix, id); }

std::string slot_name(std::string_view id, uint64_t number) {
  return fmt::format("{}{}-{}", prefix, id, number);
}

std::string trash_name(std::string_view id) { return fmt::format("{}{}-trash", prefix, id); }

std::optional<std::string_view> transaction_id_of(std::string_view name) {
  if (!name.starts_with(prefix)) return std::nullopt;
  name.remove_prefix(prefix.size());
  const std::string_view id = name.substr(0, name.find('-'));
  const std::string_view suffix = name.substr(id.size());
  if (!is_interval_id(id)) return std::nullopt;
  if (suffix.empty() || suffix == "-trash" || is_slot_suffix(suffix)) return id;
  return std::nullopt;
}

bool is_slot_of(std::string_view name, std::string_view id) {
  return transaction_id_of(name) == id && is_slot_suffix(name.substr(prefix.size() + id.size()));
}

std::string KeptName::text() const {
  return fmt::format("{}{}{}{}{}", prefix, interval, kept_mark, expiry,
                     entry == 0 ? "" : fmt::format("-{}", entry));
}

std::optional<KeptName> KeptName::parse(std::string_view name) {
  const size_t mark = name.starts_with(prefix) ? name.find(kept_mark, prefix.size()) : std::string_view::npos;
  if (mark == std::string_view::npos) return std::nullopt;
  KeptName kept{std::string(name.substr(prefix.size(), mark - prefix.size()))};
  const char* end = std::from_chars(name.begin() + mark + kept_mark.size(), name.end(), kept.expiry).ptr;
  if (end != name.end()) std::from_chars(end + 1, name.end(), kept.entry);
  if (!is_interval_id(kept.interval) || kept.expiry < 0 || kept.text() != name) return std::nullopt;
  return kept;
}

bool is_name_in_use(std::string_view name) {
  return name == lock_name || transaction_id_of(name).has_value();
}

bool is_hidden_name(std::string_view name) {
  return is_name_in_use(name) || KeptName::parse(name).has_value();
}

std::string scratch_name_of_branch(std::string_view name, uint32_t branch) {
  const size_t dot = name.rfind('.');
  if (dot != std::string_view::npos && consists_of(name.substr(dot + 1), "0123456789"))
    name = name.substr(0, dot);
  return branch == 0 ? std::string(name) : fmt::format("{}.{}", name, branch);
}

bool is_scratch_name(std::string_view any_branch) {
  const std::string name = scratch_name_of_branch(any_branch, 0);
  if (name.size() < id_length) return false;
  const std::string start = name.substr(0, name.size() - id_length);
  return (start == "canny-" || start == "canny-view-") &&
         consists_of(name.substr(start.size()), "0123456789abcdef");
}

bool is_path_component(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

}  // namespace canny
