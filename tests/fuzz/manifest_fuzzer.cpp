// A libFuzzer target for the manifest reader. tests/fuzz/run builds and runs it.
#include <string>

#include "txn/format/frame.hpp"
#include "txn/format/records.hpp"

namespace {

using namespace canny;

void read(const std::string& bytes) {
  try {
    const ManifestContents contents = decode_manifest(bytes, WithOutputs::yes);
    if (contents.length > bytes.size()) __builtin_trap();
    for (const std::optional<Plan>* plan : {&contents.changes, &contents.plan}) {
      if (!*plan) continue;
      for (EntryIndex index = 0; index < (*plan)->entries.size(); ++index)
        static_cast<void>((*plan)->path_of(index));
      static_cast<void>((*plan)->depths(&PlanEntry::initial_location, [](const PlanEntry&) { return true; }));
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_data) __builtin_trap();
  }
}

// Random bytes never pass a checksum, so they are also read as records that have a right one: a type, a
// length and a payload, again and again.
std::string framed(std::string_view input) {
  std::string bytes = manifest_signature();
  encode(ManifestHeader{.id = "abcdef012345"}, bytes);
  while (input.size() >= 2) {
    const std::string_view payload = input.substr(2, static_cast<unsigned char>(input[1]));
    const size_t start = bytes.size();
    finish_frame(bytes.append(frame_header_size, '\0').append(payload), start,
                 static_cast<uint8_t>(input[0]));
    input.remove_prefix(2 + payload.size());
  }
  return bytes;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  read({data, size});
  read(framed({data, size}));
  return 0;
}
