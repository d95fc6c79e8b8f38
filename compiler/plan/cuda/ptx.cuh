// Thin wrappers of the PTX that any card has, or that older cards can do without.
#pragma once
#include "gk/core.cuh"

namespace gk::ptx {

GK_FN u32 thread() { return threadIdx.x; }
GK_FN u32 block() { return blockIdx.x; }
GK_FN u32 blocks() { return gridDim.x; }
GK_FN void sync_block() { __syncthreads(); }

// Joins the 128 threads of one warpgroup.
GK_FN void sync_group(int group) { asm volatile("bar.sync %0, 128;" ::"r"(group + 1) : "memory"); }

GK_FN u32 shuffle_xor(u32 value, int lanes) { return __shfl_xor_sync(~0u, value, lanes); }

GK_FN bool any(bool condition) { return __any_sync(~0u, condition); }

// Tells the compiler that all of a warp has this value.
GK_FN u32 uniform(u32 value) { return __shfl_sync(~0u, value, 0); }

// Waits for the kernel before this one on the stream, and lets the next one start its own preparations.
GK_FN void follow_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

GK_FN u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }

template <class T>
GK_FN T* global(char* address) {
  __builtin_assume(__isGlobal(address));
  return (T*)address;
}

// Asks for a line of memory to be brought to the L2 cache.
GK_FN void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// A store to global memory that stays one instruction, outside any branch.
GK_FN void store_if(bool wanted, void* to, const u16 (&from)[1]) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b16 [%1], %2; }" ::"r"(u32(wanted)), "l"(to),
               "h"(from[0]));
}
template <int COUNT>
GK_FN void store_if(bool wanted, void* to, const u32 (&from)[COUNT]) {
#define GK_STORE(count, form, values, ...)                                                    \
  if constexpr (COUNT == count)                                                               \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global" form ".b32 [%1], " values \
               "; }" ::"r"(u32(wanted)),                                                      \
               "l"(to), __VA_ARGS__)
  GK_STORE(1, "", "%2", "r"(from[0]));
  GK_STORE(2, ".v2", "{%2, %3}", "r"(from[0]), "r"(from[1]));
  GK_STORE(4, ".v4", "{%2, %3, %4, %5}", "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3]));
#undef GK_STORE
}

