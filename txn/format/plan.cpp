#include "txn/format/plan.hpp"

#include <algorithm>

#include "txn/base/names.hpp"
#include "txn/format/codec.hpp"

namespace canny {
namespace {

bool are_sound(const std::vector<Extent>& extents) {
  return std::all_of(extents.begin(), extents.end(),
                     [](Extent extent) { return extent.offset <= INT64_MAX && extent.length <= INT64_MAX; });
}

// Following `location_of` upwards from any entry must reach the target.
void require_tree(const Plan& plan, const EntryLocation& (Entry::*location_of)() const) {
  std::vector<size_t> visit(plan.entries.size(), 0);
  for (size_t start = 1; start < plan.entries.size(); ++start) {
    size_t at = start;
    for (; at != 0 && visit[at] == 0; at = (plan.entries[at].*location_of)().directory) visit[at] = start;
    Decoder::require(at == 0 || visit[at] != start);
  }
}

}  // namespace

Plan Plan::clone() const {
  Plan copy{.last = last, .next_slot = next_slot};
  copy.entries.reserve(entries.size());
  for (const Entry& e : entries) {
    copy.entries.push_back({e.action, e.type, e.from, e.slot, e.to, e.source, e.unseen, e.appendable,
                            e.details ? std::make_unique<EntryDetails>(*e.details) : nullptr});
  }
  return copy;
}

std::vector<uint32_t> Plan::depths(const EntryLocation& (Entry::*location_of)() const,
                                   const std::function<bool(const Entry&)>& counts) const {
  constexpr uint32_t unknown = UINT32_MAX;
  std::vector<uint32_t> depth(entries.size(), unknown);
  depth[0] = 0;
  std::vector<size_t> chain;
  for (size_t start = 1; start < entries.size(); ++start) {
    size_t at = start;
    for (; depth[at] == unknown; at = (entries[at].*location_of)().directory) chain.push_back(at);
    for (; !chain.empty(); chain.pop_back()) {
      depth[chain.back()] = depth[at] + (counts(entries[chain.back()]) ? 1 : 0);
      at = chain.back();
    }
  }
  return depth;
}

std::string Plan::path_of(const EntryLocation& location) const {
  std::vector<const std::string*> names{&location.name};
  for (EntryIndex at = location.directory; at != 0 && names.size() <= entries.size();
       at = entries[at].home().directory) {
    names.push_back(&entries[at].home().name);
  }
  std::string path;
  for (; !names.empty(); names.pop_back()) path += (path.empty() ? "" : "/") + *names.back();
  return path.empty() ? "." : path;
}

void Plan::validate(std::string_view id) const {
  const auto require = Decoder::require;
  const auto require_spot = [&](const EntryLocation& location, bool used) {
    require(location.directory < entries.size() && entries[location.directory].is_directory());
    require(is_plain_name(location.name) || (!used && location.name.empty()));
  };
  // A merge of directories takes entries out of a staged one, where they have their real names.
  const auto require_staged = [&](const EntryLocation& location, bool used) {
    require_spot(location, used);
    const Action around = entries[location.directory].action;
    require(!used || is_slot_of(location.name, id) || around == Action::discard || around == Action::staged);
  };

  require(!entries.empty() && last < entries.size());
  require(entries[0].action == Action::keep && entries[0].is_directory() && !entries[0].patch());
  for (const Entry& entry : entries) {
    require(entry.action <= Action::discard && entry.source < entries.size());
    const bool has_slot = entry.arrives() || entry.departs() || entry.action == Action::discard;
    require_spot(entry.from, &entry != entries.data() && (!has_slot || entry.departs()));
    require_staged(entry.slot, has_slot);
    require_spot(entry.to, entry.arrives());
    if (const Patch* patch = entry.patch()) {
      require_staged(patch->data, !patch->written.empty() || !patch->data.name.empty());
      require(are_sound(patch->written) && are_sound(patch->erased) && are_sound(patch->saved));
    }
  }
  require_tree(*this, &Entry::home);
  require_tree(*this, &Entry::start);
}

}  // namespace canny
