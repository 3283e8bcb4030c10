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

std::optional<ManifestState> state_in(const std::string& name) {
  return parse_state(name.substr(0, name.find('@')));
}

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
  probe_conditions();
}

bool StateObject::change(const std::string& old_name, const std::string& name) {
  if (!is_ours() && contents_.name != old_name) return false;
  // A try also fails if an earlier change by this process has taken effect without its knowing.
  for (int round = 0; round < 3; ++round) {
    const std::string expected = etag_;
    if (put({name, contents_.generation + (is_ours() ? 0 : 1), writer_}, matching(expected))) return true;
    if (etag_ == expected) {
      omits_quotes_ = !omits_quotes_;
    } else if (!is_ours()) {
      break;
    }
  }
  return false;
}

Condition StateObject::matching(std::string etag) const {
  if (omits_quotes_) std::erase(etag, '"');
  return {.etag = std::move(etag)};
}

// The contents stay the same, so a server that ignores a condition does no harm here.
void StateObject::probe_conditions() {
  const auto is_accepted = [&](const Condition& condition) {
    const std::optional<std::string> etag = bucket_.put(key_, contents_.text(), {}, condition);
    if (etag) etag_ = *etag;
    return etag.has_value();
  };
  // With encryption, a write whose reply was lost may have changed the ETag.
  bool accepts_true_etag = is_accepted(matching(etag_));
  for (int round = 0; round < 2 && !accepts_true_etag; ++round) {
    refresh();
    omits_quotes_ = !omits_quotes_;
    accepts_true_etag = is_accepted(matching(etag_));
  }
  const char* fault = nullptr;
  if (!accepts_true_etag) {
    fault = "refuses the condition If-Match of a write even if it holds";
  } else if (is_accepted({.must_be_new = true})) {
    fault = "ignores the condition If-None-Match of a write";
  } else if (is_accepted(matching('"' + std::string(32, '0') + '"'))) {
    fault = "ignores the condition If-Match of a write";
  } else {
    return;
  }
  remove();
  throw Error(ErrorKind::io, fmt::format("the S3 server {}", fault),
              "without conditional writes, canny could overwrite other people's objects; use a server or a "
              "release that has them");
}

void StateObject::remove() {
  bucket_.remove(std::array{key_});
  contents_ = {};
  etag_.clear();
}

}  // namespace canny::s3
