// Sums that several blocks share.
#pragma once
#include "gk/dot/epilogue.cuh"

namespace gk {

// Leaves one split's totals in scratch memory, from element `Start` on, for `run_finish`.
template <class Start>
struct Partial : Unstaged {
  template <class Plan, class V = Total<typename Plan::T>>
  static GK_FN V* of(const Point& p, Index tile, u32 row, u32 column) {
    return p.buffer<V>(SCRATCH) + Start::get(p) + (tile * Plan::Rows::extent + row) * Plan::Columns::extent + column;
  }

  template <class Grid, class Plan>
  GK_FN void run(const Tile<Grid, Plan>& tile, Accumulators<Plan>& totals, const Group& group) {
#pragma unroll
    for (int i = 0; i < 2 * Plan::M_TILES; i++) {
      const u32 row = group.row + i / 2 * 64 + totals.row(group.thread, i % 2);
      Point p = tile.point;
      if (!Plan::Rows::place(p, row)) continue;
      auto* to = of<Plan>(p, tile.index, row, totals.column(group.thread, 0));
#pragma unroll
      for (int eighth = 0; eighth < Plan::Columns::extent / 8; eighth++)
        Packet<Total<typename Plan::T>, 2>::of(totals.pair(i / 2, eighth, i % 2)).store(to + 8 * eighth);
    }
  }
};

// Adds the splits' totals in a fixed order, and runs the epilogue. TEAM threads of a warp share four columns of a row.
template <class Grid, class Plan, int LANES, class Footprints, int TEAM>
GK_FN void run_finish(const Args& args) {
  using V = Total<typename Plan::T>;
  constexpr int WIDTH = 16 / sizeof(V), COLUMNS = Plan::Columns::extent, SIZE = Plan::Rows::extent * COLUMNS;
  constexpr int APART = 32 / TEAM, PER_BLOCK = 128 / TEAM * WIDTH, BLOCKS = SIZE / PER_BLOCK;
  if constexpr (Plan::Probe::LOADS) ptx::follow_previous_kernel();
  const Tile<Grid, Plan> tile(args, ptx::block() / BLOCKS);
  if (!tile.is_wanted) return;
  const u32 thread = ptx::thread(), rank = thread % 32 / APART;
  const u32 element = ptx::block() % BLOCKS * PER_BLOCK + (thread / 32 * APART + thread % APART) * WIDTH;
  const u32 row = element / COLUMNS, column = element % COLUMNS;
  const Index splits = Plan::Splits::get(tile.point), tiles = Plan::Splits::divide(tile.point, tile.count(args));
  Point p = tile.point;
  const bool real = Plan::Rows::place(p, row);
  if constexpr (!Plan::Probe::LOADS) ptx::follow_previous_kernel();

  V totals[WIDTH] = {};
#pragma unroll 8
  for (Index split = rank; split < splits; split += TEAM) {
    const auto part =
        Packet<V, WIDTH>::load(Plan::Epilogue::template of<Plan>(p, split * tiles + tile.index, row, column), real);
#pragma unroll
    for (int i = 0; i < WIDTH; i++) totals[i] = add(totals[i], part.get(i));
  }
  if constexpr (TEAM > 1)
#pragma unroll
    for (int apart = APART; apart < 32; apart *= 2)
#pragma unroll
      for (int i = 0; i < WIDTH; i++) totals[i] = add(totals[i], exchanged(totals[i], apart));
  if (rank != 0) return;
#pragma unroll
  for (int i = 0; i < WIDTH; i += LANES) {
    Cell<Grid, Plan, LANES, Footprints> cell;
    p = tile.point;
    const bool wanted = place<Plan>(p, row, column + i);
    cell.cache.fetch(p);
    cell.run(p, wanted, totals + i);
  }
}

}  // namespace gk
