// Several small products, side by side in one tile.
#pragma once
#include "gk/dot/tile.cuh"

namespace gk {

struct NoBundle {
  static GK_FN bool separate(Point&) { return true; }
  template <class Grid, class Plan>
  static GK_FN void repair(const Tile<Grid, Plan>&, Accumulators<Plan>&, const Group&) {}
};

// The slot WIDE runs through the coordinate SLOT, of this EXTENT, for each product of a bundle in turn.
template <int WIDE, int SLOT, int EXTENT>
struct Widened {
  static GK_FN Index separate(Point& p) {
    p.at[SLOT] = UIndex(p.at[WIDE]) % EXTENT;
    return UIndex(p.at[WIDE]) / EXTENT;
  }
};

// SIZE neighbouring values of the coordinate BATCH share a tile, and the slot NUMBER counts such bundles.
// If both the rows and the columns are widened, only the totals where they are of one product count.
// If only one side is, the sum is too, and one operand has zeros between the products.
template <int SIZE, int BATCH, int NUMBER, class First, class... Second>
struct Bundle {
  // Sets the spec's own coordinates, and tells whether the point is one of the grid's.
  static GK_FN bool separate(Point& p) {
    const Index member = First::separate(p);
    p.at[BATCH] = p.at[NUMBER] * SIZE + member;
    return (true & ... & (Second::separate(p) == member));
  }

  // Those zeros turn another product's infinity into NaN, so a total that is NaN is summed again as the spec wrote it.
  template <class Grid, class Plan>
  static GK_FN void repair(const Tile<Grid, Plan>& tile, Accumulators<Plan>& totals, const Group& group) {
    constexpr int PER_M_TILE = Plan::Columns::extent / 2, COUNT = Plan::M_TILES * PER_M_TILE;
    bool spoilt = false;
#pragma unroll
    for (int i = 0; i < COUNT; i++) spoilt |= is_nan(totals.at[i / PER_M_TILE][i % PER_M_TILE]);
    if (sizeof...(Second) > 0 || !spoilt) return;
#pragma unroll 1
    for (int i = 0; i < COUNT; i++) {
      Point p = tile.point;
      Plan::Rows::place(p, group.row + i / PER_M_TILE * 64 + totals.row(group.thread, i / 2 % 2));
      Plan::Columns::place(p, totals.column(group.thread, i % PER_M_TILE / 4) + i % 2);
      separate(p);
      Resum<Plan> hook = {};
      Cache<> none;
      visit<Grid>(p, p, none, hook, false);
      // Registers cannot be subscripted by a variable.
#pragma unroll
      for (int j = 0; j < COUNT; j++) {
        auto& total = totals.at[j / PER_M_TILE][j % PER_M_TILE];
        if (j == i && is_nan(total)) total = hook.total;
      }
    }
  }

 private:
  template <class Plan>
  struct Resum : AsWritten {
    template <int SCOPE>
    static constexpr bool takes = SCOPE == Plan::Dots::first;
    Acc<typename Plan::T> total;

    template <int SCOPE, class V, class At, class Body>
    GK_FN V reduce(At& at, const Body& term) {
      Inside<SCOPE>::for_each(at,
                              [&]() GK_INLINED { total = Sum::combine(total, Inside<SCOPE>::call(at.point, term)); });
      return V();
    }
  };
};

}  // namespace gk
