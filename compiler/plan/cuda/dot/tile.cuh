// What all the schedules of a dot share: how its work is cut into tiles, and how operands lie in shared memory.
//
// A plan has:
//   T, Dots             the type of the operands in shared memory, and the scopes of the dots that share the tile
//   Work, Probe         the tiles, as points of the batch coordinates and the slots ROW, COLUMN and SPLIT
//   Rows, Columns       each a Side
//   Steps, Splits       the summed coordinates in steps of 128 bytes, and how many blocks share them
//   SLICES              how many 32-byte slices of a step can be other than zero
//   Left, Right         the loaders of the row and the column operand
//   Bundle              how small products share a tile
//   REPAIRS             whether an operand has zeros where the spec has no terms
//   Epilogue            what becomes of the totals
//   UNMASKED            whether masks can be ignored there, since the epilogue drops what they would
//   GROUPS, M_TILES       the warpgroups that multiply, and the m-tiles of 64 rows that each holds
//   STAGES              the steps that shared memory holds
#pragma once
#include "gk/probe.cuh"
#include "gk/strided.cuh"

namespace gk {

template <int FIRST, int... OTHERS>
struct Dots {
  static constexpr int first = FIRST, COUNT = 1 + sizeof...(OTHERS);
  template <int SCOPE>
  static constexpr bool has = ((SCOPE == FIRST) || ... || (SCOPE == OTHERS));
  // Scopes are numbered in the order written, which is the order of their columns.
  template <int SCOPE>
  static constexpr int position = (int(SCOPE > FIRST) + ... + int(SCOPE > OTHERS));
};

// The rows or the columns of a tile: EXTENT elements, made of consecutive tiles ("chunks") of a tiling.
template <class C, int EXTENT, int SLOT>
struct Side {
  using Chunks = C;
  static constexpr int extent = EXTENT, CHUNK = Chunks::SIZE, CHUNKS = EXTENT / CHUNK;

  // Sets the coordinates to an element of the tile that `p` names, and tells whether that element exists.
  // If not, they are still in range.
  static GK_FN bool place(Point& p, u32 element) {
    const Index chunk = p.at[SLOT] * CHUNKS + (CHUNKS > 1 ? element / CHUNK : 0);
    const bool real = Chunks::count(p) % CHUNKS == 0 || chunk < Chunks::count(p);
    return Chunks::place(p, Chunks::seek(p, real ? chunk : 0), CHUNKS > 1 ? element % CHUNK : element) & real;
  }

  // Whether each COUNT elements are known to exist together or not at all.
  template <int COUNT>
  static constexpr bool fills = Chunks::First::template is_multiple<COUNT>;

  // How many elements there are from this one, which exists, to the end of the chunks' first run.
  static GK_FN Index left(const Point& p, u32 element) {
    return Chunks::left(p, Chunks::seek(p, p.at[SLOT] * CHUNKS + element / CHUNK), element % CHUNK);
  }
};

// One tile of results, or one split's share of its sum.
template <class Grid, class Plan>
struct Tile {
  using Steps = typename Plan::Steps;
  Point point;
  Index index, steps;
  bool is_wanted;  // Otherwise a mask keeps all of its points from their stores, and it has no steps.
  typename Steps::Cursor step;

  static GK_FN Index count(const Args& args) { return Plan::Work::count(Point::zero(args)); }

  GK_FN Tile(const Args& args, Index index) : point(Point::zero(args)), index(index), step() {
    Plan::Work::place(point, Plan::Work::seek(point, index), 0);
    Plan::Probe::template complete<Grid>(point);
    is_wanted = Plan::Probe::any_passes(point);
    steps = is_wanted ? Steps::count(point) : 0;
    if constexpr (!same<typename Plan::Splits, Known<1>>) {
      const Index share = Plan::Splits::divide(point, steps + Plan::Splits::get(point) - 1);
      const Index first = point.at[Plan::SPLIT] * share;
      steps = max(min(steps - first, share), 0);
      if (steps > 0) step = Steps::seek(point, first);
    }
  }

  GK_FN void advance() { Steps::advance(point, step); }

