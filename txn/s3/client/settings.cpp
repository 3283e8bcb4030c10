#include "txn/s3/client/settings.hpp"

#include <unistd.h>

#include "txn/base/error.hpp"
#include "txn/s3/client/text.hpp"

namespace canny::s3 {
namespace {

std::string variable_or(const Variables& variables, std::string_view name, const std::string& otherwise) {
  const auto found = variables.find(name);
  return found == variables.end() ? otherwise : found->second;
}

}  // namespace

Variables aws_variables() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('='));
    if (name == text || (!name.starts_with("AWS_") && name != "HOME")) continue;
    if (const std::string_view value = trimmed(text.substr(name.size() + 1)); !value.empty())
      variables.emplace(name, value);
  }
  return variables;
}

Settings read_settings(const Variables& variables) {
  return {.endpoint = Endpoint::parse(variable_or(variables, "AWS_ENDPOINT_URL", ""), "AWS_ENDPOINT_URL"),
          .endpoint_source = "AWS_ENDPOINT_URL",
          .region =
              variable_or(variables, "AWS_REGION", variable_or(variables, "AWS_DEFAULT_REGION", "us-east-1")),
          .region_source = "the environment",
          .ca_bundle = variable_or(variables, "AWS_CA_BUNDLE", "")};
}

Credentials read_credentials(const Variables& variables) {
  Credentials credentials{.key_id = variable_or(variables, "AWS_ACCESS_KEY_ID", ""),
                          .secret = variable_or(variables, "AWS_SECRET_ACCESS_KEY", ""),
                          .session_token = variable_or(variables, "AWS_SESSION_TOKEN", ""),
                          .source = "AWS_ACCESS_KEY_ID"};
  if (credentials.key_id.empty() || credentials.secret.empty())
    throw Error(ErrorKind::usage, "found no credentials for S3",
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  return credentials;
}

}  // namespace canny::s3
