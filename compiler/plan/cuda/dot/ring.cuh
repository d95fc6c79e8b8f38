// What the wgmma kernels share: rings of buffers, and the descriptors of the operands in them.
#pragma once
#include "gk/dot/tile.cuh"
#include "gk/ptx_sm90.cuh"

namespace gk {

// A place in a ring of buffers. Each buffer has a barrier for being filled and one for being emptied.
template <int DEPTH, int BYTES>
struct Ring {
  static constexpr int BARRIER_BYTES = 16 * DEPTH;
  u32 buffers, barriers, slot = 0, lap = 0;

  GK_FN u32 buffer() const { return buffers + slot * BYTES; }
  GK_FN u32 filled() const { return barriers + 16 * slot; }
  GK_FN u32 emptied() const { return filled() + 8; }

  GK_FN void init(int fillers, int emptiers) const {
    for (int i = 0; i < DEPTH; i++) {
      ptx::barrier_init(barriers + 16 * i, fillers);
      ptx::barrier_init(barriers + 16 * i + 8, emptiers);
    }
  }
  GK_FN void wait_until_filled() const { ptx::barrier_wait(filled(), lap); }
  GK_FN void wait_until_emptied() const { ptx::barrier_wait(emptied(), lap ^ 1); }

  GK_FN void advance() {
    if (++slot == DEPTH) {
      slot = 0;
      lap ^= 1;
    }
  }
  GK_FN void skip(UIndex count) {
    lap ^= (slot + count) / DEPTH % 2;
    slot = (slot + count) % DEPTH;
  }
};

// The descriptor of an operand's first slice.
template <class From>
GK_FN u64 describe(u32 address, u32 outer) {
  constexpr u64 BLOCKS = From::TRANSPOSED ? From::BLOCK_PITCH : 16, SWIZZLE = u64(From::SWIZZLED) << 62;
  return ((address + From::start_of(outer)) & 0x3ffff) >> 4 | BLOCKS >> 4 << 16 | u64(From::PITCH) >> 4 << 32 | SWIZZLE;
}

// What a descriptor grows by from one slice to the next.
template <class From>
constexpr int SLICE = (From::TRANSPOSED ? 2 * From::PITCH : 32) >> 4;

template <class Plan>
GK_FN void pin(Accumulators<Plan>& totals) {
#pragma unroll
  for (int m_tile = 0; m_tile < Plan::M_TILES; m_tile++)
#pragma unroll
    for (int i = 0; i < Accumulators<Plan>::COLUMNS / 2; i++) ptx::pin(totals.at[m_tile][i]);
}

}  // namespace gk
