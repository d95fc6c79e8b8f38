// What the parts of the runner share.
//
// Whatever is asynchronous on a card happens here as late as the kernel's waits allow, and its destination holds NaN
// from the moment that it starts. So a wait that is missing on either side of it spoils the results.
#pragma once
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <vector>

#include "machine.h"

namespace machine {

using i64 = long long;

// A NaN of every float type.
constexpr int POISON = 0xff;

// Reports a fault of the kernel, with the place in its source, and ends the process.
[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));
#define REQUIRE(condition, ...) ((condition) ? void() : machine::fail(__VA_ARGS__))

// Operations that a thread has started, in the groups that it committed them in.
template <class Operation>
struct InFlight {
  std::deque<Operation> operations;
  std::deque<u64> group_ends;
  u64 finished = 0;

  u64 started() const { return finished + operations.size(); }
  void commit() { group_ends.push_back(started()); }

  // How many operations must have finished for at most `pending` groups to be left.
  u64 due(u32 pending) {
    u64 end = finished;
    for (; group_ends.size() > pending; group_ends.pop_front()) end = std::max(end, group_ends.front());
    return end;
  }

  Operation pop() {
    Operation oldest = std::move(operations.front());
    operations.pop_front();
    finished++;
    return oldest;
  }
};

struct Launch {
  u32 architecture, blocks, threads, shared_bytes;
  u32 registers;  // Of each thread, at the start.
  void (*enter)(const void* args);
  const void* args;
};
extern Launch launch;

// threads.cc
void run_block(u32 index);
// Lets other threads run for as long as `word` has this value.
void wait_while(const u32& word, u32 value, const char* what);
// Waits for all of the warp to give an item, and has one lane resolve them.
void meet_warp(const char* what, void* item, void (*resolve)(void* const* items));
// Puts `act` down to another thread, in any fault that it has.
void act_as(u32 thread, const std::function<void()>& act);

template <class Item, void (*RESOLVE)(Item* const*)>
void meet_warp(const char* what, Item& item) {
  meet_warp(what, &item, [](void* const* items) {
    Item* typed[32];
    for (int lane = 0; lane < 32; lane++) typed[lane] = static_cast<Item*>(items[lane]);
    RESOLVE(typed);
  });
}

// numbers.cc
// Unpacks whole words of tensor core operands, and gives the end of what it wrote.
float* decode(Operand type, const void* words, int count, float* to);
int per_word(Operand type);
// Adds the sum of one instruction's products to a total, which is an integer if they are; or sets it, unless `adds`.
void accumulate(Operand type, void* totals, int i, float sum, bool adds);

// memory.cc
void reset_memory();
char* shared_at(u32 address, u32 bytes, u32 alignment);
// The TMA and wgmma see an ordinary access to shared memory only after a fence.
void expect_fenced(u32 address, const char* what);
void expect_allocated(const void* address, u64 bytes);
u64 copies_started();
void finish_copies(u64 count);
// Where the 128-byte swizzle puts a byte of shared memory.
inline u32 swizzle(u32 address) { return address ^ (address >> 7 & 7) << 4; }

// barriers.cc
// Has `deliver` run once a thread cannot go on without it. It counts as these bytes, or with none as an arrival.
void signal_later(u32 barrier, int bytes, std::function<void()> deliver);
bool deliver_awaited_signal();
void describe_barriers();
void finish_barriers();

// tma.cc
struct TensorMap {
  char* base;
  i64 element_bytes, rounds_to_tf32;
  std::vector<i64> sizes, strides, steps;
  std::vector<i64> box;           // Of a tiled map.
  std::vector<i64> lower, upper;  // Of an im2col map, with the next two.
  i64 channels, pixels;
  i64 swizzled;
};
// Refuses what the driver's encoder would.
std::array<u64, 16> encode(TensorMap map);
void finish_stores();

// wgmma.cc
void finish_multiplies();

}  // namespace machine
