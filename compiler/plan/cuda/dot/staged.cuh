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

  // Panels take turns in two buffers, so the wait in `after_staging` also frees the one before.
  static GK_FN void before_staging(int, u32) {}
  static GK_FN void after_staging(int group) { ptx::sync_group(group); }

  template <class Lines, class Across, int COUNT, int LENGTH>
  static GK_FN void write(u32 panel, const Point& tile, u32 line, u32 across, u32 thread) {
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
// tensors. A group's BYTES hold two panels. With WHOLE they hold a tile for each store, which goes to memory with no
// waits between its panels. If some footprints are Early `Loads`, they hold a tile for each of those, whose places the
// stores then take. With NARROW the body runs on 16 columns at a time, so that its many loads and results fit in
// registers.
template <class Sinks, int LANES, class Footprints, int WIDTH, bool TRANSPOSED, bool NARROW, int BYTES, bool WHOLE,
          class... Loads>
struct Staged;
template <class... Sinks, int LANES, class Footprints, int WIDTH, bool TRANSPOSED, bool NARROW, int BYTES, bool WHOLE,
          class... Loads>
struct Staged<List<Sinks...>, LANES, Footprints, WIDTH, TRANSPOSED, NARROW, BYTES, WHOLE, Loads...> {
  using Writer = typename Nth<0, List<Sinks...>>::Writer;
  static constexpr int PANEL_BYTES = 64 * LINE_BYTES, STAGING_BYTES = BYTES;

  static GK_FN void prepare(const Args& args) { (Sinks::Writer::prepare(args), ...); }

  template <class Plan>
  GK_FN void start(const Point& tile, const Group& group) {
    if constexpr (LOADS) {
      wait_until_free(group);
      int nth = 0;
      (copy<Loads, Plan>(tile, group, nth++ * TILE_BYTES), ...);
      ptx::commit_copies();
    }
  }

  static GK_FN void wait_for_loads(const Group& group) {
    if constexpr (LOADS) {
      ptx::wait_for_copies<0>();
      ptx::sync_group(group.index);
    }
  }

  // Gives `take` each early load, and its elements at the thread's eight totals in the 16 columns from `column`.
  template <class Plan, class Take>
  static GK_FN void read_loads(int m_tile, int column, const Group& group, const Take& take) {
    u32 from = own_panel<Plan>(m_tile, column, group) + matrices(group.thread, column % WIDTH / 16);
    const auto read = [&](auto load) GK_INLINED {
      Packet<typename decltype(load)::T, 8> elements;
      ptx::load_matrices<TRANSPOSED>(elements.words, from);
      take(load, elements);
      from += TILE_BYTES;
    };
    (read(Loads()), ...);
  }

  template <class Grid, class Plan>
  GK_FN void run(const Tile<Grid, Plan>& tile, Accumulators<Plan>& totals, const Group& group) {
    wait_for_loads(group);
    if constexpr (WHOLE) wait_until_free(group);
    for_each_real_panel<Plan>(tile.point, group, [&](auto columns, int m_tile, int column) GK_INLINED {
      stage<Grid, Plan, columns.value>(tile.point, m_tile, column, totals.pair(m_tile, column / 8, 0), group);
    });
    if constexpr (WHOLE) {
      Writer::after_staging(group.index);
      for_each_real_panel<Plan>(tile.point, group, [&](auto columns, int m_tile, int column) GK_INLINED {
        // The warps take turns to lead.
        const u32 row = group.row + 64 * m_tile, thread = group.thread ^ (m_tile + column / WIDTH) % 4 * 32;
        u32 buffer = own_panel<Plan>(m_tile, column, group);
        ((write<Sinks, Plan, columns.value>(buffer, tile.point, row, column, thread), buffer += TILE_BYTES), ...);
      });
    }
  }

  GK_FN void finish(const Group& group) const { Writer::finish(group.thread); }

 private:
  static constexpr bool LOADS = sizeof...(Loads) > 0;
  static constexpr int TILE_BYTES = BYTES / (sizeof...(Loads) > sizeof...(Sinks) ? sizeof...(Loads) : sizeof...(Sinks));
  u32 turn = 0;

  static GK_FN void wait_until_free(const Group& group) {
    Writer::finish(group.thread);
    ptx::sync_group(group.index);
  }

  // A panel's lines.
  template <class Plan, int COLUMNS>
  struct Lines {
    using Down = If<TRANSPOSED, typename Plan::Columns, typename Plan::Rows>;
    using Along = If<TRANSPOSED, typename Plan::Rows, typename Plan::Columns>;
    static constexpr int COUNT = TRANSPOSED ? COLUMNS : 64, LENGTH = TRANSPOSED ? 64 : COLUMNS;
  };

  // Gives `body` each panel's columns, m-tile and first column.
  template <class Plan, class Body>
  static GK_FN void for_each_panel(const Body& body) {
    constexpr int COLUMNS = Plan::Columns::extent, FULL = COLUMNS / WIDTH * WIDTH;
#pragma unroll
    for (int m_tile = 0; m_tile < Plan::M_TILES; m_tile++) {
#pragma unroll
      for (int column = 0; column < FULL; column += WIDTH) body(Known<WIDTH>(), m_tile, column);
      if constexpr (FULL < COLUMNS) body(Known<COLUMNS - FULL>(), m_tile, FULL);
    }
  }

  // The same for the panels that start inside the grid.
  template <class Plan, class Body>
  static GK_FN void for_each_real_panel(const Point& tile, const Group& group, const Body& body) {
    for_each_panel<Plan>([&](auto columns, int m_tile, int column) GK_INLINED {
      Point first = tile;
      if (Plan::Rows::place(first, group.row + 64 * m_tile) & Plan::Columns::place(first, column))
        body(columns, m_tile, column);
    });
  }

  // Where the panel that has a column lies in the first whole tile.
  template <class Plan>
  static GK_FN u32 own_panel(int m_tile, int column, const Group& group) {
    return group.staging + m_tile * (TILE_BYTES / Plan::M_TILES) +
           column / WIDTH * (TRANSPOSED ? WIDTH : 64) * LINE_BYTES;
  }

  // Starts to copy a load's elements into the whole tile at `offset`.
  template <class Load, class Plan>
  static GK_FN void copy(const Point& tile, const Group& group, u32 offset) {
    for_each_panel<Plan>([&](auto columns, int m_tile, int column) GK_INLINED {
      using Shape = Lines<Plan, columns.value>;
      const u32 row = group.row + 64 * m_tile, buffer = own_panel<Plan>(m_tile, column, group) + offset;
      const auto move = [&](u32 place, const typename Load::T* from, bool inside)
                            GK_INLINED { ptx::copy_async<2 * Load::width>(buffer + place, from, inside); };
      for_each_packet<typename Load::Source, Load::width, typename Shape::Down, typename Shape::Along, Shape::COUNT,
                      Shape::LENGTH>(tile, TRANSPOSED ? column : row, TRANSPOSED ? row : column, group.thread, move);
    });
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
  GK_FN void stage(const Point& tile, int m_tile, int column, const Total<typename Plan::T>* totals,
                   const Group& group) {
    const u32 row = group.row + 64 * m_tile;
    constexpr int PART = NARROW ? 16 : COLUMNS;
    AllRounded rounded;
#pragma unroll
    for (int part = 0; part < COLUMNS; part += PART) {
      Panel<Grid, Plan, LANES, Footprints, PART, true> panel;
      if constexpr (LOADS)
#pragma unroll
        for (int first = 0; first < PART; first += 16)
          read_loads<Plan>(m_tile, column + part + first, group, [&](auto load, const auto& elements) GK_INLINED {
#pragma unroll
            for (int i = 0; i < 8; i++)
              panel.cells[(first / 2 + i) / LANES].cache.template site<decltype(load)::site>().values[i % LANES] =
                  elements.get(i);
          });
      panel.run(tile, row, column + part, group.thread, totals + part / 2);
      (static_cast<Rounded<Sinks>&>(rounded).template take<PART>(panel, part), ...);
    }
    u32 buffer = own_panel<Plan>(m_tile, column, group);
    ((drain<Sinks, Plan, COLUMNS>(rounded, tile, row, column, buffer, group), buffer += TILE_BYTES), ...);
  }

  // Puts one store's results in a panel, and sends that to memory unless it is part of a whole tile.
  template <class To, class Plan, int COLUMNS>
  GK_FN void drain(Rounded<To>& results, const Point& tile, u32 row, u32 column, u32 buffer, const Group& group) {
    if constexpr (!WHOLE && !LOADS) {
      buffer = group.staging + turn;
      turn ^= PANEL_BYTES;
      Writer::before_staging(group.index, group.thread);
    }
#pragma unroll
    for (int sixteenth = 0; sixteenth < COLUMNS / 16; sixteenth++)
      ptx::store_matrices<TRANSPOSED>(buffer + matrices(group.thread, sixteenth), results.pairs[sixteenth]);
    if constexpr (!WHOLE) {
      Writer::after_staging(group.index);
      write<To, Plan, COLUMNS>(buffer, tile, row, column, group.thread);
    }
  }

  template <class To, class Plan, int COLUMNS>
  static GK_FN void write(u32 buffer, const Point& tile, u32 row, u32 column, u32 thread) {
    using Shape = Lines<Plan, COLUMNS>;
    To::Writer::template write<typename Shape::Down, typename Shape::Along, Shape::COUNT, Shape::LENGTH>(
        buffer, tile, TRANSPOSED ? column : row, TRANSPOSED ? row : column, thread);
  }
};

}  // namespace gk