  // Field by field, since a choice between whole tiles would put them in local memory.
  static GK_FN Tile either(bool first, const Tile& a, Tile b) {
#pragma unroll
    for (int i = 0; i < GK_SLOTS; i++) b.point.at[i] = first ? a.point.at[i] : b.point.at[i];
#pragma unroll
    for (int i = 0; i < Steps::RUNS; i++) b.step.digits[i] = first ? a.step.digits[i] : b.step.digits[i];
    b.steps = first ? a.steps : b.steps;
    return b;
  }
};

// Shared memory holds lines of 128 bytes, whose 16-byte units are swizzled as the TMA and wgmma expect.
constexpr int LINE_BYTES = 128;
GK_FN u32 swizzled(u32 line, u32 byte) { return line * LINE_BYTES + (byte ^ line % 8 * 16); }

template <int COUNT>
GK_FN void round_to_tf32(u32 (&words)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) words[i] = ptx::round_to_tf32(words[i]);
}

// One step of an operand. Each row or column is a line; or, TRANSPOSED, each summed element is a line of 64 of them.
template <class T, class S, bool IS_TRANSPOSED>
struct Operand {
  using Outer = S;
  static constexpr bool TRANSPOSED = IS_TRANSPOSED;
  static constexpr int DEPTH = LINE_BYTES / sizeof(T), BYTES = Outer::extent * LINE_BYTES;

  // How the loader's data arrives: bytes from the TMA, by copy_async, or by ordinary stores.
  static constexpr int TMA_BYTES = 0;
  static constexpr bool COPIES = false, WRITES = false;

  // For a loader of patches: their size, whether threads write them or change what the TMA has brought, and whether it
  // asks for the next one to be brought to the L2 cache.
  static constexpr int PATCH_BYTES = 0;
  static constexpr bool WRITES_PATCHES = false, CHANGES_PATCHES = false, PREFETCHES = false;

  static GK_FN u32 offset(u32 outer, u32 summed) {
    if constexpr (TRANSPOSED) return outer / DEPTH * DEPTH * LINE_BYTES + swizzled(summed, outer % DEPTH * sizeof(T));
    return swizzled(outer, summed * sizeof(T));
  }

  // For wgmma: where the rows from `outer` on start, and how far apart groups of 8 lines are, and blocks of 64
  // transposed rows or columns.
  static GK_FN u32 start_of(u32 outer) { return outer * LINE_BYTES; }
  static constexpr int PITCH = 8 * LINE_BYTES, BLOCK_PITCH = 64 * LINE_BYTES;
  static constexpr bool SWIZZLED = true;

  static GK_FN void prepare(const Args&) {}

  // For wgmma on f32: rounds the elements that this thread has put in a step. The TMA rounds as it copies.
  static GK_FN void round(u32, u32) {}
};

// Where a warpgroup is: its first row in the tile, its staging memory, and a thread's place in it.
struct Group {
  int index;
  u32 row, staging, thread;
};

// The type that products of T are added in.
template <class T>
using Total = If<is_float<T>, Acc<T>, i32>;

// A thread's totals. In each m-tile of 64 rows it has two rows, 8 apart; in each 8 columns, two neighbours.
// The columns of each dot follow those of the one before.
template <class Plan>
struct Accumulators {
  using V = Total<typename Plan::T>;
  static constexpr int M_TILES = Plan::M_TILES, COLUMNS = Plan::Dots::COUNT * Plan::Columns::extent;
  V at[M_TILES][COLUMNS / 2];

  static GK_FN u32 row(u32 thread, int half) { return thread / 32 * 16 + thread % 32 / 4 + 8 * half; }
  static GK_FN u32 column(u32 thread, int eighth) { return 8 * eighth + thread % 4 * 2; }
  GK_FN V* pair(int m_tile, int eighth, int half) { return &at[m_tile][4 * eighth + 2 * half]; }

  GK_FN void clear() {
#pragma unroll
    for (int i = 0; i < M_TILES * COLUMNS / 2; i++) at[i / (COLUMNS / 2)][i % (COLUMNS / 2)] = 0;
  }
};

}  // namespace gk
