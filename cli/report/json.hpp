// A JSON value. nlohmann-json does the work, behind a header that is cheap to include.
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

// Copies share their value. Names go through escape() before they come here.
class Json {
 public:
  using Members = std::initializer_list<std::pair<std::string_view, Json>>;

  // NOLINTBEGIN(google-explicit-constructor): so that members can be written as literals
  Json();  // null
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
  // An object that begins with the version of canny's output, as all that --json prints does.
  static Json document(Members members = {});
  // Null if the text is not JSON.
  static Json parse(std::string_view text);

  Json& set(std::string_view key, const Json& value);
  Json& push(const Json& value);

  // On one line.
  [[nodiscard]] std::string dump() const;

  // What is missing or of another type reads as null, empty or zero.
  [[nodiscard]] Json operator[](std::string_view key) const;
  [[nodiscard]] bool is_null() const;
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
