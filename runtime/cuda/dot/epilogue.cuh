// Runs what follows a dot on its totals, and stores the results.
#pragma once
#include "gk/dot/tile.cuh"

namespace gk {

// LANES neighbouring columns of one row: a tile in the sense of the point schedule, with the dot already done.
template <class Grid, class Plan, int LANES, class Footprints>
struct Cell {
  using V = Acc<typename Plan::T>;
  Footprints cache;

  static GK_FN bool place(Point& p, u32 row, u32 column) {
    return Plan::Rows::place(p, row) & Plan::Columns::place(p, column);
  }

  GK_FN void fetch(Point p, u32 row, u32 column) {
    place(p, row, column);
    cache.fetch(p);
  }

  // With ALWAYS it stores past the edge too, for a caller that will drop the result.
  template <bool ALWAYS>
  GK_FN void run(Point p, u32 row, u32 column, const V* totals) {
    const bool real = place(p, row, column);
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
      Point point = p, distance = Point::zero(*p.args);
      point.at[Plan::LANE] += distance.at[Plan::LANE] = lane;
      Hook hook{{}, totals[lane]};
      visit<Grid>(point, distance, cache, hook, real || ALWAYS);
    }
    cache.flush(p);
  }

 private:
  struct Hook : AsWritten {
    template <int SCOPE>
    static constexpr bool takes = SCOPE == Plan::SCOPE;
    V total;

    template <int, class, class At, class Body>
    GK_FN V reduce(At&, const Body&) const {
      return total;
    }
  };
};

// A thread's cells in 64 rows and WIDTH columns. All their loads come first, so that they wait for memory together.
template <class Grid, class Plan, int LANES, class Footprints, int WIDTH, bool ALWAYS>
struct Panel {
  using Totals = Accumulators<Plan>;
  Cell<Grid, Plan, LANES, Footprints> cells[WIDTH / 2 / LANES];

  // The totals are numbered as in a band: total `i` is in cell `i / LANES`.
  GK_FN void run(const Point& tile, u32 row, u32 column, u32 thread, const typename Totals::V* totals) {
    const auto row_of = [&](int i) GK_INLINED { return row + Totals::row(thread, i / 2 % 2); };
    const auto column_of = [&](int i) GK_INLINED { return column + Totals::column(thread, i / 4) + i % 2; };
#pragma unroll
    for (int i = 0; i < WIDTH / 2; i += LANES) cells[i / LANES].fetch(tile, row_of(i), column_of(i));
#pragma unroll
    for (int i = 0; i < WIDTH / 2; i += LANES)
      cells[i / LANES].template run<ALWAYS>(tile, row_of(i), column_of(i), totals + i);
  }
};

// Where a warpgroup is: its first row in the tile, its staging memory, and a thread's place in it.
struct Group {
  int index;
  u32 row, staging, thread;
};

// An epilogue that needs no shared memory and has nothing to wait for.
struct Unstaged {
  static constexpr int STAGING_BYTES = 0;
  template <class Plan>
  static GK_FN void announce(const Point&, const Group&) {}
  GK_FN void finish(const Group&) const {}
};

// Stores from the registers that hold the totals. It suits any body.
template <int LANES, class Footprints, int WIDTH>
struct Direct : Unstaged {
  template <class Grid, class Plan>
  GK_FN void run(const Tile<Grid, Plan>& tile, Accumulators<Plan>& totals, const Group& group) {
#pragma unroll
    for (int band = 0; band < Plan::BANDS; band++)
#pragma unroll
      for (int column = 0; column < Plan::Columns::extent; column += WIDTH) {
        Panel<Grid, Plan, LANES, Footprints, WIDTH, false> panel;
        panel.run(tile.point, group.row + 64 * band, column, group.thread, totals.pair(band, column / 8, 0));
      }
  }
};

// Leaves one split's totals in scratch memory, from element `Start` on, for `run_finish`.
template <class Start>
struct Partial : Unstaged {
  template <class Plan, class V = Acc<typename Plan::T>>
  static GK_FN V* of(const Point& p, Index tile, u32 row, u32 column) {
    return p.buffer<V>(SCRATCH) + Start::get(p) + (tile * Plan::Rows::extent + row) * Plan::Columns::extent + column;
  }

  template <class Grid, class Plan>
  GK_FN void run(const Tile<Grid, Plan>& tile, Accumulators<Plan>& totals, const Group& group) {
#pragma unroll
    for (int i = 0; i < 2 * Plan::BANDS; i++) {
      const u32 row = group.row + i / 2 * 64 + totals.row(group.thread, i % 2);
      Point p = tile.point;
      if (!Plan::Rows::place(p, row)) continue;
      auto* to = of<Plan>(p, tile.index, row, totals.column(group.thread, 0));
#pragma unroll
      for (int eighth = 0; eighth < Plan::Columns::extent / 8; eighth++)
        Packet<Acc<typename Plan::T>, 2>::of(totals.pair(i / 2, eighth, i % 2)).store(to + 8 * eighth);
    }
  }
};

