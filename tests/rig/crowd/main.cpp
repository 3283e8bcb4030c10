// Plays one node of a multi-node transaction, without Slurm or a mount, for tests/bench/nodes.py.
//
//   crowd lead TARGET SCRATCH PARTS shared|per-node    prints the id; commits after a line on stdin
//   crowd part TARGET SCRATCH PARTS ID INDEX           writes one file, and leaves
#include <fcntl.h>

#include <iostream>

#include "txn/multinode/job_step.hpp"
#include "txn/multinode/part_writer.hpp"
#include "txn/shared/shared_directory.hpp"

namespace canny {
namespace {

constexpr Duration node_timeout = std::chrono::minutes(5);

void lead(TransactionOptions options, uint32_t parts, const std::string& mode) {
  options.has_shared_directory = mode == "shared";
  Transaction transaction(std::move(options));
  JobStep step(transaction, 1, parts, node_timeout);
  std::cout << transaction.id() << std::endl;
  std::cin.get();
  step.coordinator().poll();
  if (!std::ranges::all_of(step.coordinator().peers(), &PeerState::is_complete) ||
      !step.finish().conflicts.empty())
    throw Error(ErrorKind::io, "a part has failed");
  transaction.commit();
}

void take_part(const TransactionOptions& options, const StepParameters& parameters, uint32_t node_index) {
  const std::string name = "rank." + std::to_string(node_index);
  StepParticipant participant(options.target, parameters, node_index, name, [] {});
  if (participant.has_own_view()) {
    PartWriter part(participant, options);
    part.workspace().create(root_inode, name, {.mode = S_IFREG | S_IRWXU}, Access::write).write(0, name);
    part.finish();
  } else {
    const auto shared_directory = SharedDirectory::find(participant.target(), parameters.transaction);
    shared_directory->directory().open_file(name, O_WRONLY | O_CREAT, S_IRWXU).write(0, name);
    shared_directory->flush();
  }
  participant.leave(Heartbeat::Phase::ended);
}

}  // namespace
}  // namespace canny

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const canny::TransactionOptions options{.target = {.path = words.at(1)}, .scratch = words.at(2)};
  const auto parts = static_cast<uint32_t>(std::stoul(words.at(3)));
  ::umask(0);
  words[0] == "lead" ? canny::lead(options, parts, words.at(4))
                     : canny::take_part(options, {words.at(4), 1, parts, canny::node_timeout},
                                        static_cast<uint32_t>(std::stoul(words.at(5))));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "crowd: " << error.what() << '\n';
  return 1;
}
