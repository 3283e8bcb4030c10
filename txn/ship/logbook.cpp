#include "txn/ship/logbook.hpp"

#include <algorithm>

#include "txn/base/activity.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"
#include "txn/ship/orders.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

OutputRecord record_of(const Node& node, const Name& name) {
  const Staging& staging = node.staging;
  const bool was_there = name.on_disk || name.directory->folder->gone.contains(name.text);
  const bool has_moved = node.is_old() && !name.on_disk &&
                         ChangeTree::find_name(*node.origin->directory, node.origin->text) != node.origin;
  OutputRecord record{.id = node.id,
                      .parent = name.directory->id,
                      .name = std::string(name.text),
                      .kind = has_moved   ? OutputKind::moved
                              : was_there ? OutputKind::changed
                                          : OutputKind::added,
                      .mode = node.attributes.mode,
                      .size = node.is_file() ? node.attributes.size : 0,
                      .complete = true};
  if (!staging.place || &name != node.lasting_name()) return record;
  record.staged_in = staging.place.directory->id;
  if (staging.place.name != name.text) record.staged_name = staging.place.name;
  record.is_patch = node.is_old() && !node.will_be_replaced();
  record.complete = node.writers == 0 && !is_behind(node);
  record.shipped_at = std::chrono::milliseconds(staging.shipped_at_ms);
  record.transfer_time = staging.transfer_time;
  record.hedged = staging.was_hedged;
  return record;
}

}  // namespace

Output output_of(const OutputRecord& record, std::string path) {
  return {std::move(path), record.kind,       record.mode & S_IFMT, record.size,
          record.complete, record.shipped_at, record.transfer_time, record.hedged};
}

void Logbook::report_regularly(std::function<Statistics()> statistics) {
  is_silent_ = false;
  reporter_ = start_thread([this, statistics = std::move(statistics)] {
    const activity::RoleScope heartbeat(activity::Role::heartbeat);
    Statistics logged;
    std::unique_lock lock(mutex_);
    while (!hushed_.wait_for(lock, 1s, [&] { return is_silent_; })) {
      try {
        if (const Statistics now = statistics(); now != logged) {
          std::string bytes;
          encode(ProgressRecord{Timestamp::now(), logged = now}, bytes);
          manifest_.append(bytes);
        }
        manifest_.sync();
      } catch (const std::exception& error) {
        log::debug("{}", error.what());
      }
    }
  });
}

void Logbook::fall_silent() {
  if (!reporter_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    is_silent_ = true;
  }
  hushed_.notify_all();
  reporter_.join();
}

void Logbook::log_path(Node& directory) {
  std::vector<Node*> unlogged;
  for (Node* at = &directory; at->is_old() && !at->folder->is_logged; at = at->whereabouts().directory)
    unlogged.push_back(at);
  if (unlogged.empty()) return;
  std::string bytes;
  for (; !unlogged.empty(); unlogged.pop_back()) {
    const Node& node = *unlogged.back();
    node.folder->is_logged = true;
    const StagedPlace place = node.whereabouts();
    encode(directories_[node.id] = {node.id, place.directory->id, place.name}, bytes);
  }
  manifest_.append(bytes);
}

void Logbook::announce(TreeLock& lock, Node& directory) {
  if (!directory.is_old() || directory.folder->is_announced) return;
  log_path(directory);
  std::string bytes;
  directories_.at(directory.id).holds_slots = true;
  encode(directories_.at(directory.id), bytes);
  manifest_.append(bytes);
  {
    const Unlocked unlocked(lock);
    manifest_.sync();
  }
  directory.folder->is_announced = true;
}

void Logbook::restore_manifest(TreeLock& lock) {
  const Presence presence = (Unlocked(lock), manifest_.look());
  if (presence == Presence::present) return;
  if (presence == Presence::taken_over) return (Unlocked(lock), manifest_.confirm());
  log::warning("something has deleted the manifest of transaction {}; canny writes it again", transaction());
  is_ownership_in_doubt_ = is_ownership_in_doubt_ || presence == Presence::missing;
  (Unlocked(lock), manifest_.recreate());
  // A directory's record must follow its parent's.
  std::string bytes;
  std::set<NodeId> written{root_node};
  for (const auto& [id, record] : directories_) {
    std::vector<NodeId> chain;
    for (NodeId at = id; written.insert(at).second; at = directories_.at(at).parent) chain.push_back(at);
    for (; !chain.empty(); chain.pop_back()) encode(directories_.at(chain.back()), bytes);
  }
  manifest_.append(bytes);
  record_staged();
  const Unlocked unlocked(lock);
  manifest_.sync();
}

void Logbook::record_staged() {
  tree_.for_each([&](Node& node) {
    if (node.staging.place && !node.staging.is_unsure) append_record_of(node);
  });
}

void Logbook::append(const OutputRecord& output, const Name& name) {
  log_path(*name.directory);
  std::string bytes;
  encode(output, bytes);
  manifest_.append(bytes);
}

void Logbook::record(Node& node) {
  node.staging.shipped_at_ms = static_cast<uint32_t>(since(began_) / 1ms);
  append_record_of(node);
}

void Logbook::append_record_of(Node& node) {
  const Name* name = node.lasting_name();
  if (name != nullptr && node.staging.place) {
    log_path(*node.staging.place.directory);
    return append(record_of(node, *name), *name);
  }
  // A pen, or a directory on its way out, is no output, but the way to some leads through it.
  OutputRecord record{.id = node.id};
  if (node.folder && node.staging.place) {
    log_path(*node.staging.place.directory);
    record.name = node.staging.place.name;
    record.staged_in = node.staging.place.directory->id;
  }
  std::string bytes;
  encode(record, bytes);
  manifest_.append(bytes);
}

void Logbook::record_the_rest() {
  std::string withdrawals;
  for (const NodeId id : std::exchange(rest_, {})) encode(OutputRecord{.id = id}, withdrawals);
  manifest_.append(withdrawals);
  for_each_output([&](OutputRecord record, const Name& name) {
    const Node& node = *name.node;
    if (record.staged_in != no_node && node.writers == 0 && !node.staging.was_hedged) return;
    if (record.kind == OutputKind::removed || &name != node.lasting_name()) {
      if (record.kind != OutputKind::removed) record.same_as = node.id;
      rest_.push_back(record.id = tree_.reserve_id());
    }
    record.complete = true;
    append(record, name);
  });
}

void Logbook::for_each_output(const Visitor& visit) const {
  tree_.for_each([&](const Node& node) {
    for (const Name* name = node.names; name != nullptr && !node.is_direct; name = name->next) {
      const bool is_changed = !name->on_disk || node.is_edited || !node.wanted_attributes().empty();
      if (is_changed && !name->is_temp && (node.is_old() || node.staging.place))
        visit(record_of(node, *name), *name);
    }
    if (!node.folder) return;
    for (const auto& [text, name] : node.folder->gone) {
      if (node.folder->names.contains(text) || (name.node->names != nullptr && !name.node->names->on_disk))
        continue;
      const Attributes& was = *name.node->seen;
      visit({.parent = node.id,
             .name = text,
             .kind = OutputKind::removed,
             .mode = was.mode,
             .size = was.is_file() ? was.size : 0,
             .complete = true},
            name);
    }
  });
}

void Logbook::visit_outputs(const OutputVisitor& visit) const {
  for_each_output([&](const OutputRecord& record, const Name& name) {
    visit(output_of(record, ChangeTree::path_of(*name.directory, name.text)));
  });
}

}  // namespace canny