// Adds the splits' totals in a fixed order, and runs the epilogue. TEAM threads of a warp share four columns of a row.
template <class Grid, class Plan, int LANES, class Footprints, int TEAM>
GK_FN void run_finish(const Args& args) {
  using V = Acc<typename Plan::T>;
  constexpr int WIDTH = 16 / sizeof(V), COLUMNS = Plan::Columns::extent, SIZE = Plan::Rows::extent * COLUMNS;
  constexpr int APART = 32 / TEAM, PER_BLOCK = 128 / TEAM * WIDTH, BLOCKS = SIZE / PER_BLOCK;
  const Tile<Grid, Plan> tile(args, ptx::block() / BLOCKS);
  const u32 thread = ptx::thread(), rank = thread % 32 / APART;
  const u32 element = ptx::block() % BLOCKS * PER_BLOCK + (thread / 32 * APART + thread % APART) * WIDTH;
  const u32 row = element / COLUMNS, column = element % COLUMNS;
  const Index splits = Plan::Splits::get(tile.point), tiles = Plan::Splits::divide(tile.point, tile.count(args));
  Point p = tile.point;
  const bool real = Plan::Rows::place(p, row);
  ptx::follow_previous_kernel();

  V totals[WIDTH] = {};
#pragma unroll 8
  for (Index split = rank; split < splits; split += TEAM) {
    const auto part =
        Packet<V, WIDTH>::load(Plan::Epilogue::template of<Plan>(p, split * tiles + tile.index, row, column), real);
#pragma unroll
    for (int i = 0; i < WIDTH; i++) totals[i] += part.get(i);
  }
  if constexpr (TEAM > 1)
#pragma unroll
    for (int apart = APART; apart < 32; apart *= 2)
#pragma unroll
      for (int i = 0; i < WIDTH; i++) totals[i] += bit_cast<V>(ptx::shuffle_xor(bit_cast<u32>(totals[i]), apart));
  if (rank != 0) return;
#pragma unroll
  for (int i = 0; i < WIDTH; i += LANES) {
    Cell<Grid, Plan, LANES, Footprints> cell;
    cell.fetch(tile.point, row, column + i);
    cell.template run<false>(tile.point, row, column + i, totals + i);
  }
}

// Stands in for the footprint of the one store, and keeps its values for staging.
template <int SITE, int LANE>
struct Kept {
  static constexpr int site = SITE;
  f32 kept[2];
  GK_FN void fetch(const Point&) { kept[0] = kept[1] = 0; }
  GK_FN void put(const Point& distance, f32 value) { kept[distance.at[LANE]] = value; }
  GK_FN void flush(const Point&) const {}
  static GK_FN void announce(const Point&) {}
};

// Writes a staged panel in packets of WIDTH elements.
template <class T, int WIDTH, class Target>
struct PacketWriter {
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

  template <class Plan>
  static GK_FN void announce(const Point& tile, const Group& group) {
    if constexpr (ANNOUNCE > 0) {
      constexpr int ROW_STEP = TRANSPOSED ? ANNOUNCE : 1, COLUMN_STEP = TRANSPOSED ? LANES : ANNOUNCE;
      constexpr int PER_ROW = (Plan::Columns::extent + COLUMN_STEP - 1) / COLUMN_STEP;
#pragma unroll 1
      for (u32 i = group.thread; i < 64 * Plan::BANDS / ROW_STEP * PER_ROW; i += 128) {
        Point p = tile;
        if (Plan::Rows::place(p, group.row + i / PER_ROW * ROW_STEP) &
            Plan::Columns::place(p, i % PER_ROW * COLUMN_STEP))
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

  GK_FN void finish(const Group& group) const { Writer::finish(group.thread); }

 private:
  u32 turn = 0;

  template <class Grid, class Plan, int COLUMNS>
  GK_FN void stage(const Point& tile, u32 row, u32 column, const f32* totals, const Group& group) {
    Point first = tile;
    if (!(Plan::Rows::place(first, row) & Plan::Columns::place(first, column))) return;
    Panel<Grid, Plan, LANES, Footprints, COLUMNS, true> panel;
    panel.run(tile, row, column, group.thread, totals);
    const auto result = [&](int i)
                            GK_INLINED { return panel.cells[i / LANES].cache.template site<SITE>().kept[i % LANES]; };

    const u32 buffer = group.staging + turn, lane = group.thread % 32;
    turn ^= PANEL_BYTES;
    Writer::before_staging(group.index, group.thread);
#pragma unroll
    for (int sixteenth = 0; sixteenth < COLUMNS / 16; sixteenth++) {
      u32 pairs[4];
#pragma unroll
      for (int i = 0; i < 4; i++)
        pairs[i] = ptx::round_pair<T>(result(8 * sixteenth + 2 * i), result(8 * sixteenth + 2 * i + 1));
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
