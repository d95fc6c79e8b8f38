// Loaders in which THREADS threads fetch an operand together.
#pragma once
#include "gk/dot/tile.cuh"

namespace gk {

template <int WIDTH>
GK_FN void round_in_place(u32 address) {
  auto packet = ptx::shared<Packet<u32, WIDTH>>(address);
  round_to_tf32(packet.words);
  ptx::shared<Packet<u32, WIDTH>>(address) = packet;
}

// Copies packets of WIDTH elements that are neighbours in memory: along the sum, or if TRANSPOSED across it.
// Only the first USED elements of a step are ever multiplied. The sum may end within a packet, after any PIECE
// elements. With SLIDES each line starts one packet after the one before, so neighbouring threads take neighbouring
// lines.
template <class T, class Outer, class Steps, bool TRANSPOSED, int THREADS, int WIDTH, int PIECE, int USED, bool SLIDES,
          class Source>
struct Gather : Operand<T, Outer, TRANSPOSED> {
  static constexpr bool COPIES = true;
  static constexpr int DEPTH = LINE_BYTES / sizeof(T);

  GK_FN void start(const Point& tile, u32 thread) {
#pragma unroll
    for (int i = 0; i < OUTERS; i++) {
      Point p = tile;
      const bool real = Outer::place(p, outer(thread, i));
      outers[i] = Source::base(p, real);
    }
  }

  template <class Grid>
  GK_FN void load(u32 to, u32, const Point& tile, const typename Steps::Cursor& step, u32 thread) const {
#pragma unroll
    for (int j = 0; j < SUMMED; j++) {
      Point p = tile;
      const bool real = Steps::place(p, step, summed(thread, j));
      const Part part = Source::slope(p, real).less(Source::slope(tile, true));
      u32 taken = PIECE;
#pragma unroll
      for (int piece = PIECE; piece < WIDTH; piece += PIECE) {
        Point within = tile;
        taken += Steps::place(within, step, summed(thread, j) + piece) * PIECE;
      }
#pragma unroll
      for (int i = 0; i < OUTERS; i++)
        if (TRANSPOSED || Outer::extent % LINES == 0 || outer(thread, i) < Outer::extent)
          ptx::copy_async<WIDTH * sizeof(T), SLIDES>(to + this->offset(outer(thread, i), summed(thread, j)),
                                                     Source::address(p, outers[i], part),
                                                     Source::inside(p, outers[i], part), taken * sizeof(T));
    }
  }

  static GK_FN void round(u32 at, u32 thread) {
#pragma unroll
    for (int i = 0; i < OUTERS; i++)
      if (Outer::extent % LINES == 0 || outer(thread, i) < Outer::extent)
        round_in_place<WIDTH>(at + Gather::offset(outer(thread, i), summed(thread, 0)));
  }

 private:
  using Part = typename Source::Part;
  static constexpr int PER_LINE = (TRANSPOSED ? DEPTH : USED) / WIDTH, LINES = THREADS / PER_LINE;
  static constexpr int OUTERS = TRANSPOSED ? Outer::extent / DEPTH : (Outer::extent + LINES - 1) / LINES;
  static constexpr int SUMMED = TRANSPOSED ? (USED + LINES - 1) / LINES : 1;
  Part outers[OUTERS];

  static constexpr int TOGETHER = SLIDES && LINES % 8 == 0 ? 8 : 1;
  static GK_FN u32 line(u32 thread) { return thread / (TOGETHER * PER_LINE) * TOGETHER + thread % TOGETHER; }
  static GK_FN u32 element(u32 thread) { return thread / TOGETHER % PER_LINE * WIDTH; }

  static GK_FN u32 outer(u32 thread, int i) {
    return TRANSPOSED ? i * DEPTH + element(thread) : i * LINES + line(thread);
  }
  static GK_FN u32 summed(u32 thread, int j) { return TRANSPOSED ? j * LINES + line(thread) : element(thread); }
};

// Notes the value of the FIRST or the second factor of the dot SCOPE, which may have yet to be rounded to T.
template <class T, int SCOPE, bool FIRST>
struct FactorHook : AsWritten {
  template <int S>
  static constexpr bool takes = S == SCOPE;
  using Rounds = T;
  Acc<T> value;

  template <int, class V, class At, class Body>
  GK_FN V reduce(At& at, const Body& term) {
    const auto both = Inside<SCOPE>::call(at.point, term);
    value = FIRST ? both.left : both.right;
    return V();
  }
};

// Evaluates the spec's own expression for each element, whatever it is.
template <class T, class Outer, class Steps, int THREADS, int SCOPE, bool FIRST>
struct Computed : Operand<T, Outer, false> {
  static constexpr bool WRITES = true;

  GK_FN void start(const Point&, u32) {}

  template <class Grid>
  GK_FN void load(u32 to, u32, const Point& tile, const typename Steps::Cursor& step, u32 thread) const {
    constexpr int WIDTH = 16 / sizeof(T);
#pragma unroll 2
    for (u32 unit = thread; unit < Outer::extent * 8; unit += THREADS) {
      const u32 outer = unit % Outer::extent, summed = unit / Outer::extent * WIDTH;
      Point p = tile;
      const bool real = Outer::place(p, outer);
      Acc<T> values[WIDTH];
#pragma unroll
      for (int i = 0; i < WIDTH; i++) {
        FactorHook<T, SCOPE, FIRST> hook = {};
        Cache<> none;
        const bool wanted = Steps::place(p, step, summed + i) & real;
        visit<Grid>(p, p, none, hook, false);
        values[i] = wanted ? hook.value : 0;
      }
      ptx::shared<Packet<T, WIDTH>>(to + this->offset(outer, summed)) = Packet<T, WIDTH>::of(values);
    }
  }

  static GK_FN void round(u32 at, u32 thread) {
#pragma unroll
    for (u32 unit = thread; unit < Outer::extent * 8; unit += THREADS)
      round_in_place<4>(at + Computed::offset(unit % Outer::extent, unit / Outer::extent * 4));
  }
};

}  // namespace gk
