// The mma and fma schedules. A block computes one tile; all its threads load, some steps ahead, and all multiply.
#pragma once
#include "gk/dot/converted.cuh"
#include "gk/dot/fold.cuh"
#include "gk/dot/gate.cuh"
#include "gk/dot/repair.cuh"
#include "gk/dot/split.cuh"
#include "gk/dot/stacked.cuh"
#include "gk/dot/staged.cuh"
#include "gk/dot/interleaved.cuh"

namespace gk {

// Multiplies one step on the tensor cores, a warp at a time. The left operand is at an address, or else `left` gives
// its words for each slice and m-tile.
struct Mma {
  template <class Plan, class Shape, class Left>
  static GK_FN void multiply(Accumulators<Shape>& totals, const Left& left, u32 right, const Group& group) {
    using T = typename Plan::T;
    const u32 lane = group.thread % 32, first = lane / 8 % 2, second = lane / 16;
#pragma unroll
    for (int slice = 0; slice < Plan::SLICES; slice++) {
      u32 a[Shape::M_TILES][4];
#pragma unroll
      for (int m_tile = 0; m_tile < Shape::M_TILES; m_tile++) {
        const u32 row = group.row + 64 * m_tile + group.thread / 32 * 16;
        if constexpr (same<Left, u32>)
          read<T, typename Plan::Left>(a[m_tile], left, row + 8 * first, 2 * slice + second, lane);
        else
          memcpy(a[m_tile], left(slice, m_tile), sizeof a[m_tile]);
      }
#pragma unroll
      for (int eighth = 0; eighth < Accumulators<Shape>::COLUMNS / 8; eighth += 2) {
        u32 b[4];
        read<T, typename Plan::Right>(b, right, 8 * (eighth + second), 2 * slice + first, lane);
#pragma unroll
        for (int m_tile = 0; m_tile < Shape::M_TILES; m_tile++) {
          ptx::mma<T>(totals.pair(m_tile, eighth, 0), a[m_tile], b[0], b[1]);
          ptx::mma<T>(totals.pair(m_tile, eighth + 1, 0), a[m_tile], b[2], b[3]);
        }
      }
    }
  }

 private:
  // Each eight lanes name one matrix: eight rows or columns from `outer`, at one 16-byte `unit` of the sum.
  template <class T, class From>
  static GK_FN void read(u32 (&to)[4], u32 stage, u32 outer, u32 unit, u32 lane) {
    const u32 summed = unit * (16 / sizeof(T));
    const u32 offset =
        From::TRANSPOSED ? From::offset(outer, summed + lane % 8) : From::offset(outer + lane % 8, summed);
    ptx::load_matrices<From::TRANSPOSED>(to, stage + offset);
    if constexpr (same<T, f32>) round_to_tf32(to);
  }
};

// Multiplies one step in registers, 16 bytes of the sum at a time.
struct Fma {
  template <class Plan, class Shape>
  static GK_FN void multiply(Accumulators<Shape>& totals, u32 left, u32 right, const Group& group, u32 first = 0,
                             u32 end = Plan::SLICES) {
    constexpr int WIDTH = 16 / sizeof(typename Plan::T), ROWS = 2 * Shape::M_TILES;
    using Unit = Packet<typename Plan::T, WIDTH>;
#pragma unroll 1
    for (u32 summed = 2 * first * WIDTH; summed < 2 * end * WIDTH; summed += WIDTH) {
      // Rows, and columns, that are a multiple of 8 apart share their swizzle.
      const u32 rows = left + Plan::Left::offset(group.row + totals.row(group.thread, 0), summed);
      const u32 column = totals.column(group.thread, 0);
      const u32 columns[2] = {right + Plan::Right::offset(column, summed),
                              right + Plan::Right::offset(column + 1, summed)};
      Unit a[ROWS];
#pragma unroll
      for (int i = 0; i < ROWS; i++) a[i] = ptx::shared<Unit>(rows + (i / 2 * 64 + i % 2 * 8) * LINE_BYTES);
#pragma unroll
      for (int j = 0; j < Accumulators<Shape>::COLUMNS / 4; j++) {
        const Unit b = ptx::shared<Unit>(columns[j % 2] + j / 2 * 8 * LINE_BYTES);
#pragma unroll
        for (int e = 0; e < WIDTH; e++)
#pragma unroll
          for (int i = 0; i < ROWS; i++) totals.pair(i / 2, j / 2, i % 2)[j % 2] += a[i].get(e) * b.get(e);
      }
    }
  }

  // Sums each slice apart, as the tensor cores do, so that a large total is rounded far less often.
  template <class Plan, class Shape>
  static GK_FN void multiply_in_slices(Accumulators<Shape>& totals, u32 left, u32 right, const Group& group) {
#pragma unroll 1
    for (u32 slice = 0; slice < Plan::SLICES; slice++) {
      Accumulators<Shape> part;
      part.clear();
      multiply<Plan>(part, left, right, group, slice, slice + 1);
#pragma unroll
      for (int m_tile = 0; m_tile < Shape::M_TILES; m_tile++)
#pragma unroll
        for (int i = 0; i < part.COLUMNS / 2; i++) totals.at[m_tile][i] += part.at[m_tile][i];
    }
  }
};

template <class Grid, class Plan, class Multiplier>
GK_FN void run_pipeline(const Args& args) {
  using Left = typename Plan::Left;
  using Right = typename Plan::Right;
  using Epilogue = typename Plan::Epilogue;
  constexpr int STAGES = Plan::STAGES, STAGE_BYTES = Left::BYTES + Right::BYTES;
  const u32 base = ptx::shared_base(), thread = ptx::thread() % (128 * Plan::GROUPS), index = thread / 128;
  const Group group{int(index), index * 64 * Plan::M_TILES, base + index * Epilogue::STAGING_BYTES, thread % 128};

  if constexpr (Plan::Probe::LOADS) ptx::follow_previous_kernel();
  Tile<Grid, Plan> tile(args, ptx::block());
  if (!tile.is_wanted) return;
  Left left;
  Right right;
  left.start(tile.point, thread);
  right.start(tile.point, thread);
  Accumulators<Plan> totals;
  totals.clear();
  if constexpr (!Plan::Probe::LOADS) ptx::follow_previous_kernel();

  // The first rounds only load. Each later one refills the stage that the round before it multiplied.
  u32 loading = 0;
#pragma unroll 1
  for (Index step = 1 - STAGES; step < tile.steps; step++) {
    const u32 ready = loading + 1 == STAGES ? 0 : loading + 1;
    if (step >= 0) {
      ptx::wait_for_copies<STAGES - 2>();
      ptx::sync_block();
    }
    if (step + STAGES - 1 < tile.steps) {
      left.template load<Grid>(base + loading * STAGE_BYTES, 0, tile.point, tile.step, thread);
      right.template load<Grid>(base + loading * STAGE_BYTES + Left::BYTES, 0, tile.point, tile.step, thread);
      tile.advance();
    }
    ptx::commit_copies();
    if (step >= 0)
      Multiplier::template multiply<Plan>(totals, base + ready * STAGE_BYTES, base + ready * STAGE_BYTES + Left::BYTES,
                                          group);
    loading = ready;
  }

  // Staging reuses the stages' memory.
  if constexpr (Epilogue::STAGING_BYTES > 0) ptx::sync_block();
  if constexpr (Plan::REPAIRS) repair(tile, totals, group);
  Epilogue epilogue;
  epilogue.run(tile, totals, group);
  epilogue.finish(group);
}

}  // namespace gk
