// Thin wrappers of Hopper's PTX: barriers, the tensor memory accelerator (TMA) and warpgroup multiplies.
#pragma once
#include "gk/ptx.cuh"

namespace gk::ptx {

GK_FN void barrier_init(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

GK_FN void barrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives, and makes the phase also wait for this many bytes from the TMA.
GK_FN void barrier_expect(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Arrives once this thread's copy_async calls have finished.
GK_FN void barrier_arrive_after_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// Waits until the phase of this parity has ended. A wait of many seconds traps, so that a fault cannot hang the card.
GK_FN void barrier_wait(u32 barrier, u32 parity) {
  asm volatile(
      "{ .reg .pred p; .reg .u32 start, now;\n"
      "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE;\n"
      "mov.u32 start, %%globaltimer_hi;\n"
      "WAIT: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE;\n"
      "mov.u32 now, %%globaltimer_hi; sub.u32 now, now, start; setp.lt.u32 p, now, 4; @p bra WAIT; trap;\n"
      "DONE: }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// Orders ordinary accesses to shared memory before those of the TMA and of wgmma.
GK_FN void fence_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// True for one lane of a whole warp.
GK_FN bool elect() {
  u32 chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen;
}

// Sets the registers of each thread of this warpgroup.
template <int REGISTERS>
GK_FN void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}
template <int REGISTERS>
GK_FN void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

GK_FN void prefetch_map(const TensorMap* map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory"); }

// Copies the box at `c`, innermost dimension first, to shared memory.
template <int RANK>
GK_FN void load_box(u32 to, const TensorMap* map, u32 barrier, const int (&c)[RANK]) {
#define GK_LOAD(rank, at, ...)                                                                                      \
  if constexpr (RANK == rank)                                                                                       \
  asm volatile("cp.async.bulk.tensor." #rank "d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, " at \
               "], [%2];" ::"r"(to),                                                                                \
               "l"(map), "r"(barrier), __VA_ARGS__                                                                  \
               : "memory")
  GK_LOAD(2, "{%3, %4}", "r"(c[0]), "r"(c[1]));
  GK_LOAD(3, "{%3, %4, %5}", "r"(c[0]), "r"(c[1]), "r"(c[2]));
  GK_LOAD(4, "{%3, %4, %5, %6}", "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]));
  GK_LOAD(5, "{%3, %4, %5, %6, %7}", "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]), "r"(c[4]));
#undef GK_LOAD
}

// Copies a run of pixels that starts at `c`, each moved by `tap`, to shared memory.
template <int RANK>
GK_FN void load_window(u32 to, const TensorMap* map, u32 barrier, const int (&c)[RANK], const u16 (&tap)[RANK - 2]) {
#define GK_LOAD(rank, at, by, ...)                                                                          \
  if constexpr (RANK == rank)                                                                               \
  asm volatile("cp.async.bulk.tensor." #rank                                                                \
               "d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%1, " at "], [%2], " by \
               ";" ::"r"(to),                                                                               \
               "l"(map), "r"(barrier), "r"(c[0]), "r"(c[1]), "r"(c[2]), __VA_ARGS__                         \
               : "memory")
  GK_LOAD(3, "{%3, %4, %5}", "{%6}", "h"(tap[0]));
  GK_LOAD(4, "{%3, %4, %5, %6}", "{%7, %8}", "r"(c[3]), "h"(tap[0]), "h"(tap[1]));
  GK_LOAD(5, "{%3, %4, %5, %6, %7}", "{%8, %9, %10}", "r"(c[3]), "r"(c[4]), "h"(tap[0]), "h"(tap[1]), "h"(tap[2]));
#undef GK_LOAD
}

// Starts copying a box from shared memory, as a group of its own.
template <int RANK>
GK_FN void store_box(const TensorMap* map, u32 from, const int (&c)[RANK]) {
#define GK_STORE(rank, at, ...)                                                                                \
  if constexpr (RANK == rank)                                                                                  \
  asm volatile("cp.async.bulk.tensor." #rank "d.global.shared::cta.bulk_group [%0, " at "], [%1];" ::"l"(map), \
               "r"(from), __VA_ARGS__                                                                          \
               : "memory")
  GK_STORE(2, "{%2, %3}", "r"(c[0]), "r"(c[1]));
  GK_STORE(3, "{%2, %3, %4}", "r"(c[0]), "r"(c[1]), "r"(c[2]));
  GK_STORE(4, "{%2, %3, %4, %5}", "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]));
  GK_STORE(5, "{%2, %3, %4, %5, %6}", "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]), "r"(c[4]));
#undef GK_STORE
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until at most PENDING of this thread's store_box calls still read shared memory.
template <int PENDING>
GK_FN void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

GK_FN void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
GK_FN void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING>
GK_FN void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a use of this accumulator across the fences above.
GK_FN void pin(f32& total) { asm volatile("" : "+f"(total)::"memory"); }

// The instruction names each of its registers, so these list the operand numbers of all but the first eight.
// clang-format off
#define GK_TOTALS_16(F)
#define GK_TOTALS_32(F) GK_TOTALS_16(F) F(10, 11, 12, 13, 14, 15, 16, 17)
#define GK_TOTALS_48(F) GK_TOTALS_32(F) F(18, 19, 20, 21, 22, 23, 24, 25)
#define GK_TOTALS_64(F) GK_TOTALS_48(F) F(26, 27, 28, 29, 30, 31, 32, 33)
#define GK_TOTALS_80(F) GK_TOTALS_64(F) F(34, 35, 36, 37, 38, 39, 40, 41)
#define GK_TOTALS_96(F) GK_TOTALS_80(F) F(42, 43, 44, 45, 46, 47, 48, 49)
#define GK_TOTALS_112(F) GK_TOTALS_96(F) F(50, 51, 52, 53, 54, 55, 56, 57)
#define GK_TOTALS_128(F) GK_TOTALS_112(F) F(58, 59, 60, 61, 62, 63, 64, 65)
#define GK_TOTALS_144(F) GK_TOTALS_128(F) F(66, 67, 68, 69, 70, 71, 72, 73)
#define GK_TOTALS_160(F) GK_TOTALS_144(F) F(74, 75, 76, 77, 78, 79, 80, 81)
#define GK_TOTALS_176(F) GK_TOTALS_160(F) F(82, 83, 84, 85, 86, 87, 88, 89)
#define GK_TOTALS_192(F) GK_TOTALS_176(F) F(90, 91, 92, 93, 94, 95, 96, 97)
#define GK_TOTALS_208(F) GK_TOTALS_192(F) F(98, 99, 100, 101, 102, 103, 104, 105)
#define GK_TOTALS_224(F) GK_TOTALS_208(F) F(106, 107, 108, 109, 110, 111, 112, 113)
#define GK_TOTALS_240(F) GK_TOTALS_224(F) F(114, 115, 116, 117, 118, 119, 120, 121)
#define GK_TOTALS_256(F) GK_TOTALS_240(F) F(122, 123, 124, 125, 126, 127, 128, 129)
#define GK_TOTALS_OF(columns, F) GK_TOTALS_##columns(F)
#define GK_TOTALS(columns, F) GK_TOTALS_OF(columns, F)
#define GK_NAMES(a, b, c, d, e, f, g, h) ", %" #a ", %" #b ", %" #c ", %" #d ", %" #e ", %" #f ", %" #g ", %" #h
#define GK_BOUND(a, b, c, d, e, f, g, h) , "+f"(total[a - 2]), "+f"(total[b - 2]), "+f"(total[c - 2]), \
  "+f"(total[d - 2]), "+f"(total[e - 2]), "+f"(total[f - 2]), "+f"(total[g - 2]), "+f"(total[h - 2])

// total (64 x COLUMNS) += a * b, for 32 bytes of depth, across a warpgroup. `a` and `b` are matrix descriptors.
// A module has one form of the instruction, which the GK_WGMMA macros spell out to match the template arguments.
template <class T, int COLUMNS, bool TRANSPOSE_A, bool TRANSPOSE_B>
GK_FN void wgmma(f32 (&total)[COLUMNS / 2], u64 a, u64 b) {
  static_assert(COLUMNS == GK_WGMMA_COLUMNS);
  asm volatile("wgmma.mma_async.sync.aligned." GK_WGMMA_SHAPE
               " {%2, %3, %4, %5, %6, %7, %8, %9" GK_TOTALS(GK_WGMMA_COLUMNS, GK_NAMES) "}, %0, %1, 1, 1, 1"
               GK_WGMMA_TRANSPOSES ";"
               : "+l"(a), "+l"(b) GK_BOUND(2, 3, 4, 5, 6, 7, 8, 9) GK_TOTALS(GK_WGMMA_COLUMNS, GK_BOUND));
}
// clang-format on

}  // namespace gk::ptx
