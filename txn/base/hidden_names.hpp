// Builds and recognises the hidden names that canny reserves on a target. doc/manifest.md lists these names.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace canny {

// This is the name of the commit lock.
constexpr std::string_view lock_name = ".canny-lock";

// Returns a random transaction id, which consists of twelve hexadecimal digits.
std::string new_transaction_id();
// Derives a transaction id from a random number. The same number always gives the same id.
std::string transaction_id_from(uint64_t random);

// Checkpoints divide a transaction into intervals, and each has a manifest and hidden names of its own. The
// first interval has the transaction's id, and a later one has `<id>+<number>`. Wherever an id names
// something on the target or in a snapshot, it is that of an interval. The user knows only the transaction's
// id.
std::string interval_id(std::string_view transaction, uint64_t number);
// These take the id of an interval apart. The number of the first interval is 0.
std::string transaction_of_interval(std::string_view interval);
uint64_t number_of_interval(std::string_view interval);

// Returns `.canny-<id>`, the name of the directory that holds the manifest.
std::string manifest_directory_name(std::string_view id);

// Returns `.canny-<id>-<number>`, the name of a slot. A slot holds a new entry before the commit publishes
// it, or an old entry that the commit moves or removes.
std::string slot_name(std::string_view id, uint64_t number);

// Returns `.canny-<id>-trash`. That name hides removed entries when the target has no space for a manifest.
std::string trash_name(std::string_view id);

// Returns the interval's id in the name of a manifest directory, a slot or the trash. Returns std::nullopt
// for any other name. The result points into `name`.
std::optional<std::string_view> transaction_id_of(std::string_view name);

// Returns true if `name` is a slot of the transaction `id`.
bool is_slot_of(std::string_view name, std::string_view id);

// Describes the name of a directory in which a commit with --keep-old has kept the old versions, or that of
// one old version which could not be moved there.
struct KeptName {
  std::string interval;
  int64_t expiry = 0;  // This is in seconds since 1970. It is 0 once the deletion has begun.
  uint32_t entry = 0;  // For a single old version, this is its index in the plan. Otherwise it is 0.

  // Returns `.canny-<id>-kept-<expiry>`, with `-<entry>` for a single old version.
  [[nodiscard]] std::string text() const;
  static std::optional<KeptName> parse(std::string_view name);
};

// Returns true for the lock, and for the names of a transaction that has not ended.
bool is_name_in_use(std::string_view name);

// Returns true for all of the names above. A user's own file such as `.canny-notes` is not a hidden name.
bool is_hidden_name(std::string_view name);

// Each branch of a transaction has a directory of its own in scratch, and in the rescue directory. The first
// is `canny-<id>`, and the others are `canny-<id>.<branch>`. Given any of these names, this function returns
// that of the wanted branch.
std::string scratch_name_of_branch(std::string_view name, uint32_t branch);

// Returns true for the names that canny creates in a scratch directory: those of the branches, and the mount
// point `canny-view-<id>`.
bool is_scratch_name(std::string_view any_branch);

// Returns true if `name` is a single path component that cannot lead out of its directory. Such a name is not
// empty, "." or "..", and contains no slash and no null byte.
bool is_path_component(std::string_view name);

}  // namespace canny
