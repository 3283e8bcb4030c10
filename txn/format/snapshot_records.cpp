#include "txn/format/snapshot_records.hpp"

namespace canny::snapshot {

std::string decode_abandoned_by(std::string_view bytes) {
  const std::string signature = signature_of(file_kind);
  const auto frame = bytes.starts_with(signature) ? read_frame(bytes.substr(signature.size())) : std::nullopt;
  return frame ? Decoder(frame->payload, format_version).take<StartRecord>().abandoned_by : "";
}

}  // namespace canny::snapshot
