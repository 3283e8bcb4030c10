#include "cli/lookup/stored_evidence.hpp"

#include <map>
#include <memory>

#include "cli/receipts/evidence.hpp"
#include "cli/receipts/receipt_store.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"
#include "txn/export/preview.hpp"

namespace canny {
namespace {

// A stored output can be read only from its start.
constexpr uint64_t max_bytes_to_read = 64 * mib;

std::string read_from(const Preview& preview, const Path& path, uint64_t offset) {
  const std::optional<ExportItem> item = preview.find(path).item;
  if (!item || !item->attributes.is_file() || item->attributes.size > max_bytes_to_read) return "";
  std::string rest;
  uint64_t at = 0;
  read_with_holes(*item, [&](std::string_view bytes) {
    if (at == 0 && bytes.find('\0') != std::string_view::npos)
      throw Error(ErrorKind::bad_data, "a file is not text");
    if (at + bytes.size() > offset) rest += bytes.substr(offset - std::min(offset, at));
    at += bytes.size();
  });
  return rest;
}

Evidence collect(const FoundTransaction& found, const Path& first_target,
                 const std::optional<Path>& saved_in) {
  const auto output = found.kept_without_manifest
                          ? std::make_unique<TransactionOutput>(saved_branches_of(found), found.id)
                          : std::make_unique<TransactionOutput>(found.target, found.id, saved_in);
  const Preview preview(*output);
  std::map<std::string, Duration> shipped_at;
  for (const Output& logged : outputs_of(found)) shipped_at[logged.path] = logged.shipped_at;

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
    visitor.file({path, change.size, order, [&preview, file = change.path](uint64_t offset) {
                    return read_from(preview, file, offset);
                  }});
  }
  return collector.finish();
}

}  // namespace

Receipt with_evidence_kept(const FoundTransaction& found, std::chrono::seconds lifetime,
                           const std::optional<Path>& saved_in) {
  Receipt receipt = found.as_receipt();
  const bool is_running = found.stored && found.stored->owner && found.stored->liveness == Liveness::alive;
  if (lifetime.count() == 0 || receipt.job.kind != "run" || receipt.evidence || is_running) return receipt;
  try {
    const Path first_target = receipt.other_targets.empty() ? found.target.path : receipt.target;
    ReceiptStore(ReceiptStore::Mode::write)
        .save_evidence(receipt, collect(found, first_target, saved_in), lifetime);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    log::debug("cannot keep evidence: {}", error.what());
  }
  return receipt;
}

}  // namespace canny
