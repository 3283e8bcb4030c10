#include "cli/receipts/checkpoint_log.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace canny {
namespace {

constexpr uint64_t min_size_to_compact = 256 * kib;

using Outputs = std::map<std::string, Output>;

void add_later_change(Outputs& outputs, Output output) {
  const auto earlier = outputs.find(output.path);
  if (earlier != outputs.end() && earlier->second.kind == OutputKind::added) {
    if (output.kind == OutputKind::removed) {
      outputs.erase(earlier);
      return;
    }
    output.kind = OutputKind::added;
  } else if (earlier != outputs.end() && output.kind == OutputKind::added) {
    output.kind = OutputKind::changed;
  }
  std::string path = std::exchange(output.path, {});
  outputs.insert_or_assign(std::move(path), std::move(output));
}

bool is_followed_move(const Output& output) {
  return output.kind == OutputKind::moved && !output.old_path.empty();
}

// All entries leave their old paths before any gets its new one, because two may have changed places. An
// entry leaves before its directory, because it may have moved to another place.
void follow_moves(Outputs& outputs, const OutputSource& commit) {
  std::map<std::string, std::string, std::greater<>> moves;
  commit([&](const Output& output) {
    if (is_followed_move(output)) moves.emplace(output.old_path, output.path);
  });
  std::vector<Outputs::node_type> moved;
  for (const auto& [from, to] : moves) {
    const size_t first = moved.size();
    if (outputs.contains(from)) moved.push_back(outputs.extract(from));
    for (auto at = outputs.lower_bound(from + '/'); at != outputs.end() && at->first.starts_with(from + '/');)
      moved.push_back(outputs.extract(at++));
    for (size_t i = first; i < moved.size(); ++i) moved[i].key().replace(0, from.size(), to);
  }
  for (Outputs::node_type& node : moved) outputs.insert_or_assign(node.key(), std::move(node.mapped()));
}

// One commit may remove a path and also add it, if it replaces the directory above it.
void add_commit(Outputs& outputs, const OutputSource& commit) {
  commit([&](Output output) {
    if (output.kind != OutputKind::removed) return;
    if (!output.old_path.empty()) output.path = output.old_path;
    add_later_change(outputs, std::move(output));
  });
  follow_moves(outputs, commit);
  commit([&](const Output& output) {
    if (output.kind != OutputKind::removed) add_later_change(outputs, output);
  });
}

// Returns the new size, or nothing if the log is unchanged.
std::optional<uint64_t> rewrite_log(const StateDirectory& index, std::string_view id,
                                    const OutputSource& later) {
  const std::string bytes =
      encode_outputs([&](const OutputVisitor& visit) { visit_with_checkpoint_log(index, id, later, visit); });
  return index.write(checkpoint_log_name(id), bytes) ? std::optional(bytes.size()) : std::nullopt;
}

}  // namespace

std::string checkpoint_log_name(std::string_view id) { return std::string(id) + ".outputs.gz"; }

void append_to_checkpoint_log(const StateDirectory& index, std::string_view id, const OutputSource& outputs,
                              uint64_t& compacted_size) {
  bool has_moves = false;
  outputs([&](const Output& output) { has_moves = has_moves || is_followed_move(output); });
  if (const std::optional<uint64_t> size = has_moves ? rewrite_log(index, id, outputs) : std::nullopt) {
    compacted_size = *size;
    return;
  }
  const OutputSource removals_first = [&](const OutputVisitor& visit) {
    for (const bool wants_removals : {true, false}) {
      outputs([&](const Output& output) {
        if ((output.kind == OutputKind::removed) == wants_removals) visit(output);
      });
    }
  };
  const uint64_t size = index.append(checkpoint_log_name(id), encode_outputs(removals_first));
  if (size >= std::max(min_size_to_compact, 2 * compacted_size))
    compacted_size = rewrite_log(index, id, {}).value_or(size);
}

void visit_with_checkpoint_log(const StateDirectory& index, std::string_view id, const OutputSource& later,
                               const OutputVisitor& visit) {
  Outputs outputs;
  const auto add = [&](const Output& output) { add_later_change(outputs, output); };
  visit_encoded_outputs(index.open(checkpoint_log_name(id)), add);
  if (later) add_commit(outputs, later);
  for (auto& [path, output] : outputs) {
    output.path = path;
    visit(output);
  }
}

}  // namespace canny
