#include "txn/publish/conflict_copies.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>

#include "txn/api/transaction_errors.hpp"
#include "txn/base/error.hpp"
#include "txn/storage/directory_cache.hpp"
#include "txn/storage/handle.hpp"

namespace canny {
namespace {

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80U; }

}  // namespace

// The suffix comes last, so that a glob such as *.csv does not match the copy.
std::string conflict_name(std::string_view name, std::string_view transaction, unsigned attempt) {
  const std::string suffix =
      fmt::format(".conflict-{}{}", transaction, attempt > 1 ? fmt::format("-{}", attempt) : "");
  size_t length = std::min(name.size(), NAME_MAX - suffix.size());
  // Some file systems refuse a name that ends a UTF-8 character early.
  while (length > 0 && length < name.size() && continues_character(name[length])) --length;
  return std::string(name.substr(0, length)) + suffix;
}

void write_excerpt(const Plan& plan, PlanProgress& progress, EntryIndex index) {
  const PlanEntry& entry = plan.entries[index];
  const Patch& patch = *entry.details->excerpt;
  const EntryLocation& source = progress.location(entry.source);
  const DirectoryRef staged = progress.find(source.directory);
  std::optional<File> data;
  if (staged) ignore_missing([&] { data = staged->open_own_file(source.name, O_RDONLY); });
  if (!data) throw DataLoss({Problem{plan.path_of(index), lost_new_version}});

  // The old file's group and ACL are not known any more, so only its owner may read the excerpt.
  constexpr uint32_t permissions = S_IRUSR | S_IWUSR;
  File file = progress.open(entry.slot.directory)
                  ->open_file(entry.slot.name, O_WRONLY | O_CREAT | O_EXCL, permissions);
  file.metadata().set_permissions(permissions);  // An inherited NFSv4 ACL overrides the mode of a create.
  const uint64_t start = patch.is_append ? std::min(patch.old_size, patch.written.at(0).offset) : 0;
  for (const Extent extent : patch.written) file.copy_from(*data, extent, extent.offset - start);
  file.truncate(patch.size - start);
  file.sync();
  file.close();
}

std::map<std::string, ConflictCopy, std::less<>> conflict_copies_of(const Plan& plan) {
  std::map<std::string, ConflictCopy, std::less<>> copies;
  for (const PlanEntry& entry : plan.entries) {
    if (!entry.is_conflict_copy()) continue;
    copies[plan.path_of({entry.to.directory, entry.details->wanted_name})] = {plan.path_of(entry.to),
                                                                              entry.is_excerpt()};
  }
  return copies;
}

CommitReport report_of_conflicts(const Plan& plan) {
  return {.skipped = plan.skipped,
          .unpublished = {plan.unpublished.begin(), plan.unpublished.end()},
          .conflict_copies = conflict_copies_of(plan)};
}

}  // namespace canny
