#include "spank-plugin/site_config.hpp"

#include <dlfcn.h>

#include <filesystem>
#include <sstream>
#include <stdexcept>

#include "spank-plugin/spank.hpp"

namespace canny::spank {
namespace {

namespace fs = std::filesystem;

fs::path own_directory() {
  Dl_info library{};
  if (::dladdr(reinterpret_cast<void*>(&own_directory), &library) == 0) return {};
  return fs::weakly_canonical(library.dli_fname).parent_path();
}

}  // namespace

SiteConfig::SiteConfig(std::span<char*> arguments) {
  for (const std::string argument : arguments) {
    const std::string value = argument.substr(argument.find('=') + 1);
    if (argument == "allow_other") {
      allow_other = true;
    } else if (argument.starts_with("program=")) {
      program = value;
    } else if (argument.starts_with("partitions=")) {
      std::istringstream names(value);
      for (std::string name; std::getline(names, name, ',');) partitions.insert(name);
    } else {
      slurm_error(
          "canny: ignoring '%s' in plugstack.conf; the arguments are partitions=, program= and allow_other",
          argument.c_str());
    }
  }
}

std::string SiteConfig::find_program() const {
  if (!program.empty()) return program;
  for (const fs::path& directory : {own_directory() / CANNY_RELATIVE_BINDIR, fs::path(CANNY_FULL_BINDIR)}) {
    const fs::path candidate = (directory / "canny").lexically_normal();
    if (std::error_code unreadable; fs::exists(candidate, unreadable)) return candidate;
  }
  throw std::runtime_error(
      "this node has the plugin but not the program; name it with program= in plugstack.conf");
}

}  // namespace canny::spank
