// Holds what the target has at a plan's locations, for the check. The results are fetched in parallel, and
// bypass the client's caches.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/base/basics.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/plan.hpp"
#include "txn/publish/plan_progress.hpp"

namespace canny {

// One thread requests what it needs, calls fetch(), and then reads the results. It may repeat these steps,
// and no result is fetched twice.
class TargetStatCache {
 public:
  enum class Need { existence, attributes };

  TargetStatCache(OpenTarget& target, PlanProgress& progress) : target_(target), progress_(progress) {}

  void request(const EntryLocation& location, Need need);
  void request_directory(EntryIndex directory) { directories_[directory]; }
  void request_listing(EntryIndex directory) { directories_[directory].wants_listing = true; }
  void fetch();

  [[nodiscard]] bool exists(const EntryLocation& location) const { return cached_entry(location).exists; }
  // These two return null if the entry or directory is missing.
  [[nodiscard]] const Attributes* attributes(const EntryLocation& location) const {
    return cached_entry(location).attributes.get();
  }
  [[nodiscard]] const Attributes* directory(EntryIndex index) const;
  // Returns the sorted names in a directory. Returns null if the directory is missing or cannot be read.
  [[nodiscard]] const std::vector<std::string>* listing(EntryIndex directory) const;

 private:
  struct CachedEntry {
    Need need = Need::existence;
    bool is_fetched = false;
    bool exists = false;
    std::unique_ptr<Attributes> attributes;
  };

  struct CachedDirectory {
    bool wants_listing = false;
    bool is_fetched = false;
    std::optional<Attributes> attributes;
    std::optional<std::vector<std::string>> listing;
    std::map<std::string, CachedEntry> entries;
  };

  [[nodiscard]] const CachedEntry& cached_entry(const EntryLocation& location) const {
    return directories_.at(location.directory).entries.at(location.name);
  }
  void fetch_entry(EntryIndex index, const std::string& name, CachedEntry& cached_entry,
                   Clock::time_point listed_at);
  void fetch_directory(EntryIndex index, CachedDirectory& cached);

  OpenTarget& target_;
  PlanProgress& progress_;
  std::map<EntryIndex, CachedDirectory> directories_;
};

}  // namespace canny
