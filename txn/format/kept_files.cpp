#include "txn/format/kept_files.hpp"

#include <xxhash.h>

#include <tuple>

#include "txn/base/hidden_names.hpp"
#include "txn/format/codec.hpp"
#include "txn/format/frame.hpp"

namespace canny {

auto stored_fields(MaybeConst<PublishedEntry> auto& v) {
  return std::tie(v.parent, v.name, v.attributes, v.is_doubtful);
}
auto stored_fields(MaybeConst<Published> auto& v) { return std::tie(v.entries, v.names_in_target); }

namespace {

constexpr std::string_view kept_file_kind = "kept";

template <class T>
std::string encode_file(uint8_t type, const T& value) {
  std::string bytes = signature_of(kept_file_kind);
  append_frame(bytes, type, value);
  return bytes;
}

template <class T>
T decode_file(uint8_t type, std::string_view bytes) {
  const unsigned version = version_of(kept_file_kind, bytes);
  Decoder::require(version != 0);
  const std::optional<Frame> frame = read_frame(bytes.substr(signature_of(kept_file_kind, version).size()));
  Decoder::require(frame && frame->type == type);
  return Decoder(frame->payload, version).take<T>();
}

}  // namespace

std::string old_version_name(EntryIndex index) { return "old-" + std::to_string(index); }

std::string undo_data_name(EntryIndex index) { return "undo-" + std::to_string(index); }

// A sum does not depend on the order of the listing.
uint64_t hash_of_visible_names(const std::vector<DirectoryItem>& items) {
  uint64_t sum = 0;
  for (const DirectoryItem& item : items) {
    if (!is_hidden_name(item.name)) sum += XXH64(item.name.data(), item.name.size(), 0);
  }
  return sum;
}

std::string encode_published(const Published& published) { return encode_file('A', published); }

Published decode_published(std::string_view bytes) {
  auto published = decode_file<Published>('A', bytes);
  Decoder::require(!published.entries.empty());
  return published;
}

std::string encode_paths(const std::vector<std::string>& paths) { return encode_file('I', paths); }

std::vector<std::string> decode_paths(std::string_view bytes) {
  return decode_file<std::vector<std::string>>('I', bytes);
}

}  // namespace canny
