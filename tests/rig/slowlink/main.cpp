// slowlink relays TCP connections to a port on loopback, as a distant network would. All connections share
// the bandwidth of each direction, and a new connection costs one round trip. It prints the port that it
// listens on.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <iostream>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// The connections take turns with pieces of this size. Smaller ones would cost more processor time.
constexpr size_t piece_size = 128 << 10;
// A thread that wakes up this late loses no bandwidth.
constexpr Clock::duration burst = 5ms;

// One direction of the network. Any thread may use it.
class Direction {
 public:
  Direction(Clock::duration delay, double bytes_per_second) : delay_(delay), rate_(bytes_per_second) {}

  [[nodiscard]] Clock::duration delay() const { return delay_; }

  // Queues the bytes, and returns the time at which the last of them leaves.
  Clock::time_point reserve(size_t size) {
    const std::chrono::duration<double> needed(static_cast<double>(size) / rate_);
    const Clock::time_point now = Clock::now();
    const std::lock_guard lock(mutex_);
    free_at_ = std::max(free_at_, now - burst) + std::chrono::duration_cast<Clock::duration>(needed);
    return std::max(free_at_, now);
  }

 private:
  const Clock::duration delay_;
  const double rate_;
  std::mutex mutex_;
  Clock::time_point free_at_;
};

struct Piece {
  Clock::time_point arrival;
  std::vector<char> bytes;  // This is empty at the end of the stream.
};

bool has_input_before(int socket, Clock::time_point deadline) {
  const int64_t left = std::max(std::chrono::nanoseconds(deadline - Clock::now()), 0ns).count();
  const timespec timeout{left / std::nano::den, left % std::nano::den};
  pollfd request{socket, POLLIN, 0};
  return ::ppoll(&request, 1, &timeout, nullptr) > 0;
}

// Returns when the source has ended or the sink has failed.
void carry(int source, int sink, Direction& direction) {
  std::vector<char> buffer(piece_size);
  std::deque<Piece> under_way;
  // A connection has only one piece in the queue, so that a small request does not wait behind whole uploads.
  Clock::time_point next_read;
  for (;;) {
    const Clock::time_point next_arrival =
        under_way.empty() ? Clock::time_point::max() : under_way[0].arrival;
    if (next_arrival <= Clock::now()) {
      const std::vector<char>& bytes = under_way[0].bytes;
      if (bytes.empty() || ::send(sink, bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes)) break;
      under_way.pop_front();
    } else if (next_read > Clock::now()) {
      std::this_thread::sleep_until(std::min(next_read, next_arrival));
    } else if (under_way.empty() || has_input_before(source, next_arrival)) {
      const ssize_t size = std::max<ssize_t>(::read(source, buffer.data(), buffer.size()), 0);
      const Clock::time_point departure = direction.reserve(size);
      under_way.push_back({departure + direction.delay(), {buffer.begin(), buffer.begin() + size}});
      next_read = size == 0 ? Clock::time_point::max() : departure;
    }
  }
  ::shutdown(sink, SHUT_WR);
}

sockaddr_in loopback(uint16_t port) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return address;
}

void relay(int client, uint16_t port, Direction& up, Direction& down) {
  std::this_thread::sleep_for(up.delay() + down.delay());
  const sockaddr_in address = loopback(port);
  const int server = ::socket(AF_INET, SOCK_STREAM, 0);
  if (::connect(server, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
    const int on = 1;
    for (const int socket : {client, server}) ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    const std::jthread replies(carry, server, client, std::ref(down));
    carry(client, server, up);
  }
  ::close(server);
  ::close(client);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: slowlink SERVER_PORT ROUND_TRIP_MS MB_PER_SECOND\n";
    return 2;
  }
  const auto port = static_cast<uint16_t>(std::stoi(argv[1]));
  const Clock::duration delay = std::stoi(argv[2]) * 500us;
  Direction up(delay, std::stod(argv[3]) * 1e6);
  Direction down(delay, std::stod(argv[3]) * 1e6);

  sockaddr_in address = loopback(0);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int listener = ::socket(AF_INET, SOCK_STREAM, 0);
  if (::bind(listener, generic, size) != 0 || ::listen(listener, SOMAXCONN) != 0 ||
      ::getsockname(listener, generic, &size) != 0) {
    std::perror("slowlink");
    return 1;
  }
  std::cout << ntohs(address.sin_port) << std::endl;
  for (int client = 0; (client = ::accept(listener, nullptr, nullptr)) >= 0;)
    std::thread(relay, client, port, std::ref(up), std::ref(down)).detach();
  std::perror("slowlink");
  // Without unwinding, since other threads still use the two directions.
  ::_exit(1);
}
