// Finds the parts of access maps that only the spec can compute, by running its body with only the loads that
// those parts need.
#pragma once
#include "gk/footprint.cuh"
#include "gk/scan.cuh"

namespace gk {

// SLOT is what one subscript has beyond its affine part.
template <int SLOT, int SITE, int DIMENSION, class Affine>
struct Shift {
  static constexpr bool LOADS = false;
  template <int SEEN>
  static constexpr bool needs = false;

  template <int SEEN, class I>
  static GK_FN void note(Point& p, const Point& origin, const I& index) {
    if constexpr (SEEN == SITE) p.at[SLOT] = index.at[DIMENSION] - Affine::get(origin);
  }
};

// A shift that is computed from what the SOURCES load. It is held to a range beyond which the subscript is outside its
// tensor at every point, so no data can make an address overflow.
template <class S, class Least, class Most, int... SOURCES>
struct LoadedShift;
template <int SLOT, int SITE, int DIMENSION, class Affine, class Least, class Most, int... SOURCES>
struct LoadedShift<Shift<SLOT, SITE, DIMENSION, Affine>, Least, Most, SOURCES...> {
  static constexpr bool LOADS = true;
  template <int SEEN>
  static constexpr bool needs = ((SEEN == SOURCES) || ...);

  template <int SEEN, class I>
  static GK_FN void note(Point& p, const Point& origin, const I& index) {
    Shift<SLOT, SITE, DIMENSION, Affine>::template note<SEEN>(p, origin, index);
    if constexpr (SEEN == SITE) p.at[SLOT] = min(max(p.at[SLOT], Index(Least::get(origin))), Index(Most::get(origin)));
  }
};

// SLOT is an extent of the reduction or grid SCOPE, which is computed from what the SOURCES load.
template <int SLOT, int SCOPE, int... SOURCES>
struct Given {
  static constexpr int slot = SLOT, scope = SCOPE;
  static constexpr bool LOADS = sizeof...(SOURCES) > 0;
  template <int SEEN>
  static constexpr bool needs = (false || ... || (SEEN == SOURCES));
};

template <class Extents, class... Shifts>
struct Probe;
template <class... Extents, class... Shifts>
struct Probe<List<Extents...>, Shifts...> : AsWritten {
  static constexpr bool PROBES = true;
  // If so, it must follow the previous kernel, which may have stored what it loads.
  static constexpr bool LOADS = (false || ... || Shifts::LOADS) || (false || ... || Extents::LOADS);
  template <int SITE>
  static constexpr bool loads =
      (false || ... || Shifts::template needs<SITE>) || (false || ... || Extents::template needs<SITE>);
  template <int SCOPE>
  static constexpr bool takes = true;
  Point& found;
  const Point origin;

  // Fills in the slots of `p`, whose unblocked coordinates are set and whose inner ones are zero.
  template <class Grid>
  static GK_FN void complete(Point& p) {
    if constexpr (sizeof...(Extents) + sizeof...(Shifts) > 0) {
      Probe probe{{}, p, p};
      Cache<> none;
      visit<Grid>(probe.origin, probe.origin, none, probe, false);
    }
  }

  // See `gk::Gated`.
  static GK_FN bool passes(const Point&) { return true; }
  static GK_FN bool any_passes(const Point&) { return true; }

  template <int SITE, class I>
  GK_FN void note(const I& index) {
    (Shifts::template note<SITE>(found, origin, index), ...);
  }

  template <int SCOPE, class At, class Body>
  GK_FN void each(At& at, const Body& body) {
    ((found.at[Extents::slot] = (Extents::scope == SCOPE ? at.point : found).at[Extents::slot]), ...);
    Inside<SCOPE>::call(at.point, body);
  }

  template <int SCOPE, class V, class At, class Body>
  GK_FN V reduce(At& at, const Body& term) {
    each<SCOPE>(at, term);
    return V();
  }
};

}  // namespace gk
