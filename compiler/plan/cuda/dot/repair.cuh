// For a product whose operand has zeros where the spec has no terms, as that of a bundle or a band has, or that beside
// a patch whose lines overlap.
#pragma once
#include "gk/dot/tile.cuh"

namespace gk {

// Takes the sum as the spec wrote it.
template <class Plan>
struct Resum : AsWritten {
  static constexpr bool SELDOM = true;
  template <int SCOPE>
  static constexpr bool takes = SCOPE == Plan::Dots::first;
  Acc<typename Plan::T> total;

  template <int SCOPE, class V, class At, class Body>
  GK_FN V reduce(At& at, const Body& term) {
    Inside<SCOPE>::for_each(at, [&]() GK_INLINED { total = Sum::combine(total, Inside<SCOPE>::call(at.point, term)); });
    return V();
  }
};

// Those zeros turn an infinity that is no term of a total into NaN, so each total that is NaN is summed again.
template <class Grid, class Plan>
GK_FN void repair(const Tile<Grid, Plan>& tile, Accumulators<Plan>& totals, const Group& group) {
  constexpr int PER_M_TILE = Plan::Columns::extent / 2, COUNT = Plan::M_TILES * PER_M_TILE;
  // A sum is NaN if any term is. Several sums wait less for each other than comparisons would.
  Acc<typename Plan::T> sums[4] = {};
#pragma unroll
  for (int i = 0; i < COUNT; i++) sums[i % 4] += totals.at[i / PER_M_TILE][i % PER_M_TILE];
  if (!is_nan((sums[0] + sums[1]) + (sums[2] + sums[3]))) return;
#pragma unroll 1
  for (int i = 0; i < COUNT; i++) {
    Point p = tile.point;
    Plan::Rows::place(p, group.row + i / PER_M_TILE * 64 + totals.row(group.thread, i / 2 % 2));
    Plan::Columns::place(p, totals.column(group.thread, i % PER_M_TILE / 4) + i % 2);
    Plan::Bundle::separate(p);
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

}  // namespace gk
