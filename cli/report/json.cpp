#include "cli/report/json.hpp"

#include <nlohmann/json.hpp>

namespace canny {
namespace {

using Value = nlohmann::ordered_json;

// Adding a member does not change the version.
constexpr int output_version = 1;

}  // namespace

Json::Json() : value_(std::make_shared<Value>()) {}
Json::Json(const std::string& text) : value_(std::make_shared<Value>(text)) {}
Json::Json(const char* text) : value_(std::make_shared<Value>(text)) {}
Json::Json(bool value) : value_(std::make_shared<Value>(value)) {}
Json::Json(double value) : value_(std::make_shared<Value>(value)) {}
Json::Json(int64_t value) : value_(std::make_shared<Value>(value)) {}
Json::Json(uint64_t value) : value_(std::make_shared<Value>(value)) {}

Json Json::holding(Value value) {
  Json json;
  *json.value_ = std::move(value);
  return json;
}

Json Json::object(Members members) {
  Json json = holding(Value::object());
  for (const auto& [key, value] : members) json.set(key, value);
  return json;
}

Json Json::array() { return holding(Value::array()); }

Json Json::document(Members members) {
  Json json = object({{"version", output_version}});
  for (const auto& [key, value] : members) json.set(key, value);
  return json;
}

Json Json::parse(std::string_view text) {
  Value value = Value::parse(text, nullptr, /*allow_exceptions=*/false);
  return value.is_discarded() ? Json() : holding(std::move(value));
}

Json& Json::set(std::string_view key, const Json& value) {
  (*value_)[std::string(key)] = *value.value_;
  return *this;
}

Json& Json::push(const Json& value) {
  value_->push_back(*value.value_);
  return *this;
}

std::string Json::dump() const { return value_->dump(-1, ' ', false, Value::error_handler_t::replace); }

std::string Json::dump_up_to(std::string_view last_key) const {
  std::string text = dump();
  text.back() = ',';
  return text + Json(std::string(last_key)).dump() + ':';
}

Json Json::operator[](std::string_view key) const {
  const auto found = value_->find(std::string(key));
  return found == value_->end() ? Json() : holding(*found);
}

bool Json::is_true() const { return value_->is_boolean() && value_->get<bool>(); }

bool Json::is_null() const { return value_->is_null(); }

std::string Json::text() const { return value_->is_string() ? value_->get<std::string>() : std::string(); }

double Json::number() const { return value_->is_number() ? value_->get<double>() : 0; }

uint64_t Json::count() const { return value_->is_number_integer() ? value_->get<uint64_t>() : 0; }

std::vector<Json> Json::items() const {
  std::vector<Json> result;
  if (!value_->is_array()) return result;
  for (const Value& item : *value_) result.push_back(holding(item));
  return result;
}

std::vector<std::string> Json::keys() const {
  std::vector<std::string> result;
  if (!value_->is_object()) return result;
  for (const auto& member : value_->items()) result.push_back(member.key());
  return result;
}

}  // namespace canny
