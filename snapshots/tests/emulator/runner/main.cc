// Runs one plan's kernels. It reads the job that `job.rs` writes, and answers with the contents of the job's buffers.
#include <dlfcn.h>
#include <sanitizer/asan_interface.h>
#include <sys/time.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "runner.h"

// Wide gaps between allocations catch accesses that stray far. Frames go unnamed, since templates fill screens.
extern "C" const char* __asan_default_options() {
  return "redzone=2048:detect_leaks=0:detect_stack_use_after_return=0:handle_sigill=1:print_legend=0:print_summary=0:"
         "stack_trace_format='    at %S'";
}
extern "C" const char* __ubsan_default_options() { return "print_stacktrace=1:stack_trace_format='    at %S'"; }

namespace machine {
namespace {

constexpr int MOST_SECONDS = 300;

void read_bytes(void* to, size_t count) { REQUIRE(fread(to, 1, count, stdin) == count, "the job ends early"); }

i64 read_word() {
  i64 word;
  read_bytes(&word, sizeof word);
  return word;
}

template <class List = std::vector<i64>>
List read_list() {
  List list(read_word(), 0);
  read_bytes(list.data(), list.size() * sizeof list[0]);
  return list;
}

// A tensor's bytes, which end where their allocation does.
struct Buffer {
  char* start;
  size_t lead, bytes;
};
std::vector<Buffer> buffers;

void read_buffer() {
  const size_t lead = read_word(), bytes = read_word();
  void* allocation;
  REQUIRE(!posix_memalign(&allocation, 256, lead + bytes), "no memory for a buffer");
  buffers.push_back({(char*)allocation + lead, lead, bytes});
  memset(allocation, POISON, lead);
  read_bytes(buffers.back().start, bytes);
  __asan_poison_memory_region(allocation, lead / 8 * 8);
}

void write_buffer(const Buffer& buffer) {
  // The sanitizer cannot guard the start of an 8-byte word.
  for (size_t i = 1; i <= buffer.lead % 8; i++)
    REQUIRE(buffer.start[-i] == char(POISON), "a kernel wrote just before a tensor");
  fwrite(buffer.start, 1, buffer.bytes, stdout);
}

char* read_address() {
  const i64 buffer = read_word(), offset = read_word();
  return buffer < 0 ? nullptr : buffers.at(buffer).start + offset;
}

std::vector<u64> read_parameter() {
  std::vector<u64> words;
  for (i64 count = read_word(); count > 0; count--) {
    const auto map = encode({read_address(), read_word(), read_word(), read_list(), read_list(), read_list(),
                             read_list(), read_list(), read_list(), read_word(), read_word(), read_word()});
    words.insert(words.end(), map.begin(), map.end());
  }
  for (i64 count = read_word(); count > 0; count--) words.push_back(uintptr_t(read_address()));
  for (i64 word : read_list()) words.push_back(word);
  words.resize((words.size() + 7) / 8 * 8);
  return words;
}

template <class Function>
Function* find(void* module, const char* name) {
  void* symbol = dlsym(module, name);
  REQUIRE(symbol, "%s", dlerror());
  return (Function*)symbol;
}

void run_kernel() {
  void* module = dlopen(read_list<std::string>().c_str(), RTLD_NOW);
  REQUIRE(module, "%s", dlerror());
  launch = {u32(read_word()), u32(read_word()), u32(read_word()), u32(read_word())};
  launch.enter = find<void(const void*)>(module, "emulator_enter");

  u32 most_threads, least_blocks;
  find<void(u32*, u32*)>(module, "emulator_bounds")(&most_threads, &least_blocks);
  REQUIRE(launch.blocks > 0 && launch.threads > 0 && launch.threads <= std::min(most_threads, 1024u),
          "cannot launch %u blocks of %u threads, with a bound of %u", launch.blocks, launch.threads, most_threads);
  launch.registers = std::min(65536 / (most_threads * std::max(least_blocks, 1u)) / 8 * 8, 256u);

  const std::vector<u64> words = read_parameter();
  alignas(64) static u64 parameter[512];
  const u32 bytes = find<u32()>(module, "emulator_parameter_bytes")();
  REQUIRE(bytes == 8 * words.size() && bytes <= sizeof parameter, "the kernel takes %u bytes, and is given %zu", bytes,
          8 * words.size());
  launch.args = memcpy(parameter, words.data(), bytes);
  for (u32 index = 0; index < launch.blocks; index++) run_block(index);
}

}  // namespace
}  // namespace machine

int main() {
  using namespace machine;
  signal(SIGVTALRM, [](int) { fail("still running after %d seconds", MOST_SECONDS); });
  const itimerval limit{{}, {MOST_SECONDS, 0}};
  setitimer(ITIMER_VIRTUAL, &limit, nullptr);

  for (i64 count = read_word(); count > 0; count--) read_buffer();
  for (i64 count = read_word(); count > 0; count--) run_kernel();
  for (const Buffer& buffer : buffers) write_buffer(buffer);
}
