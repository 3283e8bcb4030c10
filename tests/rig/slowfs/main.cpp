// slowfs mirrors a directory and behaves like a loaded NFS mount. It answers each line of its standard
// input with its counters, after obeying it if it is "lift-quota", "lift-bandwidth", "fail", "hang" or
// "resume".
#include <linux/securebits.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <iostream>
#include <thread>

#include "tests/rig/slowfs/operations.hpp"
#include "tests/rig/slowfs/request.hpp"

namespace {

void take_commands(slowfs::Server& server) {
  for (std::string line; std::getline(std::cin, line);) {
    if (line == "lift-quota") server.lift_quota();
    if (line == "lift-bandwidth") server.lift_bandwidth();
    if (line == "fail") server.set_outage(slowfs::Outage::failing);
    if (line == "hang") server.set_outage(slowfs::Outage::hanging);
    if (line == "resume") server.set_outage(slowfs::Outage::none);
    std::cout << server.counters() << std::endl;
  }
}

int serve(const char* mount_point, slowfs::Server& server) {
  std::string program = "slowfs";
  std::string options = server.settings().all_users ? "-oallow_other,default_permissions" : "-orw";
  std::array words{program.data(), options.data()};
  fuse_args arguments = FUSE_ARGS_INIT(words.size(), words.data());
  const fuse_operations table = slowfs::operations(server.settings());
  fuse* session = fuse_new(&arguments, &table, sizeof table, &server);
  if (session == nullptr || fuse_mount(session, mount_point) != 0) return 1;
  std::thread(take_commands, std::ref(server)).detach();
  slowfs::serve_requests(session);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: slowfs BACKING ABSOLUTE_MOUNT_POINT\n";
    return 2;
  }
  // Threads take on their callers' ids, and must keep root's powers meanwhile.
  if (::chdir(argv[1]) != 0 || ::prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) != 0) {
    std::perror("slowfs");
    return 1;
  }
  ::umask(0);
  slowfs::Server server(slowfs::Settings::from_environment());
  // Without unwinding, since the thread that takes commands may still be reading.
  ::_exit(serve(argv[2], server));
}
