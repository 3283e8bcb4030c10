#include "txn/s3/publish/key_survey.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "txn/api/tuning.hpp"
#include "txn/base/escape.hpp"
#include "txn/exec/retry.hpp"

namespace canny::s3 {
namespace {

// These are the items whose keys start with `key`, which is empty or ends in a slash.
struct KeyRange {
  std::string key;
  std::span<CommitItem> items;
};

// Splits a directory into its entries. The key of a subdirectory ends in a slash, and that of a file does
// not.
std::vector<KeyRange> entries_in(const KeyRange& directory) {
  std::vector<KeyRange> entries;
  for (CommitItem& item : directory.items) {
    if (item.key == directory.key) continue;
    const size_t slash = item.key.find('/', directory.key.size());
    const std::string_view key =
        std::string_view(item.key).substr(0, slash == std::string::npos ? slash : slash + 1);
    if (entries.empty() || entries.back().key != key) entries.push_back({std::string(key), {&item, 0}});
    entries.back().items = {entries.back().items.data(), &item + 1};
  }
  std::erase_if(entries, [](const KeyRange& entry) {
    return std::ranges::none_of(entry.items, [](const CommitItem& item) { return item.refusal.empty(); });
  });
  return entries;
}

class KeySurvey {
 public:
  KeySurvey(Bucket& bucket, OpenTarget& target) : bucket_(bucket), target_(target) {}

  // Returns the subdirectories that may have objects.
  std::vector<KeyRange> survey(const KeyRange& directory) {
    std::vector<KeyRange> entries = entries_in(directory);
    std::optional<std::set<std::string>> listed;
    if (entries.empty()) return {};
    retry_transient(target_.options(), [&] { listed = list(directory.key, entries.size()); });
    std::vector<std::atomic<bool>> descends(entries.size());
    const auto check = [&](size_t i) {
      retry_transient(target_.options(), [&] { descends[i] = check_entry(entries[i], listed); });
    };
    if (!listed) target_.pool().for_each(entries.size(), check);
    std::vector<KeyRange> below;
    for (size_t i = 0; i < entries.size(); ++i) {
      if (listed) check(i);
      if (descends[i]) below.push_back(std::move(entries[i]));
    }
    return below;
  }

 private:
  // Returns nothing if the listing would cost more than asking for each key.
  std::optional<std::set<std::string>> list(const std::string& directory, size_t wanted_keys) {
    std::set<std::string> keys;
    std::string page;
    for (size_t pages = 0; pages <= wanted_keys / tuning::heads_per_listing_page; ++pages) {
      Listing listing = bucket_.list(directory, ListDepth::one_level, page);
      for (ObjectInfo& object : listing.objects) keys.insert(std::move(object.key));
      keys.insert(listing.prefixes.begin(), listing.prefixes.end());
      if (listing.next_page.empty()) return keys;
      page = std::move(listing.next_page);
    }
    return std::nullopt;
  }

  // Returns true for a subdirectory that needs a survey of its own.
  bool check_entry(const KeyRange& entry, const std::optional<std::set<std::string>>& listed) {
    const bool is_directory = entry.key.ends_with('/');
    const std::string name = entry.key.substr(0, entry.key.size() - (is_directory ? 1 : 0));
    const bool may_have_objects_below = !listed || listed->contains(name + '/');
    std::string refusal;
    if (!is_directory && may_have_objects_below && has_objects_below(name + '/', listed.has_value())) {
      refusal = "is a directory in the bucket";
    } else if (listed ? listed->contains(name) : bucket_.head(name).has_value()) {
      if (is_directory) refusal = "would lie below the object " + escape(name);
      for (CommitItem& item : entry.items) item.exists = !is_directory;
    }
    for (CommitItem& item : entry.items) {
      if (item.refusal.empty()) item.refusal = refusal;
    }
    return is_directory && may_have_objects_below && refusal.empty();
  }

  // SeaweedFS keeps a directory for a while after its last object is deleted, and refuses a file of that
  // name. Deleting the key of such a directory deletes no object.
  bool has_objects_below(const std::string& directory, bool is_listed) {
    const Listing below = bucket_.list(directory, ListDepth::recursive);
    if (!below.objects.empty() || !below.next_page.empty()) return true;
    if (is_listed) ignore_io_error([&] { bucket_.remove(std::array{directory}); });
    return false;
  }

  Bucket& bucket_;
  OpenTarget& target_;
};

}  // namespace

void survey_keys(Bucket& bucket, const ObjectUrl& url, OpenTarget& target, std::vector<CommitItem>& items) {
  KeySurvey survey(bucket, target);
  for (std::vector<KeyRange> level{{url.key_of(""), items}}; !level.empty();) {
    std::vector<std::vector<KeyRange>> below(level.size());
    target.pool().for_each(level.size(), [&](size_t i) { below[i] = survey.survey(level[i]); });
    level.clear();
    for (const std::vector<KeyRange>& some : below) level.insert(level.end(), some.begin(), some.end());
  }
}

void refuse_altered_keys(Bucket& bucket, const std::string& hidden_key, const TargetOptions& options,
                         std::vector<CommitItem>& items) {
  const auto has_backslash = [](const CommitItem& item) { return item.key.find('\\') != std::string::npos; };
  if (std::ranges::none_of(items, has_backslash)) return;
  bool is_altered = false;
  retry_transient(options, [&] {
    bucket.put(hidden_key + "\\probe", "");
    is_altered = bucket.head(hidden_key + "/probe").has_value();
    if (!is_altered) return;
    bucket.remove(std::array{hidden_key + "/probe"});
    bucket.remove(std::array{hidden_key + '/'});
  });
  for (CommitItem& item : items) {
    if (is_altered && has_backslash(item))
      item.refusal = "has a backslash, which this server turns into a slash";
  }
}

}  // namespace canny::s3
