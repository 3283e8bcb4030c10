// Converts values to bytes and back, in the encoding that doc/manifest.md describes.
//
// To make a struct storable, write an overload of stored_fields() that lists its fields in their stored
// order. A field that version 1 of the formats does not have goes at the end of an overload of
// added_fields(), and its default value must mean "not known".
#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/error.hpp"

namespace canny {

template <class T, class Plain>
concept MaybeConst = std::same_as<std::remove_const_t<T>, Plain>;

auto stored_fields(MaybeConst<Timestamp> auto& v) { return std::tie(v.seconds, v.nanoseconds); }
auto stored_fields(MaybeConst<Attributes> auto& v) {
  return std::tie(v.inode_number, v.size, v.blocks, v.device, v.mode, v.links, v.uid, v.gid, v.accessed,
                  v.modified, v.changed);
}
auto stored_fields(MaybeConst<AttributeChange> auto& v) {
  return std::tie(v.permissions, v.uid, v.gid, v.accessed, v.modified, v.xattrs);
}

// The manifest and the snapshot have the same version, because they share this encoding.
constexpr unsigned format_version = 2;

// An Encoder appends values to a string. It always writes the current version.
class Encoder {
 public:
  explicit Encoder(std::string& bytes) : bytes_(bytes) {}

  template <class T>
  void put(const T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      put_number(static_cast<uint64_t>(value));
    } else {
      const size_t start = bytes_.size();
      put_each(stored_fields(value));
      if constexpr (requires { added_fields(value); }) put_each(added_fields(value));
      std::string length;
      Encoder(length).put(bytes_.size() - start);
      bytes_.insert(start, length);
    }
  }
  void put(Duration duration) { put(duration.count()); }
  void put(const std::string& text) {
    put(text.size());
    bytes_ += text;
  }
  template <class T>
  void put(const std::optional<T>& maybe) {
    put(maybe.has_value());
    if (maybe) put(*maybe);
  }
  template <class T>
  void put(const std::unique_ptr<T>& maybe) {
    put(maybe != nullptr);
    if (maybe) put(*maybe);
  }
  template <class T>
  void put(const std::vector<T>& list) {
    put(list.size());
    for (const T& item : list) put(item);
  }
  template <class T>
  void put(const std::map<std::string, T>& map) {
    put(map.size());
    for (const auto& [key, value] : map) {
      put(key);
      put(value);
    }
  }

 private:
  void put_each(const auto& tuple) {
    std::apply([&](const auto&... field) { (put(field), ...); }, tuple);
  }
  void put_number(uint64_t number) {
    for (; number >= 0x80; number >>= 7U) bytes_ += static_cast<char>(number | 0x80U);
    bytes_ += static_cast<char>(number);
  }

  std::string& bytes_;
};

// A Decoder reads values from bytes that need not be trusted. If the bytes are invalid, it throws an Error
// with ErrorKind::bad_data. Its memory use grows only with the bytes that it has read, and never with a count
// that the input claims.
class Decoder {
 public:
  Decoder(std::string_view bytes, unsigned version) : bytes_(bytes), version_(version) {}

  template <class T>
  T take() {
    T value{};
    get(value);
    return value;
  }

  template <class T>
  void get(T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      const uint64_t number = take_number();
      value = static_cast<T>(number);
      require(static_cast<uint64_t>(value) == number);
    } else if (version_ == 1) {
      std::apply([&](auto&... field) { (get(field), ...); }, stored_fields(value));
    } else {
      // A later release may have written more fields than this release knows, and an earlier release fewer.
      Decoder fields(take_counted_bytes(), version_);
      std::apply([&](auto&... field) { (fields.get(field), ...); }, stored_fields(value));
      if constexpr (requires { added_fields(value); })
        std::apply([&](auto&... field) { (fields.get_if_present(field), ...); }, added_fields(value));
    }
  }
  void get(Duration& duration) { duration = Duration(take<Duration::rep>()); }
  void get(std::string& text) { text = take_counted_bytes(); }
  template <class T>
  void get(std::optional<T>& maybe) {
    if (take<bool>()) maybe = take<T>();
  }
  template <class T>
  void get(std::unique_ptr<T>& maybe) {
    if (take<bool>()) maybe = std::make_unique<T>(take<T>());
  }
  template <class T>
  void get(std::vector<T>& list) {
    for (uint64_t left = take_number(); left > 0; --left) get(list.emplace_back());
  }
  template <class T>
  void get(std::map<std::string, T>& map) {
    for (uint64_t left = take_number(); left > 0; --left) get(map[take<std::string>()]);
  }

  // Throws the Error for an invalid record if the condition is false.
  static void require(bool condition) {
    if (!condition) throw Error(ErrorKind::bad_data, "a record makes no sense");
  }

 private:
  void get_if_present(auto& value) {
    if (!bytes_.empty()) get(value);
  }
  std::string_view take_counted_bytes() {
    const uint64_t length = take_number();
    require(length <= bytes_.size());
    const std::string_view counted = bytes_.substr(0, length);
    bytes_.remove_prefix(length);
    return counted;
  }
  uint64_t take_number() {
    uint64_t number = 0;
    for (unsigned shift = 0;; shift += 7) {
      require(!bytes_.empty() && shift < 64);
      const auto byte = static_cast<unsigned char>(bytes_.front());
      bytes_.remove_prefix(1);
      number |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return number;
    }
  }

  std::string_view bytes_;
  unsigned version_;
};

}  // namespace canny
