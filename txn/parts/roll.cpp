#include "txn/parts/roll.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <sstream>

namespace canny {
namespace {

using namespace std::chrono_literals;

constexpr unsigned roll_version = 2;

}  // namespace

Duration RollTerms::period() const {
  return std::max<Duration>(std::min<Duration>(2s, timeout / 8), parts * 40ms);
}

Duration RollTerms::longest_silence() const { return std::max(timeout, 6 * period()); }

std::string Mark::text() const {
  std::string name = node.substr(0, 100);
  std::erase_if(name, [](char letter) { return letter <= ' ' || letter > '~' || letter == '/'; });
  return fmt::format("{},{},{},{},{},{},{}", roll_version, seat, static_cast<unsigned>(phase), beat,
                     wait_status, task, name);
}

std::optional<Mark> Mark::parse(const std::string& text) {
  std::istringstream fields(text);
  const auto number = [&]() -> uint64_t {
    uint64_t value = 0;
    fields >> value;
    if (fields.get() != ',') fields.setstate(std::ios::failbit);
    return value;
  };
  if (const uint64_t version = number(); fields && version != roll_version) {
    throw Error(Failure::bad_data, "the job's nodes have different versions of canny",
                "ask the site to install the same one on all");
  }
  Mark mark{static_cast<uint32_t>(number()), static_cast<Phase>(number()), number(),
            static_cast<uint32_t>(number()), static_cast<uint32_t>(number())};
  if (!fields || mark.phase > Phase::broken) return std::nullopt;
  fields >> mark.node;
  return mark;
}

Duration Silence::note(uint64_t beat, Duration period) {
  const Duration passed = std::min(since(std::exchange(looked_, Clock::now())), 2 * period);
  return length_ = std::exchange(beat_, beat) == beat ? length_ + passed : Duration();
}

std::vector<Mark> Board::read() const {
  std::vector<Mark> marks;
  for (const DirectoryItem& item : directory_.list()) {
    if (std::optional<Mark> mark = Mark::parse(item.name)) marks.push_back(std::move(*mark));
  }
  return marks;
}

void Board::post(Mark mark) {
  if (pending_ && directory_.at(pending_->text()).exists()) posted_ = pending_;
  mark.beat = posted_ ? posted_->beat + 1 : 1;
  pending_ = std::move(mark);
  if (posted_) {
    directory_.rename(posted_->text(), directory_, pending_->text());
  } else {
    directory_.open_file(pending_->text(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR).close();
  }
  posted_ = std::exchange(pending_, std::nullopt);
}

std::optional<Directory> roll::find_afresh(const Directory& parent, const std::string& name) {
  // On NFS this makes the client forget an earlier miss.
  if (!parent.inode().find(Freshness::fresh)) return std::nullopt;
  return parent.find_directory(name);
}

std::string roll::read_file(const Directory& directory, const std::string& name) {
  return directory.open_file(name, O_RDONLY).read_all();
}

void roll::write_file(const Directory& directory, const std::string& name, std::string_view bytes) {
  File file = directory.open_file(name, O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
  file.write(0, bytes);
  file.sync();
  file.close();
}

}  // namespace canny
