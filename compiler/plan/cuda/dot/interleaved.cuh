// An epilogue whose results pass through shared memory in the order that they have in the tensor.
#pragma once
#include "gk/dot/epilogue.cuh"

namespace gk {

// How the columns form segments: PHASES values of the slot PHASE, for each value of the slot SEGMENT.
// Segments are `P` apart in the tensor.
template <int PHASES, int PHASE, int SEGMENT, class P>
struct Segments {
  using Pitch = P;
  static constexpr int phases = PHASES;

  // Moves from the start of a segment to a cell of LANES columns after it, which stays whole within `segments`.
  template <int LANES>
  static GK_FN void move(Point& p, u32 column, u32 segments) {
    if constexpr (PHASES > 1) p.at[PHASE] = column % PHASES;
    p.at[SEGMENT] += min(column / PHASES, segments - (PHASES > 1 ? 1 : LANES));
  }
};

// For a body with one store, in which a few neighbouring columns of a row are neighbours in the tensor, and the next
// row's follow them. Those columns of M_TILES m-tiles form a segment, which can start at any address.
// A panel has WIDTH columns. `Start` is a point's offset in the tensor, and `Limit` guards its place along the segment.
// PAIRED says that a thread's two neighbouring results are always an aligned pair.
template <class T, int SITE, int LANES, class Footprints, int WIDTH, int M_TILES, class Columns, bool PAIRED,
          int BUFFER, class Start, class... Limit>
struct Interleaved : Unstaged {
  static constexpr int UNIT = 16 / sizeof(T), SECTOR = 2 * UNIT, PHASES = Columns::phases;
  static constexpr int SEGMENTS = WIDTH / PHASES, LENGTH = 64 * M_TILES * PHASES;
  // The gap keeps the segments that a warp writes together in different banks.
  static constexpr int SPACING = LENGTH + (PHASES == 1 ? UNIT : SECTOR);
  static constexpr int STAGING_BYTES = SEGMENTS * (SPACING + UNIT) * sizeof(T);

  template <class Grid, class Plan>
  static GK_FN void run(const Tile<Grid, Plan>& tile, Accumulators<Plan>& totals, Group group) {
    group.thread = ptx::afresh(group.thread) % 128;
#pragma unroll
    for (int m_tile = 0; m_tile < Plan::M_TILES; m_tile += M_TILES) {
      const u32 row = group.row + 64 * m_tile;
      Point p = tile.point;
      if (!Plan::Rows::place(p, row)) continue;
      Target target = {};
      target.end = min(Plan::Rows::left(p, row), 64 * M_TILES) * PHASES;
      (Limit::clip(p, target.first, target.end), ...);
#pragma unroll
      for (int column = 0; column < Plan::Columns::extent; column += WIDTH)
        if (Plan::Columns::place(p, column)) interleave<Grid>(p, target, totals, group, m_tile, column);
    }
  }

 private:
  // A panel in shared memory, where each element has the alignment that it will have in the tensor.
  struct Target {
    T* to;
    u32 from, spacing;
    Index pitch;
    // The part of each segment, and the segments, that the tensor has.
    int first, end, segments;

    GK_FN u32 at(u32 segment, u32 element) const { return from + (segment * spacing + element) * sizeof(T); }
  };

  template <class Grid, class Plan>
  static GK_FN void interleave(const Point& corner, Target target, Accumulators<Plan>& totals, const Group& group,
                               int m_tile, int column) {
    target.to = corner.buffer<T>(BUFFER) + Start::get(corner);
    target.from = group.staging + u32(u64(target.to)) % 16;
    target.pitch = Columns::Pitch::get(corner);
    target.spacing = SPACING + u32(target.pitch) % UNIT;
    target.segments =
        Plan::Columns::template fills<WIDTH> ? SEGMENTS : min(Plan::Columns::left(corner, column), WIDTH) / PHASES;

#pragma unroll
    for (int i = 0; i < M_TILES; i++) {
      Panel<Grid, Plan, LANES, Footprints, WIDTH, true> panel;
      panel.run(corner, group.thread, totals.pair(m_tile + i, column / 8, 0),
                [&](Point& p, u32 row, u32 column) GK_INLINED {
                  Plan::Rows::place(p, group.row + 64 * (m_tile + i) + row);
                  Columns::template move<LANES>(p, column, target.segments);
                  return Plan::Bundle::separate(p);
                });
      // The panel before this one must have been read.
      if (i == 0) ptx::sync_group(group.index);
#pragma unroll
      for (int j = 0; j < WIDTH / 2; j += 2) {
        const f32 results[2] = {panel.template result<SITE>(j), panel.template result<SITE>(j + 1)};
        put(target, group.thread, 64 * i + 8 * (j / 2 % 2), totals.column(group.thread, j / 4), results);
      }
    }
    ptx::sync_group(group.index);
    write(target, group.thread);
  }

