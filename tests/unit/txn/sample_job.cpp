#include "tests/unit/txn/sample_job.hpp"

#include <boost/filesystem/operations.hpp>

namespace canny::test::sample_job {

using namespace std::string_literals;

void make_old_tree(const TestEnvironment& environment) {
  for (const char* path : {"replaced", "log", "shrunk-in-place", "removed", "private", "x", "y", "unlinkable",
                           "a/in-a", "b/in-b", "gone/saved", "gone/deep/lost", "outer/inner/core",
                           "locked/old", "quiet/old", "far/removed"}) {
    environment.put(path, path);
  }
  environment.put("edited", "0123456789");
  boost::filesystem::create_hard_link(environment.target / "edited", environment.target / "quiet/alias");
  boost::filesystem::create_directory(environment.target / "still");
  ::mkfifo((environment.target / "still/fifo").c_str(), 0644);
  ::chmod((environment.target / "locked").c_str(), 0555);
}

void run(Transaction& transaction) {
  const JobScript job(transaction);
  Workspace& workspace = transaction.workspace();
  job.make("new", {S_IFDIR | 0755});
  job.make("new/draft", {S_IFDIR | 0755});
  job.write("new/one", "1");
  job.write("new/two", "2");
  job.write("new/mistake", "oops");
  job.write("new/draft/file", "first try");
  job.wait_for_shipper();

  job.rename("new/one", "new/two", RenameMode::exchange);
  job.remove("new/mistake");
  job.write("new/draft/file", "final");
  job.rename("new/draft", "new/sealed");
  job.make("new/symlink", {.mode = S_IFLNK, .link_text = "one"});
  job.make("new/fifo", {S_IFIFO | 0600});
  job.link("new/one", "new/sealed/link");
  job.set("new/sealed", {.permissions = 0555, .modified = fixed_mtime});

  job.write("replaced", "anew");
  job.write("quiet/added", "added");
  job.write("log", " and more", Access::append);
  job.write_at("edited", 2, "XY");
  workspace.open(job.id("edited"), Access::write).punch(6, 1);
  workspace.resize(job.id("shrunk-in-place"), 12);
  job.remove("removed");
  job.remove("far/removed");
  job.set("private", {.permissions = 0600, .modified = fixed_mtime});
  job.set("still/fifo", {.permissions = 0600});
  job.link("unlinkable", "copy");
  job.rename("x", "y", RenameMode::exchange);
  job.rename("a", "b", RenameMode::exchange);
  job.write("a/added", "to the old b");
  job.rename("gone/saved", "new/saved");
  for (const char* path : {"gone/deep/lost", "gone/deep", "gone"}) job.remove(path);
  job.rename("outer/inner", "new/inner");
  job.rename("outer", "new/inner/outer");
  job.set("locked", {.permissions = 0755});
  job.write("locked/added", "despite the mode");
  job.set("locked", {.permissions = 0555});
  job.set("new", {.modified = fixed_mtime});
  job.write("marker", "done");
}

const Tree& new_tree() {
  static const Tree tree{{"a", "40755 "},
                         {"a/added", "100644 to the old b"},
                         {"a/in-b", "100644 b/in-b"},
                         {"b", "40755 "},
                         {"b/in-a", "100644 a/in-a"},
                         {"copy", "100644 unlinkable"},
                         {"edited", "100644 01XY45\000789"s},
                         {"far", "40755 "},
                         {"locked", "40555 "},
                         {"locked/added", "100644 despite the mode"},
                         {"locked/old", "100644 locked/old"},
                         {"log", "100644 log and more"},
                         {"marker", "100644 done"},
                         {"new", "40755  timed"},
                         {"new/fifo", "10600 "},
                         {"new/inner", "40755 "},
                         {"new/inner/core", "100644 outer/inner/core"},
                         {"new/inner/outer", "40755 "},
                         {"new/one", "100644 2"},
                         {"new/saved", "100644 gone/saved"},
                         {"new/sealed", "40555  timed"},
                         {"new/sealed/file", "100644 final"},
                         {"new/sealed/link", "100644 2"},
                         {"new/symlink", "120777 one"},
                         {"new/two", "100644 1"},
                         {"private", "100600 private timed"},
                         {"quiet", "40755 "},
                         {"quiet/added", "100644 added"},
                         {"quiet/alias", "100644 01XY45\000789"s},
                         {"quiet/old", "100644 quiet/old"},
                         {"replaced", "100644 anew"},
                         {"shrunk-in-place", "100644 shrunk-in-pl"},
                         {"still", "40755 "},
                         {"still/fifo", "10600 "},
                         {"unlinkable", "100644 unlinkable"},
                         {"x", "100644 y"},
                         {"y", "100644 x"}};
  return tree;
}

}  // namespace canny::test::sample_job
