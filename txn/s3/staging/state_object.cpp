#include "txn/s3/staging/state_object.hpp"

#include <fmt/core.h>

#include <array>
#include <sstream>

#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/format/frame.hpp"

namespace canny::s3 {
namespace {

constexpr std::string_view state_kind = "state";

}  // namespace

std::string StateObject::Contents::text() const {
  return fmt::format("{}{}\n{}\n{}\n", signature_of(state_kind), name, generation, writer);
}

StateObject::StateObject(Bucket& bucket, const std::string& directory)
    : bucket_(bucket), key_(directory + std::string(object_name)), writer_(new_transaction_id()) {}

bool StateObject::refresh() {
  const std::optional<Object> object = bucket_.get(key_);
  Contents found;
  if (object) {
    const unsigned version = version_of(state_kind, object->bytes);
    std::istringstream lines(object->bytes.substr(object->bytes.find('\n') + 1));
    std::getline(lines, found.name) >> found.generation >> found.writer;
    if (version == 0 || !lines || !is_path_component(found.name))
      throw Error(ErrorKind::bad_data, fmt::format("the object {} is damaged", escape(key_)));
  }
  const bool has_changed = found.text() != contents_.text();
  contents_ = std::move(found);
  etag_ = object ? object->info.etag : "";
  return has_changed;
}

bool StateObject::put(const Contents& contents, const Condition& condition) {
  const std::optional<std::string> etag = bucket_.put(key_, contents.text(), {}, condition);
  if (etag) {
    contents_ = contents;
    etag_ = *etag;
  } else {
    refresh();
  }
  return is_ours() && contents_.name == contents.name;
}

void StateObject::create(const std::string& name) {
  if (!put({name, 1, writer_}, {.must_be_new = true}))
    throw Error(ErrorKind::busy, fmt::format("another process has made the object {}", escape(key_)));

  // Neither condition holds. The contents are the same, so a server that ignores one does no harm here.
  const std::array<std::pair<const char*, Condition>, 2> probes{
      {{"If-None-Match", {.must_be_new = true}}, {"If-Match", {.etag = '"' + std::string(32, '0') + '"'}}}};
  for (const auto& [header, condition] : probes) {
    if (!bucket_.put(key_, contents_.text(), {}, condition)) continue;
    remove();
    throw Error(ErrorKind::io, fmt::format("the S3 server ignores the condition {} of a write", header),
                "without conditional writes, canny could overwrite other people's objects; use a server or a "
                "release that has them");
  }
}

bool StateObject::change(const std::string& old_name, const std::string& name) {
  if (!is_ours() && contents_.name != old_name) return false;
  // The first try also fails if an earlier change by this process has taken effect without its knowing.
  for (int round = 0; round < 2; ++round) {
    if (put({name, contents_.generation + (is_ours() ? 0 : 1), writer_}, {.etag = etag_})) return true;
    if (!is_ours()) break;
  }
  return false;
}

void StateObject::remove() {
  bucket_.remove(std::array{key_});
  contents_ = {};
  etag_.clear();
}

}  // namespace canny::s3
