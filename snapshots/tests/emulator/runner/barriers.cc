// Barriers in shared memory (mbarrier), and the signals on their way to them.
#include <cstdio>
#include <map>

#include "runner.h"

namespace machine {
namespace {

// Marks a barrier's bytes, so that data written over them is noticed.
constexpr u64 BARRIER_MARK = 0xffffba22ffffba22;
constexpr int MOST_COUNTED = (1 << 20) - 1;

struct Signal {
  u32 thread;
  int bytes;
  std::function<void()> deliver;
};

struct Barrier {
  int arrivals, missing_arrivals, missing_bytes = 0;
  u32 parity = 0;
  bool awaited = false;
  std::deque<Signal> signals = {};

  void count(int arrived, int bytes) {
    REQUIRE(missing_arrivals >= arrived, "a barrier's phase gets more than its %d arrivals", arrivals);
    missing_arrivals -= arrived;
    missing_bytes += bytes;
    REQUIRE(std::abs(missing_bytes) <= MOST_COUNTED, "a barrier cannot count %d bytes", missing_bytes);
    if (missing_arrivals || missing_bytes) return;
    missing_arrivals = arrivals;
    parity ^= 1;
    awaited = false;
  }
};

std::map<u32, Barrier> barriers;

Barrier& barrier_at(u32 address) {
  const auto found = barriers.find(address);
  REQUIRE(found != barriers.end(), "there is no barrier at %d", int(address - SHARED_BASE));
  REQUIRE(!memcmp(shared_at(address, 8, 8), &BARRIER_MARK, 8), "the barrier at %u was overwritten",
          address - SHARED_BASE);
  return found->second;
}

}  // namespace

void barrier_init(u32 address, int arrivals) {
  REQUIRE(arrivals > 0 && arrivals <= MOST_COUNTED, "a barrier cannot count %d arrivals", arrivals);
  memcpy(access_shared(address, 8, 8), &BARRIER_MARK, 8);
  REQUIRE(barriers.emplace(address, Barrier{arrivals, arrivals}).second, "a barrier is initialised twice");
}

void barrier_arrive(u32 address, int expected_bytes) { barrier_at(address).count(1, expected_bytes); }

void barrier_arrive_after_copies(u32 address) {
  signal_later(address, 0, [count = copies_started()] { finish_copies(count); });
}

void barrier_wait(u32 address, u32 parity) {
  REQUIRE(parity < 2, "a phase cannot have parity %u", parity);
  Barrier& barrier = barrier_at(address);
  barrier.awaited |= barrier.parity == parity;
  wait_while(barrier.parity, parity, "barrier_wait");
}

void signal_later(u32 address, int bytes, std::function<void()> deliver) {
  barrier_at(address).signals.push_back({thread(), bytes, std::move(deliver)});
}

bool deliver_awaited_signal() {
  for (auto& entry : barriers) {
    Barrier& barrier = entry.second;
    if (!barrier.awaited || barrier.signals.empty()) continue;
    for (; barrier.awaited && !barrier.signals.empty(); barrier.signals.pop_front()) {
      const Signal& signal = barrier.signals.front();
      act_as(signal.thread, [&] {
        signal.deliver();
        barrier.count(signal.bytes == 0, -signal.bytes);
      });
    }
    return true;
  }
  return false;
}

void describe_barriers() {
  for (const auto& [address, barrier] : barriers)
    if (barrier.awaited)
      fprintf(stderr, "the barrier at %u, in a phase of parity %u, lacks %d of %d arrivals and %d bytes\n",
              address - SHARED_BASE, barrier.parity, barrier.missing_arrivals, barrier.arrivals, barrier.missing_bytes);
}

void finish_barriers() {
  for (const auto& [address, barrier] : barriers)
    REQUIRE(barrier.signals.empty(), "block %u ends with copies on their way to the barrier at %u", block(),
            address - SHARED_BASE);
  barriers.clear();
}

}  // namespace machine
