#include "txn/s3/publish/commit_items.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/format/codec.hpp"
#include "txn/s3/publish/object_form.hpp"

namespace canny::s3 {
namespace {

// The items must be sorted by key, which puts a directory just before its entries.
void drop_directories_with_entries(std::vector<CommitItem>& items) {
  for (size_t i = 0; i + 1 < items.size(); ++i) {
    if (items[i].type == S_IFDIR && items[i].node != 0 && items[i + 1].key.starts_with(items[i].key))
      items[i].type = 0;
  }
  std::erase_if(items, [](const CommitItem& item) { return item.type == 0; });
}

// A file `a.rclonelink` beside a symlink `a` is an example.
void refuse_equal_keys(std::vector<CommitItem>& items) {
  for (size_t i = 0; i < items.size(); ++i) {
    const std::string as_directory = items[i].key + '/';
    const auto below = std::ranges::lower_bound(items, as_directory, {}, &CommitItem::key);
    if (i > 0 && items[i].key == items[i - 1].key) {
      items[i].refusal = "would have the same key as " + escape(items[i - 1].path);
    } else if (below != items.end() && below->key.starts_with(as_directory)) {
      items[i].refusal = "would have the key of the directory of " + escape(below->path);
    }
  }
}

void warn_of_rule(const std::vector<CommitItem>& items, bool (*applies)(const CommitItem&),
                  std::string_view rule) {
  const auto is_affected = [&](const CommitItem& item) { return item.refusal.empty() && applies(item); };
  const auto count = std::ranges::count_if(items, is_affected);
  if (count == 0) return;
  log::warning("{}: {}{}", rule, escape(std::ranges::find_if(items, is_affected)->path),
               count > 1 ? fmt::format(", and {} more", count - 1) : "");
}

}  // namespace

std::vector<CommitItem> list_commit_items(StagingArea& area, const ObjectUrl& url, const Plan& plan) {
  std::vector<CommitItem> items;
  for (EntryIndex index = 1; index < plan.entries.size(); ++index) {
    const PlanEntry& entry = plan.entries[index];
    if (entry.action == PlanAction::discard) continue;
    const bool is_link = entry.action == PlanAction::link;
    const PlanEntry& staged = is_link ? plan.entries[entry.source] : entry;
    // All output is new, and is staged in slots at the top.
    Decoder::require(staged.action == PlanAction::add && staged.slot.directory == 0);
    CommitItem item{.path = plan.path_of(index),
                    .entry = index,
                    .slot = staged.slot.name,
                    .node = area.lookup(top_node, staged.slot.name).value_or(0),
                    .type = entry.type,
                    .is_hard_link = is_link,
                    .is_closed_last = index == plan.last_closed_file};
    item.key = object_key(url, item.path, item.type);
    item.refusal =
        reason_to_refuse(item.key, item.type, item.node != 0 ? area.stat(item.node).size : 0).value_or("");
    items.push_back(std::move(item));
  }
  // Of two outputs with one key, the one whose path needs no rule is the longer, and keeps the key.
  std::sort(items.begin(), items.end(), [](const CommitItem& a, const CommitItem& b) {
    return a.key != b.key ? a.key < b.key
                          : std::pair(a.path.size(), a.path) > std::pair(b.path.size(), b.path);
  });
  drop_directories_with_entries(items);
  refuse_equal_keys(items);
  return items;
}

void warn_of_applied_rules(const std::vector<CommitItem>& items) {
  warn_of_rule(
      items, [](const CommitItem& item) { return item.type == S_IFLNK; },
      "S3 has no symlinks, so each becomes an object NAME.rclonelink, which `rclone --links` restores");
  warn_of_rule(
      items, [](const CommitItem& item) { return item.type == S_IFDIR; },
      "S3 has no directories, so each empty one becomes an empty object NAME/");
  warn_of_rule(
      items, [](const CommitItem& item) { return valid_utf8_length(item.path) < item.path.size(); },
      "a key must be UTF-8, so other bytes are written in hexadecimal, which rclone restores");
}

}  // namespace canny::s3
