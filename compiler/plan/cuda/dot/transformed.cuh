// A loader for a factor that is arithmetic on one load.
#pragma once
#include "gk/dot/gather.cuh"
#include "gk/dot/patch.cuh"

namespace gk {

// Stands in for the footprint of the load that a patch holds. Its elements follow each other along LANE.
template <int SITE, int LANE>
struct Landed {
  static constexpr int site = SITE, lane = LANE;
  static constexpr bool filled = false;
  f32 values[8];
  GK_FN void fetch(const Point&) {}
  GK_FN f32 get(const Point& distance) const { return values[distance.at[LANE]]; }
};

// The TMA copies the patch of the load SITE. Three warps then replace each element by the value that the FIRST or the
// second factor of the dot SCOPE has there. A thread keeps to 16 bytes of each line, so what those alone decide is
// loaded once.
template <class T, class Outer, class Steps, class P, class Copy, int SCOPE, bool FIRST, int SITE, class Footprints>
struct Transformed : Halo<T, Outer, Steps, P, Copy> {
  static constexpr bool CHANGES_PATCHES = true;

  // For the second to fourth warps of a group.
  template <class Grid>
  static GK_FN void change(u32 patch, const Point& tile, const typename Steps::Cursor& step, u32 thread) {
    const u32 unit = thread % 8;
#pragma unroll 1
    for (u32 chunk = 0; chunk < Outer::CHUNKS; chunk++) {
      Point start = tile;
      Outer::place(start, chunk * Outer::CHUNK);
      // The tail of the sum keeps the zeros that the TMA gave it.
      if (!Steps::place(start, step, 8 * unit)) return;
      Footprints cache;
      if constexpr (HAS_TAPS) cache.fetch(start);
#pragma unroll 2
      for (u32 line = thread / 8 - 4; line < P::LINES; line += 12) {
        Point p = start;
        if constexpr (HAS_TAPS) {
          P::move(p, line);
        } else {
          Outer::place(p, chunk * Outer::CHUNK + line);
          cache.fetch(p);
        }
        auto& packet = ptx::shared<Packet<T, 8>>(patch + chunk * P::CHUNK_BYTES + swizzled(line, 16 * unit));
        packet = transformed<Grid>(packet, p, cache);
      }
    }
  }

 private:
  static constexpr bool HAS_TAPS = P::LINES > Outer::CHUNK;

  // A place in a patch's border is no point of the grid, so the body is kept from memory.
  struct Hook : FactorHook<T, SCOPE, FIRST> {
    static constexpr bool ONLY_CACHED = true;
  };

  template <class Grid>
  static GK_FN Packet<T, 8> transformed(const Packet<T, 8> packet, const Point& first, Footprints& cache) {
    auto& landed = cache.template site<SITE>();
    f32 values[8];
#pragma unroll
    for (int i = 0; i < 8; i++) {
      Point p = first, distance = Point::zero(*first.args);
      p.at[landed.lane] += distance.at[landed.lane] = i;
      landed.values[i] = packet.get(i);
      Hook hook = {};
      visit<Grid>(p, distance, cache, hook, false);
      values[i] = hook.value;
    }
    return Packet<T, 8>::of(values);
  }
};

}  // namespace gk
