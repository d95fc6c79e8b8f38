// Stands in for the device library's header of this name.
#pragma once
#include "gk/core.cuh"
#include "machine.h"

namespace gk::ptx {

using machine::block;
using machine::blocks;
using machine::commit_copies;
using machine::follow_previous_kernel;
using machine::round_to_tf32;
using machine::round_towards_zero;
using machine::sync_block;
using machine::thread;
using machine::uniform;

GK_FN void sync_group(int group) { machine::sync_group(group + 1); }
GK_FN u32 shuffle_xor(u32 value, int lanes) { return machine::shuffle(value, thread() % 32 ^ lanes); }
GK_FN bool any(bool condition) {
  for (int apart = 1; apart < 32; apart *= 2) condition |= shuffle_xor(condition, apart);
  return condition;
}
GK_FN void prefetch(const void* address) { machine::expect_global(address, 1); }
GK_FN u32 multiply_high(u32 a, u32 b) { return u64(a) * b >> 32; }

template <class T>
GK_FN T* global(char* address) {
  machine::expect_previous_kernel_done();
  return (T*)address;
}

GK_FN u32 afresh(u32 value) { return value; }
GK_FN u32 halves(u32 first, u32 second, bool high) { return u16(first >> 16 * high) | second >> 16 * high << 16; }

GK_FN u32 shared_base() { return machine::SHARED_BASE; }

template <class T>
GK_FN T& shared(u32 address) {
  return *(T*)machine::access_shared(address, sizeof(T), alignof(T));
}

GK_FN void store_low_half(u32 address, u32 word) { shared<u16>(address) = word; }

template <class Word, int COUNT>
GK_FN void store_if(bool wanted, void* to, const Word (&from)[COUNT]) {
  struct alignas(sizeof from) Words {
    Word words[COUNT];
  };
  if (wanted) *(Words*)to = *(const Words*)from;
}

GK_FN f32 widen(f16 value) { return machine::widen_f16(value.bits); }
GK_FN f16 round_to_f16(f32 value) { return {machine::round_to_f16(value)}; }
GK_FN bf16 round_to_bf16(f32 value) { return {machine::round_to_bf16(value)}; }

template <class T>
GK_FN u32 round_pair(f32 low, f32 high) {
  static_assert(is_half<T>);
  const auto round = same<T, f16> ? machine::round_to_f16 : machine::round_to_bf16;
  return round(low) | u32(round(high)) << 16;
}

GK_FN f32 reciprocal(f32 a) { return 1 / a; }
GK_FN i64 truncate(f64 a) { return a >= 0x1p63 ? ~0ull >> 1 : a <= -0x1p63 ? 1ull << 63 : i64(a); }
GK_FN f32 exp2(f32 a) { return __builtin_exp2f(a); }
template <class V>
GK_FN V add_rounded(V a, V b) {
  return a + b;
}
GK_FN f32 max_or_nan(f32 a, f32 b) { return a > b || a != a ? a : b; }
GK_FN f32 min_or_nan(f32 a, f32 b) { return a < b || a != a ? a : b; }

template <int BYTES, bool REREAD = false>
GK_FN void copy_async(u32 to, const void* from, bool wanted, u32 taken = BYTES) {
  static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16);
  machine::copy_async(to, from, BYTES, wanted ? taken : 0);
}

template <int PENDING>
GK_FN void wait_for_copies() {
  static_assert(PENDING >= 0);
  machine::wait_for_copies(PENDING);
}

template <bool TRANSPOSE>
GK_FN void load_matrices(u32 (&to)[4], u32 row) {
  machine::load_matrices(to, row, TRANSPOSE);
}

template <bool TRANSPOSE>
GK_FN void store_matrices(u32 row, const u32 (&from)[4]) {
  machine::store_matrices(row, from, TRANSPOSE);
}

template <class T>
constexpr auto operand = same<T, f16>    ? machine::Operand::F16
                         : same<T, bf16> ? machine::Operand::BF16
                         : same<T, i8>   ? machine::Operand::I8
                         : same<T, u8>   ? machine::Operand::U8
                                         : machine::Operand::TF32;

template <class T>
GK_FN void mma(If<sizeof(T) == 1, i32, f32>* total, const u32 (&a)[4], u32 b0, u32 b1) {
  static_assert(__CUDA_ARCH__ >= 800 && (is_half<T> || same<T, f32> || sizeof(T) == 1));
  machine::mma(operand<T>, total, a, b0, b1);
}

}  // namespace gk::ptx
