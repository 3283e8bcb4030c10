#include "txn/base/object_url.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/split.hpp>
#include <boost/locale/utf.hpp>
#include <vector>

#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"

namespace canny {
namespace {

// A key has at most 1,024 bytes, and canny's hidden objects need some of them.
constexpr size_t max_prefix_size = 900;

// Ceph and old buckets of AWS allow capitals and underscores.
bool is_bucket_name(std::string_view name) {
  const auto is_alphanumeric = [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '0' && letter <= '9');
  };
  const auto is_allowed = [&](char letter) {
    return is_alphanumeric(letter) || letter == '.' || letter == '-' || letter == '_';
  };
  return !name.empty() && name.size() <= 255 && is_alphanumeric(name.front()) &&
         std::ranges::all_of(name, is_allowed);
}

}  // namespace

size_t valid_utf8_length(std::string_view bytes) {
  namespace utf = boost::locale::utf;
  const char* const end = bytes.data() + bytes.size();
  for (const char* at = bytes.data(); at != end;) {
    const auto length = static_cast<size_t>(at - bytes.data());
    const utf::code_point code = utf::utf_traits<char>::decode(at, end);
    if (code == utf::illegal || code == utf::incomplete) return length;
  }
  return bytes.size();
}

ObjectUrl ObjectUrl::parse(std::string_view text) {
  const auto invalid = [&](std::string_view cause) {
    return Error(ErrorKind::usage, fmt::format("cannot use {}: {}", escape(text), cause),
                 "a target in an object store has the form s3://BUCKET/PREFIX");
  };
  if (!is_object_url(text)) throw invalid("it does not start with s3://");
  std::vector<std::string> names;
  boost::split(names, text.substr(std::string_view("s3://").size()),
               [](char letter) { return letter == '/'; });
  ObjectUrl url{names.front()};
  if (url.bucket.empty()) throw invalid("it names no bucket");
  if (!is_bucket_name(url.bucket))
    throw invalid("a bucket's name has only letters, digits, dots, hyphens and underscores");
  for (size_t i = 1; i < names.size(); ++i) {
    const std::string& name = names[i];
    if (name.empty()) continue;
    if (!is_path_component(name)) throw invalid("`.` and `..` have no meaning in a bucket");
    if (is_hidden_name(name)) throw invalid(fmt::format("canny keeps the name {} for itself", name));
    url.prefix = url.key_of(name);
  }
  if (valid_utf8_length(url.prefix) != url.prefix.size()) throw invalid("the prefix is not UTF-8");
  // SeaweedFS turns a backslash into a slash.
  if (url.prefix.find('\\') != std::string::npos) throw invalid("the prefix has a backslash");
  if (url.prefix.size() > max_prefix_size)
    throw invalid(fmt::format("the prefix is longer than {} bytes", max_prefix_size));
  return url;
}

}  // namespace canny
