// Reductions of a dot's results. The columns of a tile are turns of a sweep, and each row has totals of its own.
#pragma once
#include "gk/dot/epilogue.cuh"

namespace gk {

// Gives the terms of the sweep's turn at a point. `total` gives the result of each of the Dots there, by position.
template <class Grid, class Dots, class Total>
struct TurnHook : AsWritten {
  template <int SCOPE>
  static constexpr bool takes = Dots::template has<SCOPE>;
  const Total& total;
  typename Grid::Totals::Turn terms;

  template <int SCOPE, class V, class At, class Body>
  GK_FN V reduce(At&, const Body&) const {
    return total(Dots::template position<SCOPE>);
  }

  template <int SCOPE, class Totals, class At, class Turn>
  GK_FN Totals sweep(At&, const Turn& turn) {
    terms = turn();
    return Totals::empty();
  }
};

template <class Grid, class Dots, class Cache, class Total>
GK_FN auto turn_at(const Point& point, const Point& distance, Cache& cache, const Total& total) {
  TurnHook<Grid, Dots, Total> hook{{}, total, {}};
  visit<Grid>(point, distance, cache, hook, false);
  return hook.terms;
}

// A thread's turns in one row and WIDTH columns of a tile. LANES neighbours share their Footprints.
template <class Grid, class Plan, int LANES, class Footprints, int WIDTH>
struct RowOfTurns {
  using Turn = typename Grid::Totals::Turn;
  static constexpr int TURNS = WIDTH / 4;
  Footprints caches[TURNS / LANES];

  // `row` is the tile's point with its row placed.
  GK_FN void fetch(const Point& row, u32 column, u32 thread) {
#pragma unroll
    for (int i = 0; i < TURNS; i += LANES) {
      Point p = row;
      Plan::Columns::place(p, column + offset(thread, i));
      caches[i / LANES].fetch(p);
    }
  }

  // `total` gives a dot's result from its position and that of a turn. `mask` is given each turn, whether the tile has
  // it, and how far it is from the thread's first.
  template <class Total, class Mask>
  GK_FN void evaluate(Turn (&turns)[TURNS], const Point& row, u32 column, u32 thread, const Total& total,
                      const Mask& mask) {
#pragma unroll
    for (int i = 0; i < TURNS; i++) {
      Point p = row, distance = Point::zero(*row.args);
      const bool real = Plan::Columns::place(p, column + offset(thread, i / LANES * LANES));
      p.at[Plan::LANE] += distance.at[Plan::LANE] = i % LANES;
      const auto own = [&](int dot) GK_INLINED { return total(dot, i); };
      turns[i] = mask(turn_at<Grid, typename Plan::Dots>(p, distance, caches[i / LANES], own), real, int(offset(0, i)));
    }
  }

  // Where the turn `i` of the thread's first or second row lies among the accumulators of an m-tile.
  static GK_FN int accumulator(int i, int half) { return i / 2 * 4 + 2 * half + i % 2; }

 private:
  static GK_FN u32 offset(u32 thread, int i) { return i / 2 * 8 + thread % 4 * 2 + i % 2; }
};

// Merges the totals of the four threads that share a row.
template <class Totals>
GK_FN Totals merged_across_row(Totals totals) {
  totals = Totals::merged(totals, exchanged(totals, 1));
  return Totals::merged(totals, exchanged(totals, 2));
}

// An epilogue that leaves each row's totals over the tile as the part of this COLUMN, and then runs another.
// It shares the loads that the other has fetched early.
template <int LANES, class Footprints, int WIDTH, class Parts, int COLUMN, class Then>
struct Folded : Then {
  template <class Grid, class Plan>
  GK_FN void run(const Tile<Grid, Plan>& tile, Accumulators<Plan>& results, const Group& group) {
    using Totals = typename Grid::Totals;
    using Row = RowOfTurns<Grid, Plan, LANES, Footprints, WIDTH>;
    constexpr int COLUMNS = Plan::Columns::extent;
    Then::wait_for_loads(group);
#pragma unroll
    for (int i = 0; i < 2 * Plan::M_TILES; i++) {
      Point p = tile.point;
      const bool real = Plan::Rows::place(p, group.row + i / 2 * 64 + results.row(group.thread, i % 2));
      Totals totals = Totals::empty();
#pragma unroll
      for (int column = 0; column < COLUMNS; column += WIDTH) {
        Row row;
        typename Row::Turn turns[Row::TURNS];
        row.fetch(p, column, group.thread);
#pragma unroll
        for (int first = 0; first < WIDTH; first += 16)
          Then::template read_loads<Plan>(
              i / 2, column + first, group, [&](auto load, const auto& elements) GK_INLINED {
#pragma unroll
                for (int turn = 0; turn < 4; turn++)
                  row.caches[(first / 4 + turn) / LANES].template site<decltype(load)::site>().values[turn % LANES] =
                      elements.get(Row::accumulator(turn, i % 2));
              });
        const auto result = [&](int dot, int turn) GK_INLINED {
          return results.at[i / 2][(dot * COLUMNS + column) / 2 + Row::accumulator(turn, i % 2)];
        };
        const auto mask = [](const auto& turn, bool real, int) GK_INLINED { return Totals::masked(turn, real); };
        row.evaluate(turns, p, column, group.thread, result, mask);
        totals.add(turns);
      }
      totals = merged_across_row(totals);
      if (real && group.thread % 4 == 0) Parts::template at<Totals>(p, p.at[COLUMN]) = totals;
    }
    Then::run(tile, results, group);
  }
};

// The epilogue of a sweep that has no stores.
struct NoStores : Unstaged {
  template <class Grid, class Plan>
  GK_FN void run(const Tile<Grid, Plan>&, Accumulators<Plan>&, const Group&) {}
};

}  // namespace gk
