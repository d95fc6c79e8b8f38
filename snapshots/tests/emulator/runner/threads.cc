// A block's threads, as fibers. A warp runs for as long as it can, so that warps drift as far apart as they may.
#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>

#include "runner.h"

namespace machine {
namespace {

constexpr size_t STACK_BYTES = 1 << 20, GUARD_BYTES = 1 << 16;
constexpr u32 NOBODY = ~0u;

struct Fiber {
  void* resume[5];
  const void* stack;
  size_t stack_bytes;
};

struct ThreadState {
  const u32* awaited;
  u32 while_equal;
  const char* waits_for;
  bool done, follows;
  int registers;
};

// A place where some number of threads wait for each other.
struct Meeting {
  u32 arrived, round;
};

struct WarpMeeting : Meeting {
  const char* what;
  void* items[32];
};

Fiber scheduler, fibers[1024];
u32 running = NOBODY;

struct BlockState {
  u32 index, free_registers;
  ThreadState threads[1024];
  WarpMeeting warps[32];
  Meeting barriers[16];
} state;

// Unlike swapcontext, these builtins make no system call. They must be in separate functions.
[[noreturn, gnu::noipa]] void jump(Fiber& to) { __builtin_longjmp(to.resume, 1); }

// A fiber that has not run yet starts from `context`.
[[gnu::noipa]] void switch_fiber(Fiber& from, Fiber& to, const ucontext_t* context = nullptr) {
  __sanitizer_start_switch_fiber(nullptr, to.stack, to.stack_bytes);
  if (!__builtin_setjmp(from.resume)) {
    if (context) setcontext(context);
    jump(to);
  }
  __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
}

// A fiber serves the same thread of every block.
void serve() {
  __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_bytes);
  for (;;) {
    launch.enter(launch.args);
    state.threads[running].done = true;
    switch_fiber(fibers[running], scheduler);
  }
}

void start_fiber(Fiber& fiber) {
  char* guard = (char*)mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(guard != MAP_FAILED && !mprotect(guard + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE), "no stack");
  ucontext_t context;
  getcontext(&context);
  fiber.stack = context.uc_stack.ss_sp = guard + GUARD_BYTES;
  fiber.stack_bytes = context.uc_stack.ss_size = STACK_BYTES;
  context.uc_link = nullptr;
  makecontext(&context, serve, 0);
  switch_fiber(scheduler, fiber, &context);
}

// Runs each thread of a warp that can run, and tells whether any did.
bool run_lanes(u32 warp, bool backwards) {
  bool ran = false;
  for (u32 lane = 0; lane < 32; lane++) {
    const u32 index = 32 * warp + (backwards ? 31 - lane : lane);
    ThreadState& thread = state.threads[index];
    if (index >= launch.threads || thread.done || (thread.awaited && *thread.awaited == thread.while_equal)) continue;
    thread.awaited = nullptr;
    running = index;
    fibers[index].stack ? switch_fiber(scheduler, fibers[index]) : start_fiber(fibers[index]);
    running = NOBODY;
    ran = true;
  }
  return ran;
}

[[noreturn]] void report_deadlock() {
  const auto doing = [](u32 i) { return state.threads[i].done ? "the end" : state.threads[i].waits_for; };
  for (u32 first = 0, end = 0; first < launch.threads; first = end) {
    while (end < launch.threads && doing(end) == doing(first)) end++;
    fprintf(stderr, "threads %u to %u are at %s\n", first, end - 1, doing(first));
  }
  describe_barriers();
  fail("deadlock in block %u", state.index);
}

// The last to arrive calls `complete`.
template <class Complete>
void meet(Meeting& meeting, u32 count, const char* what, Complete complete) {
  if (++meeting.arrived < count) return wait_while(meeting.round, meeting.round, what);
  complete();
  meeting = {0, meeting.round + 1};
}

void say_who_runs() {
  if (running != NOBODY) fprintf(stderr, "block %u, thread %u: ", state.index, running);
}

}  // namespace

Launch launch;

extern "C" void __asan_on_error() { say_who_runs(); }

void fail(const char* format, ...) {
  say_who_runs();
  va_list values;
  va_start(values, format);
  vfprintf(stderr, format, values);
  va_end(values);
  fputc('\n', stderr);
  if (running != NOBODY) __sanitizer_print_stack_trace();
  _exit(1);
}

void run_block(u32 index) {
  state = {index};
  reset_memory();
  // A race shows in only one order of its two threads, so blocks take turns with the order.
  const bool backwards = index % 2;
  const u32 warps = (launch.threads + 31) / 32;
  for (bool ran = true; ran || deliver_awaited_signal();) {
    ran = false;
    for (u32 i = 0; i < warps; i++)
      while (run_lanes(backwards ? warps - 1 - i : i, backwards)) ran = true;
  }
  for (u32 i = 0; i < launch.threads; i++)
    if (!state.threads[i].done) report_deadlock();
  finish_barriers();
  finish_stores();
  finish_multiplies();
}

void wait_while(const u32& word, u32 value, const char* what) {
  if (word != value) return;
  ThreadState& thread = state.threads[running];
  thread.awaited = &word;
  thread.while_equal = value;
  thread.waits_for = what;
  switch_fiber(fibers[running], scheduler);
}

void meet_warp(const char* what, void* item, void (*resolve)(void* const*)) {
  WarpMeeting& warp = state.warps[running / 32];
  REQUIRE(!warp.arrived || warp.what == what, "at %s, while other lanes of its warp are at %s", what, warp.what);
  warp.what = what;
  warp.items[running % 32] = item;
  meet(warp, 32, what, [&] { resolve(warp.items); });
}

void act_as(u32 thread, const std::function<void()>& act) {
  const u32 before = running;
  running = thread;
  act();
  running = before;
}

u32 thread() { return running; }
u32 block() { return state.index; }
u32 blocks() { return launch.blocks; }

void sync_block() {
  meet(state.barriers[0], launch.threads, "sync_block", [] {});
}

void sync_group(int barrier) {
  REQUIRE(barrier > 0 && barrier < 16, "there is no named barrier %d", barrier);
  meet(state.barriers[barrier], 128, "sync_group", [] {});
}

void follow_previous_kernel() { state.threads[running].follows = true; }

void expect_previous_kernel_done() {
  REQUIRE(state.threads[running].follows, "uses global memory before follow_previous_kernel");
}

void set_registers(int count, bool grow) {
  int& registers = state.threads[running].registers;
  const int more = count - (registers ? registers : int(launch.registers));
  REQUIRE(count % 8 == 0 && count >= 24 && count <= 256, "setmaxnreg cannot take %d", count);
  REQUIRE(grow ? more >= 0 : more <= 0, "setmaxnreg goes the wrong way, from %d to %d", count - more, count);
  REQUIRE(running / 128 < launch.threads / 128, "setmaxnreg needs a whole warpgroup");
  while (int(state.free_registers) < more) wait_while(state.free_registers, state.free_registers, "grow_registers");
  state.free_registers -= more;
  registers = count;
}

}  // namespace machine
