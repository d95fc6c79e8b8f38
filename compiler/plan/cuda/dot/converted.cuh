// A loader for a factor that is computed from loads which run along the sum, as quantised weights are.
#pragma once
#include "gk/dot/gather.cuh"

namespace gk {

// Each of THREADS threads takes LANES neighbouring terms along the coordinate LANE, and evaluates the FIRST or the
// second factor of the dot SCOPE from their footprints. It reads those a step early. The largest, LEAD, passes through
// a line of memory in PERIOD steps, and is asked into the L2 cache a few lines early.
template <class T, class Outer, class Steps, int THREADS, int SCOPE, bool FIRST, int LANE, int LANES, int LEAD,
          int PERIOD, class Footprints>
struct Converted : Operand<T, Outer, false> {
  static constexpr bool WRITES = true;

  GK_FN void start(const Point&, u32) { is_fetched = false; }

  template <class Grid>
  GK_FN void load(u32 to, u32, const Point& tile, const typename Steps::Cursor& step, u32 thread) {
    if (!is_fetched) {
      fetch(tile, step, thread);
      for (int lines = 1; lines < LINES_AHEAD; lines++) prefetch(tile, step, lines, thread);
    }
    is_fetched = true;
    Held held = next;
    auto later = step;
    Steps::advance(tile, later);
    if (Steps::contains(tile, later)) fetch(tile, later, thread);
    if (step.digits[Steps::RUNS - 1] % PERIOD == 0) prefetch(tile, step, LINES_AHEAD, thread);
    for_each_unit(tile, step, thread, [&](int unit, const Point& first, bool real) GK_INLINED {
#pragma unroll
      for (int lane = 0; lane < LANES; lane += WIDTH) {
        const auto packet = evaluate<Grid>(first, lane, held.units[unit]);
        ptx::shared<Packet<T, WIDTH>>(to + this->offset(outer(thread, unit), summed(thread) + lane)) =
            real ? packet : Packet<T, WIDTH>();
      }
    });
  }

 private:
  static constexpr int WIDTH = 16 / sizeof(T), PER_LINE = LINE_BYTES / sizeof(T) / LANES, LINES = THREADS / PER_LINE;
  static constexpr int UNITS = (Outer::extent + LINES - 1) / LINES, LINES_AHEAD = 3;

  struct Held {
    Footprints units[UNITS];
  };
  Held next;
  bool is_fetched;

  static GK_FN u32 outer(u32 thread, int unit) { return unit * LINES + thread / PER_LINE; }
  static GK_FN u32 summed(u32 thread) { return thread % PER_LINE * LANES; }

  // Gives `body` the first point of each of a thread's units, and whether the product has that.
  template <class Body>
  static GK_FN void for_each_unit(const Point& tile, const typename Steps::Cursor& step, u32 thread, const Body& body) {
#pragma unroll
    for (int unit = 0; unit < UNITS; unit++) {
      if (Outer::extent % LINES != 0 && outer(thread, unit) >= Outer::extent) break;
      Point p = tile;
      const bool real = Outer::place(p, outer(thread, unit)) & Steps::place(p, step, summed(thread));
      body(unit, p, real);
    }
  }

  GK_FN void fetch(const Point& tile, const typename Steps::Cursor& step, u32 thread) {
    for_each_unit(tile, step, thread, [&](int unit, const Point& p, bool) GK_INLINED { next.units[unit].fetch(p); });
  }

  GK_FN void prefetch(const Point& tile, typename Steps::Cursor step, int lines, u32 thread) {
    step.digits[Steps::RUNS - 1] += lines * PERIOD;
    if (!Steps::contains(tile, step)) return;
    for_each_unit(tile, step, thread, [&](int unit, const Point& p, bool) GK_INLINED {
      next.units[unit].template site<LEAD>().prefetch(p);
    });
  }

  template <class Grid>
  static GK_FN Packet<T, WIDTH> evaluate(const Point& first, int lane, Footprints& cache) {
    Acc<T> values[WIDTH];
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
      Point p = first, distance = Point::zero(*first.args);
      p.at[LANE] += distance.at[LANE] = lane + i;
      FactorHook<T, SCOPE, FIRST> hook = {};
      visit<Grid>(p, distance, cache, hook, false);
      values[i] = hook.value;
    }
    return Packet<T, WIDTH>::of(values);
  }
};

}  // namespace gk
