// Wraps a JSON value of nlohmann-json. That library's header is slow to compile, so only json.cpp includes
// it.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace canny {

// Copies of a Json share one value. A file name may hold any bytes, so pass it through escape() before you
// put it into a Json.
class Json {
 public:
  using Members = std::initializer_list<std::pair<std::string_view, Json>>;

  // NOLINTBEGIN(google-explicit-constructor): Implicit conversions let members be written as literals.
  Json();  // This makes a null.
  Json(const std::string& text);
  Json(const char* text);
  Json(bool value);
  Json(double value);
  Json(int64_t value);
  Json(uint64_t value);
  Json(int value) : Json(int64_t{value}) {}
  Json(unsigned value) : Json(uint64_t{value}) {}
  // NOLINTEND(google-explicit-constructor)

  static Json object(Members members = {});
  static Json array();
  // Returns an object whose first member is the version of canny's output. All that --json prints is such an
  // object.
  static Json document(Members members = {});
  // Returns null if the text is not valid JSON.
  static Json parse(std::string_view text);

  Json& set(std::string_view key, const Json& value);
  Json& push(const Json& value);

  // Returns the value as one line of text.
  [[nodiscard]] std::string dump() const;
  // Returns the text of an object that has members, up to the colon of one more member. The caller prints
  // that member's value piece by piece, and then the closing brace.
  [[nodiscard]] std::string dump_up_to(std::string_view last_key) const;

  // These accessors never throw. A value that is missing or has another type reads as null, empty or zero.
  [[nodiscard]] Json operator[](std::string_view key) const;
  [[nodiscard]] bool is_null() const;
  [[nodiscard]] bool is_true() const;
  [[nodiscard]] std::string text() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] uint64_t count() const;
  [[nodiscard]] std::vector<Json> items() const;
  [[nodiscard]] std::vector<std::string> keys() const;

 private:
  static Json holding(nlohmann::ordered_json value);

  std::shared_ptr<nlohmann::ordered_json> value_;
};

}  // namespace canny