  // `below` is the distance from the thread's first row.
  static GK_FN void put(const Target& target, u32 thread, int below, u32 column, const f32 (&results)[2]) {
    using Bits = Unsigned<sizeof(T)>;
    const auto pair = bit_cast<Packet<Bits, 2>>(Packet<T, 2>::of(results));
    const u32 row = thread / 32 * 16 + thread % 32 / 4;
    const auto at = [&](u32 column) GK_INLINED {
      return target.at(column / PHASES, row * PHASES + column % PHASES) + below * PHASES * sizeof(T);
    };
    if constexpr (PAIRED) {
      ptx::shared<Packet<Bits, 2>>(at(column)) = pair;
    } else if constexpr (sizeof(T) == 2) {
      ptx::store_low_half(at(column), pair.words[0]);
      ptx::store_low_half(at(column + 1), pair.words[0] >> 16);
    } else {
      ptx::shared<Bits>(at(column)) = pair.get(0);
      ptx::shared<Bits>(at(column + 1)) = pair.get(1);
    }
  }

  // A team of threads takes each segment. It writes whole sectors of memory in packets, and then the ends by element.
  static GK_FN void write(const Target& target, u32 thread) {
    constexpr int TEAM = LENGTH / UNIT < 32 ? 16 : 32, TEAMS = 128 / TEAM;
    const int rank = thread % TEAM;
    const bool is_ragged =
        (u32(u64(target.to)) / sizeof(T) | u32(target.pitch) | target.first | target.end) % SECTOR != 0;
#pragma unroll
    for (int i = 0; i < SEGMENTS; i += TEAMS) {
      const int segment = i + thread / TEAM;
      if (segment >= target.segments) return;
      T* const to = target.to + segment * target.pitch;
      const u32 shift = u32(u64(to)) / sizeof(T);
      const int first = min(target.end, target.first + int(-(shift + target.first) % SECTOR));
      const int end = max(first, target.end - int((shift + target.end) % SECTOR));
      copy<UNIT, TEAM * UNIT, LENGTH>(to, target.at(segment, 0), first + rank * UNIT, end);
      if (!is_ragged) continue;
      if constexpr (TEAM > SECTOR) {
        const bool leads = rank < SECTOR;
        copy<1, 1, 1>(to, target.at(segment, 0), leads ? target.first + rank : end + rank - SECTOR,
                      leads ? first : target.end);
      } else {
        copy<1, 1, 1>(to, target.at(segment, 0), target.first + rank, first);
        copy<1, 1, 1>(to, target.at(segment, 0), end + rank, target.end);
      }
    }
  }

  // Copies COUNT elements at `first`, and at each STEP after it within REACH, unless they are past the `end`.
  template <int COUNT, int STEP, int REACH>
  static GK_FN void copy(T* to, u32 from, int first, int end) {
    constexpr int PACKETS = (REACH + STEP - 1) / STEP;
    Packet<T, COUNT> packets[PACKETS] = {};
    to += first;
    from += first * sizeof(T);
#pragma unroll
    for (int i = 0; i < PACKETS; i++)
      if (i * STEP < end - first) packets[i] = ptx::shared<Packet<T, COUNT>>(from + i * STEP * sizeof(T));
#pragma unroll
    for (int i = 0; i < PACKETS; i++) packets[i].store_if(i * STEP < end - first, to + i * STEP);
  }
};

}  // namespace gk
