// Runs what follows a dot on its totals, and stores the results.
#pragma once
#include "gk/dot/bundle.cuh"

namespace gk {

// LANES neighbouring columns of one row: a tile in the sense of the point schedule, with the dot already done.
template <class Grid, class Plan, int LANES, class Footprints>
struct Cell {
  using V = Total<typename Plan::T>;
  Footprints cache;

  // `p` is its first point, which is in range even if it is not `real`.
  GK_FN void run(const Point& p, bool real, const V* totals) {
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
      Point point = p, distance = Point::zero(*p.args);
      point.at[Plan::LANE] += distance.at[Plan::LANE] = lane;
      Hook hook{{}, totals + lane};
      visit<Grid>(point, distance, cache, hook, real);
    }
    cache.flush(p);
  }

 private:
  struct Hook : AsWritten {
    template <int SCOPE>
    static constexpr bool takes = Plan::Dots::template has<SCOPE>;
    static constexpr bool UNMASKED = Plan::UNMASKED;
    const V* first_total;

    template <int SCOPE, class, class At, class Body>
    GK_FN V reduce(At&, const Body&) const {
      return first_total[Plan::Dots::template position<SCOPE> * Plan::Columns::extent / 2];
    }

    // The tile holds either a sweep's totals, or else the dots inside one turn of it.
    template <int SCOPE, class Totals, class At, class Turn>
    GK_FN Totals sweep(At& at, const Turn& turn) const {
      if constexpr (!takes<SCOPE>) return AsWritten::sweep<SCOPE, Totals>(at, turn);
      Totals totals = {};
#pragma unroll
      for (int k = 0; k < Totals::COUNT; k++) totals.at[k] = first_total[k * Plan::Columns::extent / 2];
      return totals;
    }
  };
};

// Sets the coordinates to an element of the tile that `p` names, and tells whether the grid has that point.
template <class Plan>
GK_FN bool place(Point& p, u32 row, u32 column) {
  const bool real = Plan::Rows::place(p, row) & Plan::Columns::place(p, column);
  return Plan::Bundle::separate(p) & real;
}

// A thread's cells in 64 rows and WIDTH columns. All their loads come first, so that they wait for memory together.
// With ALWAYS they store past the edge too, for a caller that will drop those results.
template <class Grid, class Plan, int LANES, class Footprints, int WIDTH, bool ALWAYS>
struct Panel {
  using Totals = Accumulators<Plan>;
  using V = typename Totals::V;
  Cell<Grid, Plan, LANES, Footprints> cells[WIDTH / 2 / LANES];

  GK_FN void run(const Point& tile, u32 row, u32 column, u32 thread, const V* totals) {
    run(tile, thread, totals, [&](Point& p, u32 i, u32 j) GK_INLINED { return place<Plan>(p, row + i, column + j); });
  }

  static GK_FN bool has_point(const Point& tile, u32 row, u32 column, u32 thread) {
    bool any = false;
#pragma unroll
    for (int i = 0; i < WIDTH / 2; i += LANES) {
      Point p = tile;
      any |= place<Plan>(p, row + Totals::row(thread, i / 2 % 2), column + Totals::column(thread, i / 4) + i % 2);
    }
    return any;
  }

  // The totals are numbered as in an m-tile: total `i` is in cell `i / LANES`. `locate` places a point of the panel.
  template <class Locate>
  GK_FN void run(const Point& tile, u32 thread, const V* totals, const Locate& locate) {
    const auto locate_total = [&](Point& p, int i) GK_INLINED {
      return locate(p, Totals::row(thread, i / 2 % 2), Totals::column(thread, i / 4) + i % 2);
    };
#pragma unroll
    for (int i = 0; i < WIDTH / 2; i += LANES) {
      Point p = tile;
      locate_total(p, i);
      cells[i / LANES].cache.fetch(p);
    }
#pragma unroll
    for (int i = 0; i < WIDTH / 2; i += LANES) {
      Point p = tile;
      const bool real = locate_total(p, i);
      cells[i / LANES].run(p, real || ALWAYS, totals + i);
    }
  }

  // The value that a Kept store got for total `i`.
  template <int SITE>
  GK_FN f32 result(int i) {
    return cells[i / LANES].cache.template site<SITE>().kept[i % LANES];
  }
};

// An epilogue that needs no shared memory and has nothing to wait for.
struct Unstaged {
  static constexpr int STAGING_BYTES = 0;
  template <class Plan>
  static GK_FN void start(const Point&, const Group&) {}
  static GK_FN void prepare(const Args&) {}
  static GK_FN void wait_for_loads(const Group&) {}
  template <class Plan, class Take>
  static GK_FN void read_loads(int, int, const Group&, const Take&) {}
  GK_FN void finish(const Group&) const {}
};

// Stores from the registers that hold the totals. It suits any body.
// With SKIPS a thread passes over a panel in which it has no point. That branch keeps the assembler from computing
// every panel's results before it stores one, which for several stores takes more registers than there are.
template <int LANES, class Footprints, int WIDTH, bool SKIPS = false>
struct Direct : Unstaged {
  template <class Grid, class Plan>
  GK_FN void run(const Tile<Grid, Plan>& tile, Accumulators<Plan>& totals, const Group& group) {
#pragma unroll
    for (int m_tile = 0; m_tile < Plan::M_TILES; m_tile++)
#pragma unroll
      for (int column = 0; column < Plan::Columns::extent; column += WIDTH) {
        Panel<Grid, Plan, LANES, Footprints, WIDTH, false> panel;
        const u32 row = group.row + 64 * m_tile;
        if (SKIPS && !panel.has_point(tile.point, row, column, group.thread)) continue;
        panel.run(tile.point, row, column, group.thread, totals.pair(m_tile, column / 8, 0));
      }
  }
};

// Stands in for the footprint of a store, and keeps its values for staging.
template <int SITE, int LANE>
struct Kept {
  static constexpr int site = SITE;
  f32 kept[2];
  GK_FN void fetch(const Point&) { kept[0] = kept[1] = 0; }
  GK_FN void put(const Point& distance, f32 value) { kept[distance.at[LANE]] = value; }
  GK_FN void flush(const Point&) const {}
};

}  // namespace gk
