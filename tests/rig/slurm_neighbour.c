// A SPANK plugin that stands in for two others that canny must work beside.
//
// As under Pyxis, --container-image moves the task into new user and mount namespaces just before its program
// starts. The option's value is a directory that is empty there. With the argument "prepend", the plugin puts
// `env WRAPPED=yes` before each task's command, where Slurm has the call for that.
//
// With the argument "await=FILE", the first task waits for that file before the later plugins see it. With
// "second=NAME", only the second task gets that variable.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <slurm/spank.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

SPANK_PLUGIN(pyxis, 1)

static char* hidden_directory;

static int take_option(int value, const char* argument, int remote) {
  hidden_directory = strdup(argument);
  return 0;
}

int slurm_spank_init(spank_t spank, int count, char** arguments) {
  static struct spank_option option = {"container-image", "DIR", "Hide DIR", 1, 0, take_option};
  return spank_option_register(spank, &option);
}

int slurm_spank_task_init_privileged(spank_t spank, int count, char** arguments) {
  spank_err_t (*prepend)(spank_t, int, const char**) = dlsym(RTLD_DEFAULT, "spank_prepend_task_argv");
  static const char* words[] = {"/usr/bin/env", "WRAPPED=yes"};
  const char* argument = count > 0 ? arguments[0] : "";
  int task = 0;
  spank_get_item(spank, S_TASK_ID, &task);
  while (task == 0 && strncmp(argument, "await=", 6) == 0 && access(argument + 6, F_OK) != 0) usleep(20000);
  if (task == 1 && strncmp(argument, "second=", 7) == 0) spank_setenv(spank, argument + 7, "yes", 1);
  return strcmp(argument, "prepend") == 0 && prepend != NULL ? prepend(spank, 2, words) : 0;
}

static void map_to_root(const char* file, unsigned id) {
  const int fd = open(file, O_WRONLY | O_CLOEXEC);
  dprintf(fd, "0 %u 1", id);
}

int slurm_spank_task_init(spank_t spank, int count, char** arguments) {
  if (hidden_directory == NULL) return 0;
  const unsigned user = getuid();
  const unsigned group = getgid();
  if (prctl(PR_SET_DUMPABLE, 1) != 0 || unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) _exit(99);
  dprintf(open("/proc/self/setgroups", O_WRONLY | O_CLOEXEC), "deny");
  map_to_root("/proc/self/uid_map", user);
  map_to_root("/proc/self/gid_map", group);
  if (mount("tmpfs", hidden_directory, "tmpfs", 0, NULL) != 0) _exit(99);
  return 0;
}
