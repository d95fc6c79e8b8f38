// An epilogue whose results pass through shared memory in swizzled lines, as the TMA stores them.
#pragma once
#include "gk/dot/epilogue.cuh"

namespace gk {

// Writes a staged panel in packets of WIDTH elements.
template <class T, int WIDTH, class Target>
struct PacketWriter {
  static GK_FN void prepare(const Args&) {}

  // Panels take turns in two buffers, so the wait in `write` also frees the one before.
  static GK_FN void before_staging(int, u32) {}

  template <class Lines, class Across, int COUNT, int LENGTH>
  static GK_FN void write(u32 panel, const Point& tile, u32 line, u32 across, int group, u32 thread) {
    constexpr int PER_LINE = 64 / WIDTH, APART = 128 / PER_LINE;
    const u32 element = thread % PER_LINE * WIDTH;
    Point p = tile;
    const bool real = Across::place(p, across + element) && (LENGTH == 64 || element < LENGTH);
    const auto start = Target::base(p, real), batch = Target::slope(tile, true);
    ptx::sync_group(group);
#pragma unroll(COUNT / APART > 8 ? 8 : COUNT / APART)
    for (int i = 0; i < COUNT; i += APART) {
      const u32 mine = i + thread / PER_LINE;
      p = tile;
      const bool exists = Lines::place(p, line + mine);
      const auto part = Target::slope(p, exists).less(batch);
      const auto packet = ptx::shared<Packet<T, WIDTH>>(panel + swizzled(mine, element * sizeof(T)));
      packet.store_if(Target::inside(p, start, part), Target::address(p, start, part));
    }
  }

  static GK_FN void finish(u32) {}
};

// For a body with one store, of a 16-bit type T. Panels of 64 rows and up to WIDTH columns pass through shared memory,
// as lines that run along the columns or, TRANSPOSED, along the rows: whichever are neighbours in the tensor.
// Every ANNOUNCEth column's loads are brought to the L2 cache while the tile is multiplied; 0 for none.
template <class T, int SITE, int LANES, class Footprints, int WIDTH, bool TRANSPOSED, int ANNOUNCE, class Writer>
struct Staged {
  static constexpr int PANEL_BYTES = 64 * LINE_BYTES, STAGING_BYTES = 2 * PANEL_BYTES;

  template <class Grid, class Plan>
  static GK_FN void announce(const Point& tile, const Group& group) {
    if constexpr (ANNOUNCE > 0) {
      constexpr int ROW_STEP = TRANSPOSED ? ANNOUNCE : 1, COLUMN_STEP = TRANSPOSED ? LANES : ANNOUNCE;
      constexpr int PER_ROW = (Plan::Columns::extent + COLUMN_STEP - 1) / COLUMN_STEP;
#pragma unroll 1
      for (u32 i = group.thread; i < 64 * Plan::BANDS / ROW_STEP * PER_ROW; i += 128) {
        Point p = tile;
        if (Cell<Grid, Plan, LANES, Footprints>::place(p, group.row + i / PER_ROW * ROW_STEP,
                                                       i % PER_ROW * COLUMN_STEP))
          Footprints::announce(p);
      }
    }
  }

  template <class Grid, class Plan>
  GK_FN void run(const Tile<Grid, Plan>& tile, Accumulators<Plan>& totals, const Group& group) {
    constexpr int COLUMNS = Plan::Columns::extent, WHOLE = COLUMNS / WIDTH * WIDTH;
#pragma unroll
    for (int band = 0; band < Plan::BANDS; band++) {
      const u32 row = group.row + 64 * band;
#pragma unroll
      for (int column = 0; column < WHOLE; column += WIDTH)
        stage<Grid, Plan, WIDTH>(tile.point, row, column, totals.pair(band, column / 8, 0), group);
      if constexpr (WHOLE < COLUMNS)
        stage<Grid, Plan, COLUMNS - WHOLE>(tile.point, row, WHOLE, totals.pair(band, WHOLE / 8, 0), group);
    }
  }

  static GK_FN void prepare(const Args& args) { Writer::prepare(args); }
  GK_FN void finish(const Group& group) const { Writer::finish(group.thread); }

 private:
  u32 turn = 0;

  template <class Grid, class Plan, int COLUMNS>
  GK_FN void stage(const Point& tile, u32 row, u32 column, const f32* totals, const Group& group) {
    Point first = tile;
    if (!(Plan::Rows::place(first, row) & Plan::Columns::place(first, column))) return;
    Panel<Grid, Plan, LANES, Footprints, COLUMNS, true> panel;
    panel.run(tile, row, column, group.thread, totals);

    const u32 buffer = group.staging + turn, lane = group.thread % 32;
    turn ^= PANEL_BYTES;
    Writer::before_staging(group.index, group.thread);
#pragma unroll
    for (int sixteenth = 0; sixteenth < COLUMNS / 16; sixteenth++) {
      u32 pairs[4];
#pragma unroll
      for (int i = 0; i < 4; i++)
        pairs[i] = ptx::round_pair<T>(panel.template result<SITE>(8 * sixteenth + 2 * i),
                                      panel.template result<SITE>(8 * sixteenth + 2 * i + 1));
      // Each eight lanes address one of the four 8x8 matrices.
      const u32 top = group.thread / 32 * 16 + lane / 8 % 2 * 8, left = 16 * sixteenth + lane / 16 * 8;
      const u32 offset = TRANSPOSED ? swizzled(left + lane % 8, 2 * top) : swizzled(top + lane % 8, 2 * left);
      ptx::store_matrices<TRANSPOSED>(buffer + offset, pairs);
    }
    using Rows = typename Plan::Rows;
    using Columns = typename Plan::Columns;
    if constexpr (TRANSPOSED)
      Writer::template write<Columns, Rows, COLUMNS, 64>(buffer, tile, column, row, group.index, group.thread);
    else
      Writer::template write<Rows, Columns, 64, COLUMNS>(buffer, tile, row, column, group.index, group.thread);
  }
};

}  // namespace gk
