// An epilogue whose results pass through shared memory in the order that they have in the tensor.
#pragma once
#include "gk/dot/epilogue.cuh"

namespace gk {

// For a body with one store, in which each PHASES columns of a row are neighbours and the next row's follow them.
// Those columns of BANDS bands form a "strand", which can start at any address.
// A panel has WIDTH columns, and its strands are `Pitch` apart in the tensor.
// `Start` is a point's offset in the tensor, and `Limit` guards its place along the strand.
// PAIRED says that a thread's two neighbouring results are always an aligned pair.
template <class T, int SITE, int LANES, class Footprints, int WIDTH, int BANDS, int PHASES, bool PAIRED, int BUFFER,
          class Start, class Pitch, class... Limit>
struct Woven : Unstaged {
  static constexpr int UNIT = 16 / sizeof(T), SECTOR = 2 * UNIT, LENGTH = 64 * BANDS * PHASES;
  // The gap keeps the strands that a warp writes together in different banks.
  static constexpr int SPACING = LENGTH + (PHASES == 1 ? UNIT : SECTOR);
  static constexpr int PANEL_BYTES = WIDTH / PHASES * (SPACING + UNIT) * sizeof(T), STAGING_BYTES = 2 * PANEL_BYTES;

  template <class Grid, class Plan>
  GK_FN void run(const Tile<Grid, Plan>& tile, Accumulators<Plan>& totals, Group group) {
    group.thread = ptx::afresh(group.thread) % 128;
#pragma unroll
    for (int band = 0; band < Plan::BANDS; band += BANDS)
#pragma unroll
      for (int column = 0; column < Plan::Columns::extent; column += WIDTH) weave(tile, totals, group, band, column);
  }

 private:
  // Panels take turns in two buffers, so the wait before one is written also frees the other.
  u32 turn = 0;

  // A panel in shared memory, where each element has the alignment that it will have in the tensor.
  struct Cloth {
    T* to;
    u32 from, spacing;
    Index pitch;
    // The part of each strand, and the strands, that the tensor has.
    int first, end, strands;

    GK_FN u32 at(u32 strand, u32 element) const { return from + (strand * spacing + element) * sizeof(T); }
    GK_FN int shift(int strand) const { return (u32(u64(to)) / sizeof(T) + strand * u32(pitch)) % SECTOR; }

    // The part of a strand that fills whole sectors of memory.
    GK_FN int first_whole(int strand) const { return min(end, first + int(-u32(shift(strand) + first) % SECTOR)); }
    GK_FN int end_whole(int strand) const {
      return max(first_whole(strand), end - int(u32(shift(strand) + end) % SECTOR));
    }

    template <int COUNT>
    GK_FN void copy(int strand, int element, bool wanted) const {
      wanted &= strand < strands;
      const u32 address = wanted ? at(strand, element) : from / 16 * 16;
      ptx::shared<Packet<T, COUNT>>(address).store_if(wanted, to + Index(UIndex(strand) * pitch + element));
    }
  };

  template <class Grid, class Plan>
  GK_FN void weave(const Tile<Grid, Plan>& tile, Accumulators<Plan>& totals, const Group& group, int band, int column) {
    const u32 row = group.row + 64 * band;
    Point p = tile.point;
    if (!(Plan::Rows::place(p, row) & Plan::Columns::place(p, column))) return;
    Cloth cloth{p.buffer<T>(BUFFER) + Start::get(p), 0, SPACING + u32(Pitch::get(p)) % UNIT, Pitch::get(p)};
    cloth.from = group.staging + turn + u32(u64(cloth.to)) % 16;
    cloth.end = min(Plan::Rows::left(p, row), 64 * BANDS) * PHASES;
    cloth.strands = min(Plan::Columns::left(p, column), WIDTH) / PHASES;
    (Limit::clip(p, cloth.first, cloth.end), ...);
    turn ^= PANEL_BYTES;

#pragma unroll
    for (int i = 0; i < BANDS; i++) {
      Panel<Grid, Plan, LANES, Footprints, WIDTH, true> panel;
      panel.run(tile.point, row + 64 * i, column, group.thread, totals.pair(band + i, column / 8, 0));
#pragma unroll
      for (int j = 0; j < WIDTH / 2; j += 2) {
        const f32 results[2] = {panel.template result<SITE>(j), panel.template result<SITE>(j + 1)};
        put(cloth, 64 * i + totals.row(group.thread, j / 2 % 2), totals.column(group.thread, j / 4), results);
      }
    }
    ptx::sync_group(group.index);
    write(cloth, group.thread);
  }

  static GK_FN void put(const Cloth& cloth, u32 row, u32 column, const f32 (&results)[2]) {
    using Bits = Unsigned<sizeof(T)>;
    const auto pair = bit_cast<Packet<Bits, 2>>(Packet<T, 2>::of(results));
    const auto at = [&](u32 column) GK_INLINED { return cloth.at(column / PHASES, row * PHASES + column % PHASES); };
    if constexpr (PAIRED) {
      ptx::shared<Packet<Bits, 2>>(at(column)) = pair;
    } else {
      ptx::shared<Bits>(at(column)) = pair.get(0);
      ptx::shared<Bits>(at(column + 1)) = pair.get(1);
    }
  }

  static GK_FN void write(const Cloth& cloth, u32 thread) {
    constexpr int STRANDS = WIDTH / PHASES, UNITS = LENGTH / UNIT;
#pragma unroll
    for (int i = 0; i < STRANDS * UNITS; i += 128) {
      const int strand = (i + thread) / UNITS, element = cloth.first_whole(strand) + (i + thread) % UNITS * UNIT;
      cloth.template copy<UNIT>(strand, element, element < cloth.end_whole(strand));
    }
    if ((cloth.shift(0) | u32(cloth.pitch) | cloth.first | cloth.end) % SECTOR == 0) return;
#pragma unroll 2
    for (int i = 0; i < STRANDS * 2 * SECTOR; i += 128) {
      const int strand = (i + thread) / (2 * SECTOR);
      const bool leads = thread % (2 * SECTOR) < SECTOR;
      const int element = (leads ? cloth.first : cloth.end_whole(strand)) + thread % SECTOR;
      cloth.template copy<1>(strand, element, element < (leads ? cloth.first_whole(strand) : cloth.end));
    }
  }
};

}  // namespace gk
