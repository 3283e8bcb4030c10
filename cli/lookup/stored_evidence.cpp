#include "cli/lookup/stored_evidence.hpp"

#include <map>
#include <memory>

#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"
#include "txn/export/preview.hpp"

namespace canny {
namespace {

// A stored output can be read only from its start, so canny reads at most this much of a job's files.
constexpr uint64_t max_bytes_to_read = 128 * mib;

// The size in the manifest may lag behind that of the staged file.
std::string read_end(const Preview& preview, const PreviewChange& change, uint64_t count,
                     uint64_t& bytes_left) {
  if (change.size > bytes_left) return "";
  const std::optional<ExportItem> item = preview.find(change.path).item;
  if (!item || !item->attributes.is_file() || item->attributes.size > bytes_left) return "";
  std::string end;
  read_with_holes(*item, [&](std::string_view bytes) {
    bytes_left -= std::min<uint64_t>(bytes_left, bytes.size());
    if (end.empty() && bytes.find('\0') != std::string_view::npos)
      throw Error(ErrorKind::bad_data, "a file is not text");
    end += bytes;
    if (end.size() > count) end.erase(0, end.size() - count);
  });
  return end;
}

Evidence collect(const FoundTransaction& found, const Path& first_target,
                 const std::optional<Path>& saved_in) {
  const auto output = found.kept_without_manifest
                          ? std::make_unique<TransactionOutput>(saved_branches_of(found), found.id)
                          : std::make_unique<TransactionOutput>(found.target, found.id, saved_in);
  const Preview preview(*output);
  std::map<std::string, Duration> shipped_at;
  for (const Output& logged : outputs_of(found)) shipped_at[logged.path] = logged.shipped_at;

  uint64_t bytes_left = max_bytes_to_read;
  EvidenceCollector collector;
  const WrittenVisitor visitor = collector.visitor();
  for (const PreviewChange& change : preview.changes()) {
    const std::string path =
        (is_within(change.path, first_target) ? change.path.lexically_relative(first_target) : change.path)
            .native();
    visitor.output({path, change.kind, change.type, change.size, change.is_complete});
    if (!change.has_data || change.type != S_IFREG) continue;
    // Only the order matters, and what has not shipped was written last.
    const auto shipped = shipped_at.find(path);
    const Timestamp order{shipped != shipped_at.end() ? shipped->second.count() : INT64_MAX};
    visitor.file({path, change.size, order,
                  [&, change](uint64_t count) { return read_end(preview, change, count, bytes_left); }});
  }
  return collector.finish();
}

}  // namespace

Evidence collect_stored_evidence(const FoundTransaction& found, Takeover takeover,
                                 const std::optional<Path>& saved_in) {
  const Receipt receipt = found.as_receipt();
  const Liveness liveness = found.stored && found.stored->owner ? found.stored->liveness : Liveness::dead;
  const bool will_be_refused =
      liveness == Liveness::alive || (liveness == Liveness::unknown && takeover != Takeover::forced);
  if (receipt.job.kind != "run" || receipt.evidence || will_be_refused) return {};
  try {
    return collect(found, receipt.other_targets.empty() ? found.target.path : receipt.target, saved_in);
  } catch (const Cancelled&) {
    throw;
  } catch (const std::exception& error) {
    log::debug("cannot keep evidence: {}", error.what());
    return {};
  }
}

}  // namespace canny