// The same value, which the compiler takes for a new one. What follows from it is then not kept in registers for long.
GK_FN u32 afresh(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

// The low or the high halves of two words, as one.
GK_FN u32 halves(u32 first, u32 second, bool high) { return __byte_perm(first, second, high ? 0x7632 : 0x5410); }

// The address of the block's dynamic shared memory, which is aligned to 1024.
GK_FN u32 shared_base() {
  extern __shared__ __align__(1024) char memory[];
  return (u32)__cvta_generic_to_shared(memory);
}

template <class T>
GK_FN T& shared(u32 address) {
  return *(T*)__cvta_shared_to_generic(address);
}

GK_FN void store_low_half(u32 address, u32 word) { asm volatile("st.shared.b16 [%0], %1;" ::"r"(address), "r"(word)); }

GK_FN f32 widen(f16 value) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

GK_FN f16 round_to_f16(f32 value) {
  f16 narrow;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
  return narrow;
}

GK_FN bf16 round_to_bf16(f32 value) {
#if __CUDA_ARCH__ >= 800
  bf16 narrow;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
  return narrow;
#else
  const u32 bits = __float_as_uint(value);
  return {u16(value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

// Rounds two values to f16 or bf16, into one word.
template <class T>
GK_FN u32 round_pair(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (same<T, f16>) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  if constexpr (same<T, bf16>) asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
#else
  if constexpr (same<T, f16>) return round_to_f16(low).bits | u32(round_to_f16(high).bits) << 16;
  return round_to_bf16(low).bits | u32(round_to_bf16(high).bits) << 16;
#endif
}

// Rounds the bits of an f32 to TF32. The tensor cores would just drop the rest, which shrinks every product.
GK_FN u32 round_to_tf32(u32 bits) {
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#elif __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
  return bits;
}

GK_FN f32 round_towards_zero(f64 value) { return __double2float_rz(value); }

// Within one unit in the last place, if both it and `a` are normal.
GK_FN f32 reciprocal(f32 a) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

// Within two units in the last place, and zero where it would not be normal.
GK_FN f32 exp2(f32 a) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

// Towards zero, and to the nearer end of i64 from beyond it.
GK_FN i64 truncate(f32 a) { return __float2ll_rz(a); }
GK_FN i64 truncate(f64 a) { return __double2ll_rz(a); }

// A sum that is never fused with a product before it.
GK_FN f32 add_rounded(f32 a, f32 b) { return __fadd_rn(a, b); }
GK_FN f64 add_rounded(f64 a, f64 b) { return __dadd_rn(a, b); }

// The greater and the lesser of two values, or NaN if either is.
GK_FN f32 max_or_nan(f32 a, f32 b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || a != a ? a : b;
#endif
}

GK_FN f32 min_or_nan(f32 a, f32 b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a < b || a != a ? a : b;
#endif
}

// Starts filling 4, 8 or 16 bytes of shared memory. The first `taken`, if they are `wanted`, are read from `from`, and
// the others are zeros. With REREAD, even 16 bytes stay in the L1 cache.
template <int BYTES, bool REREAD = false>
GK_FN void copy_async(u32 to, const void* from, bool wanted, u32 taken = BYTES) {
#if __CUDA_ARCH__ >= 800
  const u32 bytes = wanted ? taken : 0;
  if constexpr (BYTES == 16 && !REREAD)
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes));
  else
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %3, %2;" ::"r"(to), "l"(from), "r"(bytes), "n"(BYTES));
#else
  struct alignas(BYTES) Bytes {
    u32 words[BYTES / 4];
  };
  Bytes packet = wanted ? *(const Bytes*)from : Bytes{};
#pragma unroll
  for (int i = 0; i < BYTES / 4; i++) packet.words[i] = 4 * i < taken ? packet.words[i] : 0;
  shared<Bytes>(to) = packet;
#endif
}

GK_FN void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until at most PENDING of this thread's committed groups of copies are unfinished.
template <int PENDING>
GK_FN void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// Reads four 8x8 matrices of 16-bit elements. Each lane gives the address of one row.
template <bool TRANSPOSE>
GK_FN void load_matrices(u32 (&to)[4], u32 row) {
  if constexpr (TRANSPOSE)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row));
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row));
}

// The inverse of load_matrices.
template <bool TRANSPOSE>
GK_FN void store_matrices(u32 row, const u32 (&from)[4]) {
#if __CUDA_ARCH__ >= 900
  if constexpr (TRANSPOSE)
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(from[0]),
                 "r"(from[1]), "r"(from[2]), "r"(from[3]));
  else
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(from[0]),
                 "r"(from[1]), "r"(from[2]), "r"(from[3]));
#else
  const u32 lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    u32 pair = from[i];
    if constexpr (TRANSPOSE) asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    shared<u32>(__shfl_sync(~0u, row, 8 * i + lane / 4) + lane % 4 * 4) = pair;
  }
#endif
}

// total (16x8) += a (16 rows of 32 bytes) * b (8 columns of 32 bytes), across a warp. f32 operands must be TF32.
template <class T>
GK_FN void mma(f32* total, const u32 (&a)[4], u32 b0, u32 b1) {
#define GK_MMA(shape, type)                                                  \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(total[0]), "+f"(total[1]), "+f"(total[2]), "+f"(total[3])       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (same<T, f16>) GK_MMA("m16n8k16", "f16");
  if constexpr (same<T, bf16>) GK_MMA("m16n8k16", "bf16");
  if constexpr (same<T, f32>) GK_MMA("m16n8k8", "tf32");
#undef GK_MMA
}

// The same for 8-bit integers. The totals wrap.
template <class T>
GK_FN void mma(i32* total, const u32 (&a)[4], u32 b0, u32 b1) {
#define GK_MMA(type)                                                         \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." type "." type                 \
      ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+r"(total[0]), "+r"(total[1]), "+r"(total[2]), "+r"(total[3])       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (same<T, i8>) GK_MMA("s8");
  if constexpr (same<T, u8>) GK_MMA("u8");
#undef GK_MMA
}

}  // namespace gk::ptx
