// Shared memory, and cp.async.
#include <sanitizer/asan_interface.h>

#include "runner.h"

namespace machine {
namespace {

constexpr u32 MOST_SHARED = 228 * 1024;
alignas(1024) char shared_memory[MOST_SHARED];

// How many fences the block has run, and by 16-byte unit how many it had run at the last ordinary access.
// So any thread's fence counts, which is kinder than a card.
u32 fences, fences_at_access[MOST_SHARED / 16];

struct Copy {
  u32 to, bytes;
  char data[16];
};
std::vector<InFlight<Copy>> copies;

}  // namespace

void reset_memory() {
  REQUIRE(launch.shared_bytes <= MOST_SHARED, "no card has %u bytes of shared memory", launch.shared_bytes);
  memset(shared_memory, POISON, launch.shared_bytes);
  fences++;
  copies.resize(launch.threads);
  for (auto& started : copies) {
    started.operations.clear();
    started.group_ends.clear();
  }
}

char* shared_at(u32 address, u32 bytes, u32 alignment) {
  const i64 offset = i64(address) - SHARED_BASE;
  REQUIRE(offset >= 0 && offset + bytes <= launch.shared_bytes,
          "%u bytes at %lld are outside the %u bytes of shared memory", bytes, offset, launch.shared_bytes);
  REQUIRE((address & (alignment - 1)) == 0, "shared memory at %lld is not aligned to %u", offset, alignment);
  return shared_memory + offset;
}

void* access_shared(u32 address, u32 bytes, u32 alignment) {
  char* place = shared_at(address, bytes, alignment);
  fences_at_access[(address - SHARED_BASE) / 16] = fences;
  return place;
}

void fence_async() { fences++; }

void expect_fenced(u32 address, const char* what) {
  shared_at(address, 1, 1);
  REQUIRE(fences_at_access[(address - SHARED_BASE) / 16] != fences,
          "%s uses shared memory at %u with no fence_async since an ordinary access", what, address - SHARED_BASE);
}

void expect_global(const void* address, u64 bytes) {
  expect_previous_kernel_done();
  expect_allocated(address, bytes);
}

void expect_allocated(const void* address, u64 bytes) {
  if (void* bad = __asan_region_is_poisoned(const_cast<void*>(address), bytes)) {
    __asan_describe_address(bad);
    fail("%llu bytes of global memory are outside their tensor", bytes);
  }
}

void copy_async(u32 to, const void* from, u32 bytes, u32 taken) {
  Copy copy{to, bytes, {}};
  if (taken > 0) {
    REQUIRE(taken <= bytes && taken % 4 == 0, "copy_async takes %u of %u bytes", taken, bytes);
    REQUIRE(uintptr_t(from) % bytes == 0, "copy_async reads %u bytes from a misaligned address", bytes);
    expect_global(from, bytes);
    memcpy(copy.data, from, taken);
  }
  memset(shared_at(to, bytes, bytes), POISON, bytes);
  copies[thread()].operations.push_back(copy);
  if (launch.architecture < 80) finish_copies(copies_started());
}

u64 copies_started() { return copies[thread()].started(); }

void finish_copies(u64 count) {
  for (auto& started = copies[thread()]; started.finished < count && !started.operations.empty();) {
    const Copy copy = started.pop();
    memcpy(access_shared(copy.to, copy.bytes, copy.bytes), copy.data, copy.bytes);
  }
}

void commit_copies() { copies[thread()].commit(); }
void wait_for_copies(u32 pending) { finish_copies(copies[thread()].due(pending)); }

}  // namespace machine
