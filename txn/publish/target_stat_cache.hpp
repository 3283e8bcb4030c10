// What the target has at a plan's spots now, past the client's caches, fetched in parallel.
#pragma once

#include <map>

#include "txn/publish/plan_progress.hpp"

namespace canny {

class TargetStatCache {
 public:
  enum class Need { existence, attributes };

  TargetStatCache(OpenTarget& target, PlanProgress& progress) : target_(target), progress_(progress) {}

  // Ask for what is needed, then fetch(), then look. Nothing is fetched twice.
  void ask(const EntryLocation& location, Need need);
  void ask_for_directory(EntryIndex directory) { directories_[directory]; }
  void ask_for_listing(EntryIndex directory) { directories_[directory].wants_listing = true; }
  void fetch();

  [[nodiscard]] bool exists(const EntryLocation& location) const { return fact(location).exists; }
  // Null if it is missing.
  [[nodiscard]] const Attributes* attributes(const EntryLocation& location) const {
    return fact(location).attributes.get();
  }
  [[nodiscard]] const Attributes* directory(EntryIndex index) const;
  // Null if it may not be read.
  [[nodiscard]] const std::vector<std::string>* listing(EntryIndex directory) const;

 private:
  struct Fact {
    Need need = Need::existence;
    bool is_known = false;
    bool exists = false;
    std::unique_ptr<Attributes> attributes;
  };

  struct DirectoryFacts {
    bool wants_listing = false;
    bool is_known = false;
    std::optional<Attributes> attributes;
    std::optional<std::vector<std::string>> listing;
    std::map<std::string, Fact> entries;
  };

  [[nodiscard]] const Fact& fact(const EntryLocation& location) const {
    return directories_.at(location.directory).entries.at(location.name);
  }
  void fetch_entry(EntryIndex index, const std::string& name, Fact& fact, Clock::time_point listed_at);
  void fetch_directory(EntryIndex index, DirectoryFacts& stat_cache);

  OpenTarget& target_;
  PlanProgress& progress_;
  std::map<EntryIndex, DirectoryFacts> directories_;
};

}  // namespace canny
