// An epilogue whose results pass through shared memory in swizzled lines, as the TMA stores them.
#pragma once
#include "gk/dot/epilogue.cuh"

namespace gk {

// Calls `move` for each of a thread's packets of WIDTH elements in a panel of COUNT lines, each LENGTH long, with its
// place in the panel, its address, and whether the tensor has it and its line passes the Gate.
template <class Memory, int WIDTH, class Lines, class Across, int COUNT, int LENGTH, class Gate = Probe<List<>>,
          class Move>
GK_FN void for_each_packet(const Point& tile, u32 line, u32 across, u32 thread, const Move& move) {
  constexpr int PER_LINE = 64 / WIDTH, APART = 128 / PER_LINE;
  const u32 element = thread % PER_LINE * WIDTH;
  Point p = tile;
  const bool real = Across::place(p, across + element) && (LENGTH == 64 || element < LENGTH);
  const auto start = Memory::base(p, real), batch = Memory::slope(tile, true);
#pragma unroll(COUNT / APART > 8 ? 8 : COUNT / APART)
  for (int i = 0; i < COUNT; i += APART) {
    const u32 mine = i + thread / PER_LINE;
    p = tile;
    const bool exists = Lines::place(p, line + mine) && Gate::passes(p);
    const auto part = Memory::slope(p, exists).less(batch);
    move(swizzled(mine, 2 * element), Memory::address(p, start, part), Memory::inside(p, start, part));
  }
}

// Writes a staged panel in packets of WIDTH elements.
template <class T, int WIDTH, class Target, class Gate = Probe<List<>>>
struct PacketWriter {
  static GK_FN void prepare(const Args&) {}

  // Panels take turns in two buffers, so the wait in `write` also frees the one before.
  static GK_FN void before_staging(int, u32) {}

  template <class Lines, class Across, int COUNT, int LENGTH>
  static GK_FN void write(u32 panel, const Point& tile, u32 line, u32 across, int group, u32 thread) {
    ptx::sync_group(group);
    const auto move = [&](u32 place, T* to, bool inside)
                          GK_INLINED { ptx::shared<Packet<T, WIDTH>>(panel + place).store_if(inside, to); };
    for_each_packet<Target, WIDTH, Lines, Across, COUNT, LENGTH, Gate>(tile, line, across, thread, move);
  }

  static GK_FN void finish(u32) {}
};

// Stands in for the footprint of a load that is as large as the output, and lies the same way. It is copied into the
// panels, in packets of WIDTH elements, while the tile is multiplied.
template <int SITE, int LANE, class Element, int WIDTH, class S>
struct Early {
  using T = Element;
  using Source = S;
  static constexpr int site = SITE, width = WIDTH;
  static constexpr bool filled = false;
  f32 values[2];
  GK_FN void fetch(const Point&) {}
  GK_FN f32 get(const Point& distance) const { return values[distance.at[LANE]]; }
  GK_FN void flush(const Point&) const {}
};

// The store SITE, of a 16-bit type T, and what writes its panels.
template <class Element, int SITE, class W>
struct Sink {
  using T = Element;
  using Writer = W;
  static constexpr int site = SITE;
};

// For a body whose stores are Sinks with one kind of writer. Panels of 64 rows and up to WIDTH columns pass through
// shared memory, as lines that run along the columns or, TRANSPOSED, along the rows: whichever are neighbours in the
// tensors. A group's BYTES hold two panels; or all of them, if there is one store and a footprint is an early `Load`.
// With NARROW the body runs on 16 columns at a time, so that its many loads and results fit in registers.
template <class Sinks, int LANES, class Footprints, int WIDTH, bool TRANSPOSED, bool NARROW, int BYTES,
          class Load = void>
struct Staged;
template <class... Sinks, int LANES, class Footprints, int WIDTH, bool TRANSPOSED, bool NARROW, int BYTES, class Load>
struct Staged<List<Sinks...>, LANES, Footprints, WIDTH, TRANSPOSED, NARROW, BYTES, Load> {
  using Writer = typename Nth<0, List<Sinks...>>::Writer;
  static constexpr int PANEL_BYTES = 64 * LINE_BYTES, STAGING_BYTES = BYTES;

  static GK_FN void prepare(const Args& args) { (Sinks::Writer::prepare(args), ...); }

  template <class Plan>
  GK_FN void start(const Point& tile, const Group& group) {
    if constexpr (LOADS) {
      Writer::finish(group.thread);
      ptx::sync_group(group.index);
      for_each_panel<Plan>(group, [&](auto columns, int, u32 row, u32 column, u32 buffer) GK_INLINED {
        using Shape = Lines<Plan, columns.value>;
        const auto move = [&](u32 place, const typename Load::T* from, bool inside)
                              GK_INLINED { ptx::copy_async<2 * Load::width>(buffer + place, from, inside); };
        for_each_packet<typename Load::Source, Load::width, typename Shape::Down, typename Shape::Along, Shape::COUNT,
                        Shape::LENGTH>(tile, TRANSPOSED ? column : row, TRANSPOSED ? row : column, group.thread, move);
      });
      ptx::commit_copies();
    }
  }

