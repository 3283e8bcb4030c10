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

}  // namespace

std::string checkpoint_log_name(std::string_view id) { return std::string(id) + ".outputs.gz"; }

void append_to_checkpoint_log(const StateDirectory& index, std::string_view id, const OutputSource& outputs,
                              uint64_t& compacted_size) {
  const uint64_t size = index.append(checkpoint_log_name(id), encode_outputs(outputs));
  if (size < std::max(min_size_to_compact, 2 * compacted_size)) return;
  const std::string compacted =
      encode_outputs([&](const OutputVisitor& visit) { visit_with_checkpoint_log(index, id, {}, visit); });
  compacted_size = index.write(checkpoint_log_name(id), compacted) ? compacted.size() : size;
}

void visit_with_checkpoint_log(const StateDirectory& index, std::string_view id, const OutputSource& later,
                               const OutputVisitor& visit) {
  Outputs outputs;
  const auto add = [&](const Output& output) { add_later_change(outputs, output); };
  visit_encoded_outputs(index.open(checkpoint_log_name(id)), add);
  if (later) later(add);
  for (auto& [path, output] : outputs) {
    output.path = path;
    visit(output);
  }
}

}  // namespace canny
