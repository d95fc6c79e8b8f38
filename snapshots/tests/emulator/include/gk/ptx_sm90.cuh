// Stands in for the device library's header of this name.
#pragma once
#include "gk/ptx.cuh"

static_assert(__CUDA_ARCH__ == 900);

namespace gk::ptx {

using machine::barrier_arrive_after_copies;
using machine::barrier_init;
using machine::barrier_wait;
using machine::elect;
using machine::fence_async;
using machine::Into;
using machine::prefetch_map;
using machine::wgmma_begin;
using machine::wgmma_commit;

GK_FN void barrier_arrive(u32 barrier) { machine::barrier_arrive(barrier, 0); }
GK_FN void barrier_expect(u32 barrier, int bytes) { machine::barrier_arrive(barrier, bytes); }

template <int REGISTERS>
GK_FN void shrink_registers() {
  machine::set_registers(REGISTERS, false);
}
template <int REGISTERS>
GK_FN void grow_registers() {
  machine::set_registers(REGISTERS, true);
}

template <Into TO = Into::BLOCK, int RANK>
GK_FN void load_box(u32 to, const TensorMap* map, u32 barrier, const int (&c)[RANK]) {
  static_assert(RANK >= 2 && RANK <= 5);
  machine::load_box(TO, to, map, barrier, RANK, c);
}

template <Into TO, int RANK>
GK_FN void load_window(u32 to, const TensorMap* map, u32 barrier, const int (&c)[RANK], const u16 (&tap)[RANK - 2]) {
  static_assert(RANK >= 3 && RANK <= 5);
  machine::load_window(TO, to, map, barrier, RANK, c, tap);
}

template <int RANK>
GK_FN void store_box(const TensorMap* map, u32 from, const int (&c)[RANK]) {
  static_assert(RANK >= 2 && RANK <= 5);
  machine::store_box(map, from, RANK, c);
}

template <int PENDING>
GK_FN void wait_for_stores() {
  machine::wait_for_stores(PENDING);
}

template <int PENDING>
GK_FN void wgmma_wait() {
  machine::wgmma_wait(PENDING);
}
GK_FN void wgmma_throttle() { machine::wgmma_wait(1); }

GK_FN void pin(f32&) {}
GK_FN void pin(i32&) {}
GK_FN void pin(u32&) {}

template <class T, bool TRANSPOSE_A, bool TRANSPOSE_B, bool ADDS = true, int COUNT>
GK_FN void wgmma(If<sizeof(T) == 1, i32, f32> (&total)[COUNT], u64 a, u64 b) {
  static_assert(COUNT % 8 == 0 && COUNT <= 128);
  static_assert(is_half<T> || ((same<T, f32> || sizeof(T) == 1) && !TRANSPOSE_A && !TRANSPOSE_B));
  static constexpr machine::Form form{operand<T>, 2 * COUNT, TRANSPOSE_A, TRANSPOSE_B, ADDS};
  machine::wgmma(form, total, a, nullptr, b);
}

template <class T, bool TRANSPOSE_B, int COUNT>
GK_FN void wgmma(f32 (&total)[COUNT], const u32 (&a)[4], u64 b) {
  static_assert(COUNT % 8 == 0 && COUNT <= 128 && is_half<T>);
  static constexpr machine::Form form{operand<T>, 2 * COUNT, false, TRANSPOSE_B, true};
  machine::wgmma(form, total, 0, a, b);
}

}  // namespace gk::ptx