  template <class Grid, class Plan>
  GK_FN void run(const Tile<Grid, Plan>& tile, Accumulators<Plan>& totals, const Group& group) {
    if constexpr (LOADS) {
      ptx::wait_for_copies<0>();
      ptx::sync_group(group.index);
    }
    for_each_panel<Plan>(group, [&](auto columns, int m_tile, u32 row, u32 column, u32 buffer) GK_INLINED {
      stage<Grid, Plan, columns.value>(tile.point, row, column, buffer, totals.pair(m_tile, column / 8, 0), group);
    });
  }

  GK_FN void finish(const Group& group) const { Writer::finish(group.thread); }

 private:
  static constexpr bool LOADS = !same<Load, void>;
  u32 turn = 0;

  // A panel's lines.
  template <class Plan, int COLUMNS>
  struct Lines {
    using Down = If<TRANSPOSED, typename Plan::Columns, typename Plan::Rows>;
    using Along = If<TRANSPOSED, typename Plan::Rows, typename Plan::Columns>;
    static constexpr int COUNT = TRANSPOSED ? COLUMNS : 64, LENGTH = TRANSPOSED ? 64 : COLUMNS;
  };

  // Gives `body` each panel's columns, m-tile, first row and column, and the buffer that is its own if any is.
  template <class Plan, class Body>
  static GK_FN void for_each_panel(const Group& group, const Body& body) {
    constexpr int COLUMNS = Plan::Columns::extent, WHOLE = COLUMNS / WIDTH * WIDTH;
    u32 buffer = group.staging;
#pragma unroll
    for (int m_tile = 0; m_tile < Plan::M_TILES; m_tile++) {
      const u32 row = group.row + 64 * m_tile;
#pragma unroll
      for (int column = 0; column < WHOLE; column += WIDTH, buffer += (TRANSPOSED ? WIDTH : 64) * LINE_BYTES)
        body(Known<WIDTH>(), m_tile, row, column, buffer);
      if constexpr (WHOLE < COLUMNS) {
        body(Known<COLUMNS - WHOLE>(), m_tile, row, WHOLE, buffer);
        buffer += (TRANSPOSED ? COLUMNS - WHOLE : 64) * LINE_BYTES;
      }
    }
  }

  // Where a lane's row of four 8x8 matrices lies. Each eight lanes address one of them.
  static GK_FN u32 matrices(u32 thread, int sixteenth) {
    const u32 lane = thread % 32, top = thread / 32 * 16 + lane / 8 % 2 * 8, left = 16 * sixteenth + lane / 16 * 8;
    return TRANSPOSED ? swizzled(left + lane % 8, 2 * top) : swizzled(top + lane % 8, 2 * left);
  }

  // One store's results in a panel, rounded, in pairs.
  template <class To>
  struct Rounded {
    u32 pairs[WIDTH / 16][4];

    template <int COUNT, class Results>
    GK_FN void take(Results& results, int first) {
#pragma unroll
      for (int i = 0; i < COUNT / 4; i++)
        pairs[first / 16 + i / 4][i % 4] = ptx::round_pair<typename To::T>(
            results.template result<To::site>(2 * i), results.template result<To::site>(2 * i + 1));
    }
  };
  struct AllRounded : Rounded<Sinks>... {};

  template <class Grid, class Plan, int COLUMNS>
  GK_FN void stage(const Point& tile, u32 row, u32 column, u32 buffer, const Total<typename Plan::T>* totals,
                   const Group& group) {
    Point first = tile;
    if (!(Plan::Rows::place(first, row) & Plan::Columns::place(first, column))) return;
    constexpr int PART = NARROW ? 16 : COLUMNS;
    AllRounded rounded;
#pragma unroll
    for (int part = 0; part < COLUMNS; part += PART) {
      Panel<Grid, Plan, LANES, Footprints, PART, true> panel;
      if constexpr (LOADS) {
#pragma unroll
        for (int sixteenth = 0; sixteenth < PART / 16; sixteenth++) {
          Packet<typename Load::T, 8> loaded;
          ptx::load_matrices<TRANSPOSED>(loaded.words, buffer + matrices(group.thread, part / 16 + sixteenth));
#pragma unroll
          for (int i = 0; i < 8; i++)
            panel.cells[(8 * sixteenth + i) / LANES].cache.template site<Load::site>().values[i % LANES] =
                loaded.get(i);
        }
      }
      panel.run(tile, row, column + part, group.thread, totals + part / 2);
      (static_cast<Rounded<Sinks>&>(rounded).template take<PART>(panel, part), ...);
    }
    (drain<Sinks, Plan, COLUMNS>(rounded, tile, row, column, buffer, group), ...);
  }

  // Sends one store's results in a panel to memory.
  template <class To, class Plan, int COLUMNS>
  GK_FN void drain(Rounded<To>& results, const Point& tile, u32 row, u32 column, u32 buffer, const Group& group) {
    if constexpr (!LOADS) {
      buffer = group.staging + turn;
      turn ^= PANEL_BYTES;
      Writer::before_staging(group.index, group.thread);
    }
#pragma unroll
    for (int sixteenth = 0; sixteenth < COLUMNS / 16; sixteenth++)
      ptx::store_matrices<TRANSPOSED>(buffer + matrices(group.thread, sixteenth), results.pairs[sixteenth]);
    using Shape = Lines<Plan, COLUMNS>;
    To::Writer::template write<typename Shape::Down, typename Shape::Along, Shape::COUNT, Shape::LENGTH>(
        buffer, tile, TRANSPOSED ? column : row, TRANSPOSED ? row : column, group.index, group.thread);
  }
};

}  // namespace gk
