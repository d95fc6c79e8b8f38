// Several small products, side by side in one tile.
#pragma once
#include "gk/dot/tile.cuh"

namespace gk {

struct NoBundle {
  static GK_FN bool separate(Point&) { return true; }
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
};

}  // namespace gk
