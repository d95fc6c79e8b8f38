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

// Where the TMA copies to: this block's shared memory, or only the L2 cache.
enum class Into { BLOCK, CACHE };

// A copy by the TMA, in the `mode` of its map, from the place `at` and with the taps `by`.
// clang-format off
#define GK_FETCH(rank, mode, at, by, ...)                                                                       \
  if constexpr (RANK == rank) {                                                                                 \
    if constexpr (TO == Into::BLOCK)                                                                            \
      GK_COPY("cp.async.bulk.tensor." #rank "d.shared::cluster.global" mode ".mbarrier::complete_tx::bytes"     \
              " [%0], [%1, " at "], [%2]" by ";", __VA_ARGS__);                                                 \
    if constexpr (TO == Into::CACHE)                                                                            \
      GK_COPY("cp.async.bulk.prefetch.tensor." #rank "d.L2.global" mode " [%1, " at "]" by ";", __VA_ARGS__);   \
  }
#define GK_COPY(text, ...) asm volatile(text :: "r"(to), "l"(map), "r"(barrier), __VA_ARGS__ : "memory")

// Copies the box at `c`, innermost dimension first.
template <Into TO = Into::BLOCK, int RANK>
GK_FN void load_box(u32 to, const TensorMap* map, u32 barrier, const int (&c)[RANK]) {
  GK_FETCH(2, "", "{%3, %4}", "", "r"(c[0]), "r"(c[1]))
  GK_FETCH(3, "", "{%3, %4, %5}", "", "r"(c[0]), "r"(c[1]), "r"(c[2]))
  GK_FETCH(4, "", "{%3, %4, %5, %6}", "", "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]))
  GK_FETCH(5, "", "{%3, %4, %5, %6, %7}", "", "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]), "r"(c[4]))
}

// Copies a run of pixels that starts at `c`, each moved by `tap`.
template <Into TO, int RANK>
GK_FN void load_window(u32 to, const TensorMap* map, u32 barrier, const int (&c)[RANK], const u16 (&tap)[RANK - 2]) {
  GK_FETCH(3, ".im2col", "{%3, %4, %5}", ", {%6}", "r"(c[0]), "r"(c[1]), "r"(c[2]), "h"(tap[0]))
  GK_FETCH(4, ".im2col", "{%3, %4, %5, %6}", ", {%7, %8}",
           "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]), "h"(tap[0]), "h"(tap[1]))
  GK_FETCH(5, ".im2col", "{%3, %4, %5, %6, %7}", ", {%8, %9, %10}",
           "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]), "r"(c[4]), "h"(tap[0]), "h"(tap[1]), "h"(tap[2]))
}
#undef GK_COPY
#undef GK_FETCH
// clang-format on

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

// Waits until at most PENDING groups are unfinished. It is a loop that runs once, since within a basic block
// CUDA 13.0's assembler can move reads of the totals to before the wait.
template <int PENDING>
GK_FN void wgmma_wait() {
  asm volatile(
      "{ .reg .pred p; .reg .u32 blocks; mov.u32 blocks, %%nctaid.x; setp.eq.u32 p, blocks, 0;\n"
      "AGAIN: wgmma.wait_group.sync.aligned %0; @p bra.uni AGAIN; }" ::"n"(PENDING)
      : "memory");
}

// Waits for all but the last group, for a caller that will read no totals.
GK_FN void wgmma_throttle() { asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory"); }

// Keeps the compiler from moving a use of this accumulator across the fences above.
GK_FN void pin(f32& total) { asm volatile("" : "+f"(total)::"memory"); }
GK_FN void pin(i32& total) { asm volatile("" : "+r"(total)::"memory"); }

// The same for a register of an operand.
GK_FN void pin(u32& word) { asm volatile("" : "+r"(word)::"memory"); }

// The instruction names each of its registers, so these list their operand numbers, eight at a time after the first.
// clang-format off
#define GK_TOTALS_16(F)
#define GK_TOTALS_32(F) GK_TOTALS_16(F) F(8, 9, 10, 11, 12, 13, 14, 15)
#define GK_TOTALS_48(F) GK_TOTALS_32(F) F(16, 17, 18, 19, 20, 21, 22, 23)
#define GK_TOTALS_64(F) GK_TOTALS_48(F) F(24, 25, 26, 27, 28, 29, 30, 31)
#define GK_TOTALS_80(F) GK_TOTALS_64(F) F(32, 33, 34, 35, 36, 37, 38, 39)
#define GK_TOTALS_96(F) GK_TOTALS_80(F) F(40, 41, 42, 43, 44, 45, 46, 47)
#define GK_TOTALS_112(F) GK_TOTALS_96(F) F(48, 49, 50, 51, 52, 53, 54, 55)
#define GK_TOTALS_128(F) GK_TOTALS_112(F) F(56, 57, 58, 59, 60, 61, 62, 63)
#define GK_TOTALS_144(F) GK_TOTALS_128(F) F(64, 65, 66, 67, 68, 69, 70, 71)
#define GK_TOTALS_160(F) GK_TOTALS_144(F) F(72, 73, 74, 75, 76, 77, 78, 79)
#define GK_TOTALS_176(F) GK_TOTALS_160(F) F(80, 81, 82, 83, 84, 85, 86, 87)
#define GK_TOTALS_192(F) GK_TOTALS_176(F) F(88, 89, 90, 91, 92, 93, 94, 95)
#define GK_TOTALS_208(F) GK_TOTALS_192(F) F(96, 97, 98, 99, 100, 101, 102, 103)
#define GK_TOTALS_224(F) GK_TOTALS_208(F) F(104, 105, 106, 107, 108, 109, 110, 111)
#define GK_TOTALS_240(F) GK_TOTALS_224(F) F(112, 113, 114, 115, 116, 117, 118, 119)
#define GK_TOTALS_256(F) GK_TOTALS_240(F) F(120, 121, 122, 123, 124, 125, 126, 127)
#define GK_NAMES(a, b, c, d, e, f, g, h) ", %" #a ", %" #b ", %" #c ", %" #d ", %" #e ", %" #f ", %" #g ", %" #h
#define GK_EIGHT(as, a, b, c, d, e, f, g, h) as(total[a]), as(total[b]), as(total[c]), as(total[d]), \
  as(total[e]), as(total[f]), as(total[g]), as(total[h])
#define GK_FLOAT "+f"
#define GK_INTEGER "+r"
#define GK_MORE_FLOAT(...) , GK_EIGHT(GK_FLOAT, __VA_ARGS__)
#define GK_MORE_INTEGER(...) , GK_EIGHT(GK_INTEGER, __VA_ARGS__)
#define GK_WGMMA(columns, kind, shape, operands, ...)                                                           \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns shape " {%0, %1, %2, %3, %4, %5, %6, %7"            \
               GK_TOTALS_##columns(GK_NAMES) "}, " operands ";"                                                 \
               : GK_EIGHT(GK_##kind, 0, 1, 2, 3, 4, 5, 6, 7) GK_TOTALS_##columns(GK_MORE_##kind) : __VA_ARGS__)
#define GK_WGMMA_HALVES(columns, ...)                                                                           \
  if constexpr (same<T, f16>) GK_WGMMA(columns, FLOAT, "k16.f32.f16.f16", __VA_ARGS__);                         \
  if constexpr (same<T, bf16>) GK_WGMMA(columns, FLOAT, "k16.f32.bf16.bf16", __VA_ARGS__)

// total (64 rows) += a * b, for 32 bytes of depth, across a warpgroup; or `=` unless ADDS. `b` is a matrix descriptor, and
// `a` is one too or else a thread's four words. The arguments after `columns` are the operand numbers that follow the totals'.
#define GK_WGMMA_FOR(columns, p, q, r, s, t, u)                                                                 \
  template <class T, bool TRANSPOSE_A, bool TRANSPOSE_B, bool ADDS = true>                                      \
  GK_FN void wgmma(f32 (&total)[columns / 2], u64 a, u64 b) {                                                   \
    GK_WGMMA_HALVES(columns, "%" #p ", %" #q ", %" #r ", 1, 1, %" #s ", %" #t,                                  \
                    "l"(a), "l"(b), "n"(int(ADDS)), "n"(int(TRANSPOSE_A)), "n"(int(TRANSPOSE_B)));              \
    if constexpr (same<T, f32>)                                                                                 \
      GK_WGMMA(columns, FLOAT, "k8.f32.tf32.tf32", "%" #p ", %" #q ", %" #r ", 1, 1",                           \
               "l"(a), "l"(b), "n"(int(ADDS)));                                                                 \
  }                                                                                                             \
  template <class T, bool, bool>                                                                                \
  GK_FN void wgmma(i32 (&total)[columns / 2], u64 a, u64 b) {                                                   \
    if constexpr (same<T, i8>) GK_WGMMA(columns, INTEGER, "k32.s32.s8.s8", "%" #p ", %" #q ", 1", "l"(a), "l"(b)); \
    if constexpr (same<T, u8>) GK_WGMMA(columns, INTEGER, "k32.s32.u8.u8", "%" #p ", %" #q ", 1", "l"(a), "l"(b)); \
  }                                                                                                             \
  template <class T, bool TRANSPOSE_B>                                                                          \
  GK_FN void wgmma(f32 (&total)[columns / 2], const u32 (&a)[4], u64 b) {                                       \
    GK_WGMMA_HALVES(columns, "{%" #p ", %" #q ", %" #r ", %" #s "}, %" #t ", 1, 1, 1, %" #u,                    \
                    "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(TRANSPOSE_B)));                 \
  }
// A plan lists the widths that it uses.
GK_WGMMA_WIDTHS(GK_WGMMA_FOR)
// clang-format on

}  // namespace gk::ptx
