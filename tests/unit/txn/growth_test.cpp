// What the change tree keeps in memory, and that packing or forgetting an entry changes no result.
#include "tests/unit/catch.hpp"
#include "tests/unit/txn/test_environment.hpp"
#include "txn/api/transaction_errors.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny::test {
namespace {

// Looks a name up and pins it, as the kernel does.
InodeId kernel_lookup(Workspace& workspace, InodeId directory, const std::string& name) {
  return workspace.lookup(directory, name, Workspace::Pin::yes).value_or(InodeInfo{}).id;
}

bool is_in_tree(Workspace& workspace, InodeId id) {
  const bool is_pinned = workspace.pin(id);
  workspace.unpin(id, 1);
  return is_pinned;
}

TEST_CASE("a commit visits only the changed entries and the directories above them") {
  const TransactionOptions options;
  ChangeTree tree({.mode = S_IFDIR}, options);
  const TreeLock lock(tree);
  const auto look_up = [&](Inode& directory, int number, uint32_t mode) REQUIRES(tree_mutex) {
    return tree.add_old_name(directory, std::to_string(number), tree.add_old_inode({.mode = mode})).inode;
  };
  const auto touched = [&]() REQUIRES(tree_mutex) {
    std::vector<std::string> paths;
    tree.inspect_touched([&](const Inode& inode)
                             REQUIRES(tree_mutex) { paths.push_back(ChangeTree::path_of(inode)); });
    return paths;
  };
  Inode* file = nullptr;
  for (int i = 0; i < 20; ++i) {
    Inode* directory = look_up(tree.root(), i, S_IFDIR);
    for (int k = 0; k < 20; ++k) file = look_up(*directory, k, S_IFREG);
  }
  tree.mark_touched(*file);
  CHECK(touched() == std::vector<std::string>{".", "19", "19/19"});
  tree.reset_touched();
  CHECK(touched() == std::vector<std::string>{"."});
}

TEST_CASE("an entry that was only looked up leaves the tree when the kernel forgets it") {
  const TestEnvironment environment;
  for (const char* path : {"d/seen", "d/listed", "d/below/file"}) environment.put(path, path);
  Transaction transaction(environment.options());
  Workspace& workspace = transaction.workspace();
  const InodeId directory = kernel_lookup(workspace, root_inode, "d");
  const InodeId seen = kernel_lookup(workspace, directory, "seen");
  REQUIRE(workspace.list(directory).size() == 3);

  workspace.forget(seen, 1);
  CHECK_FALSE(is_in_tree(workspace, seen));
  CHECK_THROWS_AS(workspace.remove_directory(root_inode, "d"), IoError);
  CHECK(workspace.list(directory).size() == 3);

  REQUIRE(kernel_lookup(workspace, root_inode, "d") == directory);
  workspace.forget(directory, 1);
  CHECK(is_in_tree(workspace, directory));
}

TEST_CASE("a forgotten directory takes with it the entries that only a listing loaded") {
  const TestEnvironment environment;
  for (const char* path : {"d/file", "d/below/file"}) environment.put(path, path);
  Transaction transaction(environment.options());
  Workspace& workspace = transaction.workspace();
  const InodeId directory = kernel_lookup(workspace, root_inode, "d");
  const std::vector<NamedInode> entries = workspace.list(directory);
  workspace.forget(directory, 1);
  CHECK_FALSE(is_in_tree(workspace, directory));
  for (const NamedInode& entry : entries) CHECK_FALSE(is_in_tree(workspace, entry.inode.id));
  CHECK(workspace.list(kernel_lookup(workspace, root_inode, "d")).size() == 2);
}

TEST_CASE("a change to a file that the job has read is a conflict after the kernel has forgotten the file") {
  const TestEnvironment environment;
  environment.put("d/file", "first");
  Transaction transaction(environment.options());
  Workspace& workspace = transaction.workspace();
  const InodeId directory = kernel_lookup(workspace, root_inode, "d");
  const InodeId file = kernel_lookup(workspace, directory, "file");
  static_cast<void>(workspace.open(file, Access::read));
  workspace.forget(file, 1);
  workspace.forget(directory, 1);

  environment.put("d/file", "somebody else's");
  JobScript(transaction).write("d/file", "mine");
  CHECK_THROWS_AS(transaction.commit(), Conflict);
  CHECK(environment.visible().at("d/file").ends_with("somebody else's"));
}

TEST_CASE("entries that have shipped can still be read, changed, moved and removed") {
  const bool has_checkpoint = GENERATE(false, true);
  TestEnvironment environment;
  if (has_checkpoint) environment.writer = WriterKind::job;
  Transaction transaction(environment.options());
  const JobScript job(transaction);
  job.make("d", {S_IFDIR | 0755});
  for (const char* name : {"kept", "moved", "removed", "linked", "edited"}) job.write(Path("d") / name, name);
  job.make("d/symlink", {.mode = S_IFLNK, .link_text = "kept"});
  job.set("d/kept", {.permissions = 0600, .modified = fixed_mtime});
  const Attributes before = transaction.workspace().stat(job.id("d/kept")).attributes;
  job.wait_for_shipper();
  if (has_checkpoint) transaction.checkpoint();

  CHECK(transaction.workspace().list(job.id("d")).size() == 6);
  CHECK(transaction.workspace().stat(job.id("d/kept")).attributes.changed == before.changed);
  CHECK(transaction.workspace().read_link(job.id("d/symlink")) == "kept");
  job.rename("d/moved", "moved");
  job.remove("d/removed");
  job.link("d/linked", "d/link");
  job.write_at("d/edited", 0, "E");
  job.wait_for_shipper();
  job.rename("d", "e");
  CHECK(transaction.statistics().bytes == (has_checkpoint ? 1 : 21));
  transaction.commit();
  CHECK(environment.visible() == Tree{{"e", "40755 "},
                                      {"e/edited", "100644 Edited"},
                                      {"e/kept", "100600 kept timed"},
                                      {"e/link", "100644 linked"},
                                      {"e/linked", "100644 linked"},
                                      {"e/symlink", "120777 kept"},
                                      {"moved", "100644 moved"}});
}

TEST_CASE("no entry can be created past the limit, until some are removed or published") {
  const TestEnvironment environment;
  TransactionOptions options = environment.options();
  options.max_entries = 2;
  Transaction transaction(options);
  const JobScript job(transaction);
  job.write("a", "a");
  job.write("b", "b");
  CHECK_THROWS_WITH(job.write("c", "c"), "cannot create c: Disk quota exceeded");
  CHECK_THROWS_WITH(job.link("a", "c"), "cannot link c: Disk quota exceeded");
  job.remove("b");
  job.write("c", "c");
  transaction.checkpoint();
  job.write("d", "d");
  transaction.commit();
  CHECK(environment.visible() == Tree{{"a", "100644 a"}, {"c", "100644 c"}, {"d", "100644 d"}});
}

}  // namespace
}  // namespace canny::test
