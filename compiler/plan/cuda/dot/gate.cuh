// A mask round a dot's stores that depends on only one side of the tile, as one that a loaded length gives does.
#pragma once
#include "gk/dot/tile.cuh"

namespace gk {

// Adds to the probe P a test of whether points reach the stores at these sites. The mask may differ along Side.
template <class P, class Grid, class Side, int SITE, int... OTHERS>
struct Gated : P {
  static constexpr bool LOADS = true;

  static GK_FN bool passes(const Point& p) {
    Cache<Reached<SITE>, Reached<OTHERS>...> stores = {};
    Hook hook;
    visit<Grid>(p, p, stores, hook, true);
    return stores.template site<SITE>().reached;
  }

  // For a whole warp.
  static GK_FN bool any_passes(const Point& tile) {
    bool found = false;
#pragma unroll
    for (int first = 0; first < Side::extent; first += 32) {
      Point p = tile;
      const bool real = Side::place(p, (first + ptx::thread() % 32) % Side::extent);
      found |= real & passes(p);
    }
    return ptx::any(found);
  }

 private:
  template <int S>
  struct Reached {
    static constexpr int site = S;
    bool reached;
    template <class V>
    GK_FN void put(const Point&, V) {
      reached = true;
    }
  };

  // Skips every loop and reduction, none of which the mask uses.
  struct Hook : AsWritten {
    template <int SCOPE>
    static constexpr bool takes = true;
    template <int SCOPE, class At, class Body>
    GK_FN void each(At&, const Body&) const {}
    template <int SCOPE, class V, class At, class Body>
    GK_FN V reduce(At&, const Body&) const {
      return V();
    }
  };
};

}  // namespace gk
