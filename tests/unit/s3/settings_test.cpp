// Tests where the S3 client finds its settings and its credentials. No test here sends a request.
#include "txn/s3/client/settings.hpp"

#include <fmt/core.h>

#include "tests/unit/catch.hpp"
#include "tests/unit/txn/test_environment.hpp"
#include "txn/base/error.hpp"
#include "txn/s3/client/credential_process.hpp"
#include "txn/s3/client/text.hpp"

namespace canny::s3 {
namespace {

using Catch::Matchers::ContainsSubstring;

class AwsHome {
 public:
  explicit AwsHome(const std::string& config, const std::string& credentials = {}) {
    directories_.put(".aws/config", config);
    directories_.put(".aws/credentials", credentials);
  }

  [[nodiscard]] Settings settings(Variables variables = {}) const {
    return read_settings(with_home(std::move(variables)));
  }
  [[nodiscard]] Credentials credentials(Variables variables = {}) const {
    return read_credentials(with_home(std::move(variables)));
  }
  [[nodiscard]] std::string url_of(std::string_view bucket, Variables variables = {}) const {
    const Settings found = settings(std::move(variables));
    return found.endpoint.of_bucket(bucket, found.addressing_style).text();
  }

 private:
  [[nodiscard]] Variables with_home(Variables variables) const {
    variables["HOME"] = directories_.target.string();
    return variables;
  }

  test::TestEnvironment directories_;
};

// Returns the message and the hint of the usage Error that the action must throw.
std::string usage_error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    CHECK(error.kind() == ErrorKind::usage);
    return fmt::format("{}; {}", error.what(), error.hint());
  }
  FAIL("there was no error");
  return {};
}

TEST_CASE("without an endpoint, a bucket has its address at AWS") {
  const AwsHome home("");
  CHECK(home.url_of("data") == "https://data.s3.us-east-1.amazonaws.com");
  CHECK(home.url_of("a.b", {{"AWS_REGION", "eu-west-1"}}) == "https://s3.eu-west-1.amazonaws.com/a.b");
  CHECK(home.url_of("data", {{"AWS_DEFAULT_REGION", "cn-north-1"}}) ==
        "https://data.s3.cn-north-1.amazonaws.com.cn");
}

TEST_CASE("the endpoint and the region are found in the order of the AWS tools") {
  const AwsHome home(
      "[default]\nendpoint_url = http://profile\nregion = r1\n"
      "[profile p]\nendpoint_url = http://profile\nservices = site\ns3 =\n  addressing_style = "
      "virtual\nregion = r2\n"
      "[profile old]\ns3 =\n  endpoint_url = http://plugin\n"
      "[services site]\nsts =\n  endpoint_url = http://sts\ns3 =\n  endpoint_url = http://service\n");
  CHECK(home.url_of("b") == "http://profile/b");
  CHECK(home.url_of("b", {{"AWS_DEFAULT_PROFILE", "old"}}) == "http://plugin/b");
  Variables variables{{"AWS_PROFILE", "p"}, {"AWS_DEFAULT_PROFILE", "old"}, {"AWS_ENDPOINT_URL", ""}};
  CHECK(home.url_of("b", variables) == "http://b.service");
  CHECK(home.settings(variables).region == "r2");
  variables["AWS_ENDPOINT_URL"] = "http://10.0.0.1:9000";
  variables["AWS_DEFAULT_REGION"] = "r3";
  CHECK(home.url_of("b", variables) == "http://10.0.0.1:9000/b");
  CHECK(home.settings(variables).region == "r3");
  variables["AWS_ENDPOINT_URL_S3"] = "http://s3";
  variables["AWS_REGION"] = "r4";
  CHECK(home.url_of("b", variables) == "http://b.s3");
  variables["AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"] = "True";
  CHECK(home.url_of("b", variables) == "https://b.s3.r4.amazonaws.com");
}

TEST_CASE("an endpoint is normalised, or refused without being quoted") {
  CHECK(Endpoint::parse("HTTPS://S3.Example.org:443//", "").text() == "https://s3.example.org");
  CHECK(Endpoint::parse("http://[::1]:9000/s3/", "").text() == "http://[::1]:9000/s3");
  const char* const url =
      GENERATE("hush:9000", "ftp://hush", "https://me:hush@host", "https://me:hush/x@host",
               "http://host:hush", "http://", "http://host/?key=hush", "\"http://hush\"", "http://hush host");
  const std::string message = usage_error_of([&] { Endpoint::parse(url, "HERE"); });
  CHECK_THAT(message, ContainsSubstring("the endpoint in HERE") && !ContainsSubstring("hush"));
}

TEST_CASE("credentials are found in the order of the AWS tools") {
  const std::string process =
      R"(credential_process = echo '{"Version": 1, "AccessKeyId": "process", "SecretAccessKey": "s"}')";
  const std::string keys = "\naws_access_key_id = config\naws_secret_access_key = s\naws_session_token = t\n";
  const AwsHome home(
      "[default]\n" + process + keys + "[profile 'a b']\n" + process + keys + "[profile  c]" + keys,
      "[default]\naws_access_key_id = file\naws_secret_access_key = s\n");
  CHECK(home.credentials({{"AWS_ACCESS_KEY_ID", "env"}, {"AWS_SECRET_ACCESS_KEY", "s"}, {"AWS_PROFILE", "c"}})
            .key_id == "env");
  CHECK(home.credentials().key_id == "file");
  CHECK(home.credentials().session_token.empty());
  CHECK(home.credentials({{"AWS_SHARED_CREDENTIALS_FILE", "~/missing"}}).key_id == "process");
  CHECK(home.credentials({{"AWS_PROFILE", "a b"}}).key_id == "process");
  CHECK(home.credentials({{"AWS_PROFILE", "c"}}).session_token == "t");
}

