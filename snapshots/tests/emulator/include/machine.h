// The instructions that the runner carries out for a kernel. Each acts for the thread that is running.
#pragma once

namespace machine {

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

// Where dynamic shared memory starts, as on a card that keeps the first kilobyte for itself.
constexpr u32 SHARED_BASE = 1024;

// The type of the tensor cores' operands.
enum class Operand { F16, BF16, TF32, I8, U8 };

// threads.cc
u32 thread();
u32 block();
u32 blocks();
void sync_block();
void sync_group(int barrier);
void follow_previous_kernel();
void expect_previous_kernel_done();
void set_registers(int count, bool grow);

// numbers.cc
float widen_f16(u16 bits);
u16 round_to_f16(float value);
u16 round_to_bf16(float value);
u32 round_to_tf32(u32 bits);
float round_towards_zero(double value);

// memory.cc
void* access_shared(u32 address, u32 bytes, u32 alignment);
void expect_global(const void* address, u64 bytes);
void copy_async(u32 to, const void* from, u32 bytes, u32 taken);
void commit_copies();
void wait_for_copies(u32 pending);
void fence_async();

// warp.cc
u32 shuffle(u32 value, u32 from_lane);
u32 uniform(u32 value);
bool elect();
void load_matrices(u32* to, u32 row, bool transpose);
void store_matrices(u32 row, const u32* from, bool transpose);
void mma(Operand type, void* total, const u32* a, u32 b0, u32 b1);

// barriers.cc
void barrier_init(u32 address, int arrivals);
void barrier_arrive(u32 address, int expected_bytes);
void barrier_arrive_after_copies(u32 address);
void barrier_wait(u32 address, u32 parity);

// tma.cc
enum class Into { BLOCK, CACHE };
void prefetch_map(const void* map);
void load_box(Into into, u32 to, const void* map, u32 barrier, int rank, const int* corner);
void load_window(Into into, u32 to, const void* map, u32 barrier, int rank, const int* corner, const u16* tap);
void store_box(const void* map, u32 from, int rank, const int* corner);
void wait_for_stores(u32 pending);

// wgmma.cc
struct Form {
  Operand type;
  int columns;
  bool transpose_a, transpose_b, adds;
};
void wgmma_begin();
// The left operand is the descriptor `a`, unless a thread gives its four `words`. Those are read when the multiply
// ends.
void wgmma(const Form& form, void* total, u64 a, const u32* words, u64 b);
void wgmma_commit();
void wgmma_wait(u32 pending);

}  // namespace machine
