#include "txn/s3/client/settings.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>

#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/s3/client/credential_process.hpp"
#include "txn/s3/client/text.hpp"

namespace canny::s3 {
namespace {

constexpr std::string_view default_source = "the default";

// No message quotes a value, because a secret may have been pasted into the wrong place.
Setting find_region(const Configuration& configuration) {
  Setting region = configuration.find({"AWS_REGION", "AWS_DEFAULT_REGION"}, "region")
                       .value_or(Setting{"us-east-1", std::string(default_source)});
  if (percent_encode(region.value, Slashes::encode) != region.value)
    throw Error(ErrorKind::usage, fmt::format("the region in {} is invalid", region.source),
                "a region looks like eu-west-1, without quotes");
  return region;
}

std::optional<Setting> find_endpoint(const Configuration& configuration) {
  const auto ignore =
      configuration.find({"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"}, "ignore_configured_endpoint_urls");
  if (ignore && lower_case(ignore->value) == "true") return std::nullopt;
  if (auto url = configuration.find({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"})) return url;
  if (auto url = configuration.in_services("s3.endpoint_url")) return url;
  if (auto url = configuration.find({}, "endpoint_url")) return url;
  // This form comes from a plugin for the old AWS CLI, and many sites still teach it. Ignoring it, as the AWS
  // CLI does, would send the requests to AWS.
  return configuration.find({}, "s3.endpoint_url");
}

AddressingStyle find_addressing_style(const Configuration& configuration, AddressingStyle automatic) {
  const std::optional<Setting> style = configuration.find({}, "s3.addressing_style");
  if (!style || style->value == "auto") return automatic;
  if (style->value == "path") return AddressingStyle::path;
  if (style->value == "virtual") return AddressingStyle::virtual_host;
  throw Error(ErrorKind::usage,
              fmt::format("addressing_style of {} must be path, virtual or auto", style->source));
}

std::string find_ca_bundle(const Configuration& configuration) {
  if (const std::optional<Setting> bundle = configuration.find({"AWS_CA_BUNDLE"}, "ca_bundle")) {
    std::string path = configuration.expand_home(bundle->value);
    if (::access(path.c_str(), R_OK) == 0) return path;
    const std::string reason = describe_errno(errno);
    throw Error(ErrorKind::usage, fmt::format("cannot read the certificates in {}, which {} names: {}",
                                              escape(path), bundle->source, reason));
  }
  // The libcurl of the relocatable archive does not know where this system has its certificates. These are
  // the places of Debian, Red Hat, SUSE and Alpine.
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (::access(path, R_OK) == 0) return path;
  }
  return {};
}

// Returns nothing if neither key is set.
std::optional<Credentials> combine_keys(const std::optional<Setting>& key_id,
                                        const std::optional<Setting>& secret,
                                        const std::optional<Setting>& token) {
  if (key_id && secret) {
    return Credentials{.key_id = key_id->value,
                       .secret = secret->value,
                       .session_token = token ? token->value : "",
                       .source = key_id->source};
  }
  if (key_id)
    throw Error(ErrorKind::usage,
                fmt::format("the access key id from {} lacks its secret access key", key_id->source));
  if (secret)
    throw Error(ErrorKind::usage,
                fmt::format("the secret access key from {} lacks its access key id", secret->source));
  return std::nullopt;
}

std::optional<Credentials> keys_in_file(const Configuration& configuration,
                                        decltype(&Configuration::in_config_file) in_file) {
  const auto find = [&](std::string_view name) { return (configuration.*in_file)(name); };
  return combine_keys(find("aws_access_key_id"), find("aws_secret_access_key"), find("aws_session_token"));
}

// The AWS tools prefer these to a profile's keys. Using the keys instead would act as somebody else.
void refuse_roles(const Configuration& configuration) {
  for (const auto& [method, setting] :
       {std::pair{"a web identity",
                  configuration.find({"AWS_WEB_IDENTITY_TOKEN_FILE"}, "web_identity_token_file")},
        std::pair{"role_arn", configuration.find({}, "role_arn")},
        std::pair{"single sign-on", configuration.find({}, "sso_role_name")}}) {
    if (!setting) continue;
    throw Error(ErrorKind::usage,
                fmt::format("canny cannot get credentials by {}, as {} asks", method, setting->source),
                "select another profile that has `credential_process = aws configure export-credentials "
                "--profile NAME`");
  }
}

Credentials find_credentials(const Configuration& configuration) {
  if (const auto key_id = configuration.find({"AWS_ACCESS_KEY_ID"})) {
    if (auto keys = combine_keys(key_id, configuration.find({"AWS_SECRET_ACCESS_KEY"}),
                                 configuration.find({"AWS_SESSION_TOKEN"})))
      return *keys;
  }
  refuse_roles(configuration);
  if (auto keys = keys_in_file(configuration, &Configuration::in_credentials_file)) return *keys;
  if (const auto command = configuration.find({}, "credential_process"))
    return run_credential_process(*command, tuning::s3_credential_process_timeout);
  if (auto keys = keys_in_file(configuration, &Configuration::in_config_file)) return *keys;
  throw Error(ErrorKind::usage,
              fmt::format("found no credentials for S3 in the environment, or in {}",
                          configuration.describe_profile()),
              "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or a credential_process; "
              "canny asks no metadata service");
}

}  // namespace

Settings read_settings(const Variables& variables) {
  const Configuration configuration(variables);
  const Setting region = find_region(configuration);
  const std::optional<Setting> url = find_endpoint(configuration);
  return {.endpoint = url ? Endpoint::parse(url->value, url->source) : Endpoint::of_aws(region.value),
          .endpoint_source = url ? url->source : std::string(default_source),
          .addressing_style = find_addressing_style(
              configuration, url ? AddressingStyle::path : AddressingStyle::virtual_host),
          .region = region.value,
          .region_source = region.source,
          .ca_bundle = find_ca_bundle(configuration)};
}

Credentials read_credentials(const Variables& variables) {
  Credentials credentials = find_credentials(Configuration(variables));
  // The key id and the token become headers.
  if (has_control_character(credentials.key_id + credentials.session_token) ||
      credentials.key_id.find_first_of("\"' ") != std::string::npos) {
    throw Error(ErrorKind::usage,
                fmt::format("the credentials from {} contain quotes, spaces or control characters",
                            credentials.source));
  }
  return credentials;
}

}  // namespace canny::s3