TEST_CASE("files are read as editors save them") {
  const std::string text =
      GENERATE("\uFEFF[default]\r\naws_access_key_id=id\r\n\r\naws_secret_access_key=a#b;c=\r\n",
               "# mine\n[ default ] ; old\n\tAWS_ACCESS_KEY_ID : id  # new\n  ; "
               "note\n\taws_secret_access_key = a#b;c= \t",
               "[default]\raws_access_key_id = old\raws_secret_access_key = "
               "a#b;c=\r[default]\raws_access_key_id = id");
  const Credentials credentials = AwsHome("", text).credentials();
  CHECK(credentials.key_id == "id");
  CHECK(credentials.secret == "a#b;c=");
}

TEST_CASE("a mistake in the settings is named, and no value is quoted") {
  const auto [config, expected] = GENERATE(table<std::string, std::string>(
      {{"[default]\r\n\r\nhush\r\n", "cannot understand line 3 of"},
       {"aws_secret_access_key = hush\n", "cannot understand line 1 of"},
       {std::string("\xff\xfe[\0", 4), "is not UTF-8"},
       {"[default]\naws_access_key_id = id\n aws_secret_access_key = hush\n", "is indented"},
       {"[default]\naws_access_key_id = \"id\"\naws_secret_access_key = \"hush\"\n", "contain quotes"},
       {"[default]\naws_access_key_id = hush\n", "lacks its secret access key"},
       {"[default]\nregion = hush/\n", "the region in [default]"},
       {"[default]\nservices = none\n", "[services none], which does not exist"},
       {"[default]\nca_bundle = /missing.pem\n", "cannot read the certificates in /missing.pem"},
       {"[default]\ns3 =\n addressing_style = hush\n", "path, virtual or auto"},
       {"[default]\nrole_arn = r\naws_access_key_id = id\naws_secret_access_key = hush\n",
        "export-credentials"},
       {"[default]\nsso_session = s\nsso_role_name = r\n", "export-credentials"},
       {"[default]\nweb_identity_token_file = /t\n", "export-credentials"},
       {"", "found no credentials"}}));
  const AwsHome home(config);
  const std::string message = usage_error_of([&] {
    static_cast<void>(home.settings());
    static_cast<void>(home.credentials());
  });
  CHECK_THAT(message, ContainsSubstring(expected) && !ContainsSubstring("hush"));
}

TEST_CASE("a profile that does not exist is an error, and not the default endpoint") {
  const AwsHome home("[site]\nendpoint_url = http://site\n");
  CHECK_THAT(usage_error_of([&] {
               static_cast<void>(home.settings({{"AWS_PROFILE", "site"}}));
             }),
             ContainsSubstring("[profile site]"));
}

TEST_CASE("a command is split like a shell's, but nothing is expanded") {
  CHECK(split_words(R"( a\ b "c \"\d"'e\' '' $F;*)") ==
        std::vector<std::string>{"a b", R"(c "\de\)", "", "$F;*"});
  CHECK_FALSE(split_words("a 'b"));
}

TEST_CASE("the expiration of a credential_process may be in any zone") {
  const char* const time =
      GENERATE("2013-05-24T00:00:00Z", "2013-05-24T01:30:00.123+01:30", "2013-05-23T19:00:00-0500");
  const std::string command = fmt::format(
      R"(echo '{{"Version": 1, "AccessKeyId": "i", "SecretAccessKey": "s", "SessionToken": null, "Expiration": "{}"}}')",
      time);
  CHECK(run_credential_process({command}, std::chrono::minutes(5)).expiration == 1'369'353'600);
}

TEST_CASE("a credential_process that fails is named, and none of its text is quoted") {
  const auto [command, expected] = GENERATE(table<std::string, std::string>(
      {{"TOKEN=hush program", "was not found"},
       {"echo 'hush", "quote that is not closed"},
       {"sh -c 'echo hush; echo hush >&2; exit 3'", "failed with status 3"},
       {"yes hush", "printed more than 256 KiB"},
       {R"(echo '{"SecretAccessKey": "hush')", "did not print a JSON object"},
       {R"(echo '{"Version": "hush"}')", "\"Version\": 1"},
       {R"(echo '{"Version": 1, "SecretAccessKey": "hush"}')", "did not print AccessKeyId"}}));
  const Setting setting{command, "[p]"};
  CHECK_THAT(usage_error_of([&] { run_credential_process(setting, std::chrono::minutes(5)); }),
             ContainsSubstring(expected) && !ContainsSubstring("hush"));
}

TEST_CASE("a credential_process may reopen its output, fill the pipe, or leave a process that holds it") {
  // The loop ends with SIGPIPE once canny has closed the pipe.
  const char* const script =
      GENERATE("echo $0 >/dev/stdout", "echo $0 | dd of=/dev/stdout", "printf %100000s; echo $0",
               "echo $0; while sleep 0.1; do echo; done &");
  const std::string command =
      fmt::format(R"(sh -c '{}' '{{"Version": 1, "AccessKeyId": "i", "SecretAccessKey": "s"}}')", script);
  CHECK(run_credential_process({command}, std::chrono::minutes(5)).secret == "s");
}

TEST_CASE("a credential_process that hangs is ended") {
  CHECK_THAT(usage_error_of([] { run_credential_process({"sleep 1000"}, std::chrono::milliseconds(10)); }),
             ContainsSubstring("did not end"));
}

}  // namespace
}  // namespace canny::s3
