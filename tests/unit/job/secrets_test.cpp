// Tests which parts of a command or a script count as secrets.
#include "job/policy/secrets.hpp"

#include "tests/unit/catch.hpp"

namespace canny {
namespace {

TEST_CASE("the value of an assignment to a secret variable is masked") {
  const auto [word, masked] = GENERATE(table<std::string, std::string>(
      {{"AWS_SECRET_ACCESS_KEY=a;b'c", "AWS_SECRET_ACCESS_KEY=***"},
       {"AWS_SESSION_TOKEN=a/b+c= run", "AWS_SESSION_TOKEN=*** run"},
       {"export AWS_SESSION_TOKEN='a \\'b;run", "export AWS_SESSION_TOKEN=***;run"},
       {R"(AWS_SESSION_TOKEN="a\" 'b" AWS_SESSION_TOKEN=c\ d run)",
        "AWS_SESSION_TOKEN=*** AWS_SESSION_TOKEN=*** run"},
       {"(AWS_SESSION_TOKEN=$(echo \"a b\")); run", "(AWS_SESSION_TOKEN=***); run"},
       {"--env=AWS_SESSION_TOKEN='a b", "--env=AWS_SESSION_TOKEN=***"},
       {"AWS_SESSION_TOKEN= run $AWS_SESSION_TOKEN", "AWS_SESSION_TOKEN= run $AWS_SESSION_TOKEN"}}));
  CHECK(without_secrets({word}).at(0) == masked);
}

TEST_CASE("a script contains a secret only if it assigns a literal one") {
  const auto has_secret = [](const std::string& value) {
    return contains_secret("AWS_SESSION_TOKEN=$old\nexport AWS_SESSION_TOKEN=" + value + "\nrun\n");
  };
  for (const char* value : {"a", "\"a\"", "'$a'", "$'a'"}) CHECK(has_secret(value));
  for (const char* value : {"", "''", "\"\"", "$a", "\"${a}\"", "\"$(cat key)\"", "`cat key`"})
    CHECK_FALSE(has_secret(value));
}

}  // namespace
}  // namespace canny
