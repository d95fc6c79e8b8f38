// Loaders for a window whose taps overlap. They load each chunk's patch once for all the taps.
#pragma once
#include "gk/dot/tma.cuh"

namespace gk {

// The threads that write or change patches: the three loading warps that do not ask the TMA.
constexpr int PATCH_THREADS = 96;

// The taps are the first TAPS runs of the steps. A tap is the same patch read from the line `Tap` on: the swizzle
// follows the address. A chunk has rows of WIDTH points, and its patch has COUNT lines, in rows of ACROSS. Lines are
// APART bytes apart. Where that is 16 they overlap, and have no swizzle.
template <class Outer, class Steps, int TAPS, class Tap, int WIDTH, int ACROSS, int COUNT, int APART>
struct Patch {
  static constexpr int across = ACROSS, LINES = COUNT, BYTES = LINES * APART,
                       CHUNK_BYTES = (BYTES + 1023) / 1024 * 1024;
  static constexpr int PITCH = (WIDTH == 8 ? ACROSS : 8) * APART;
  static constexpr bool SWIZZLED = APART == LINE_BYTES;

  static GK_FN bool starts(const typename Steps::Cursor& step) {
    bool first = true;
#pragma unroll
    for (int i = 0; i < TAPS; i++) first &= step.digits[i] == 0;
    return first;
  }

  static GK_FN u32 start_of(u32 outer) {
    const u32 within = outer % Outer::CHUNK;
    return outer / Outer::CHUNK * CHUNK_BYTES + (within / WIDTH * ACROSS + within % WIDTH) * APART;
  }

  // Moves a chunk's first point, at the first tap, so that it reads a line of the patch. It may then leave the grid.
  static GK_FN void move(Point& p, u32 line) {
    const int first = Tap::get(p);
    p.at[Outer::Chunks::template At<0>::slot] += int(line % ACROSS) - first % ACROSS;
    if constexpr (COUNT > ACROSS) p.at[Outer::Chunks::template At<1>::slot] += int(line / ACROSS) - first / ACROSS;
  }

  static GK_FN u32 tap_offset(Point p, const typename Steps::Cursor& step) {
    Steps::place(p, step, 0);
    return Tap::get(p) * APART;
  }
};

// An operand that has patches, and so takes no room in a stage.
template <class Base, class P>
struct Patched : Base {
  using Shape = P;
  static constexpr int BYTES = 0, TMA_BYTES = 0, PATCH_BYTES = Base::Outer::CHUNKS * P::CHUNK_BYTES, PITCH = P::PITCH;
  static constexpr bool SWIZZLED = P::SWIZZLED;

  static GK_FN u32 start_of(u32 outer) { return P::start_of(outer); }

  template <class Grid, class Cursor>
  GK_FN void load(u32, u32, const Point&, const Cursor&, u32) const {}
};

// One TMA copy for each patch.
template <class T, class Outer, class Steps, class P, class Copy>
struct Halo : Patched<Tma<T, Outer, Steps, false, Copy>, P> {
  GK_FN void load_patch(u32 to, u32 barrier, const Point& tile, const typename Steps::Cursor& step, u32) const {
    if (!ptx::elect()) return;
    ptx::barrier_expect(barrier, Outer::CHUNKS * P::BYTES);
    this->copy(to, P::CHUNK_BYTES, barrier, tile, step);
  }
};

// For a window that slides along the sum, with its taps as rows or columns, as in the gradient of a filter. A step is a
// patch of LINES, in which each 8 summed points start GROUPS lines after the last 8, and each tap's block TAPS lines
// after the last.
template <class T, class Outer, class Steps, int LINES, int GROUPS, int TAPS, class Copy>
struct SummedHalo : Tma<T, Outer, Steps, true, Copy> {
  static constexpr int TMA_BYTES = LINES * LINE_BYTES, BYTES = (LINES + 7) / 8 * 8 * LINE_BYTES;
  static constexpr int PITCH = GROUPS * LINE_BYTES, BLOCK_PITCH = TAPS * LINE_BYTES;

  static GK_FN u32 start_of(u32 outer) { return outer / 64 * BLOCK_PITCH; }
};

// For 16-bit memory that runs along the patch's one row rather than along the sum. The TMA copies it in squares of 64
// elements, whose slot X is their place in the patch, and three warps transpose the first USED lines' worth of them in
// place.
template <class T, class Outer, class Steps, class P, int USED, int X, class Copy>
struct TmaTransposed : Patched<Operand<T, Outer, false>, P> {
  static constexpr bool CHANGES_PATCHES = true, PREFETCHES = true;

  static GK_FN void prepare(const Args& args) { ptx::prefetch_map(Copy::map(args)); }

  GK_FN void start(const Point&, u32) {}

  GK_FN void load_patch(u32 to, u32 barrier, const Point& tile, const typename Steps::Cursor& step, u32) const {
    if (!ptx::elect()) return;
    ptx::barrier_expect(barrier, Outer::CHUNKS * SQUARES * SQUARE_BYTES);
    copy<ptx::Into::BLOCK>(to, barrier, tile, step);
  }

  // A patch holds its place while it is transposed too, so few can be on their way.
  template <class Work>
  static GK_FN void prefetch_patch(const Work& tile) {
    if (tile.steps > 0 && ptx::elect()) copy<ptx::Into::CACHE>(0, 0, tile.point, tile.step);
  }

  // For the second to fourth warps of a group.
  template <class Grid>
  static GK_FN void change(u32 patch, const Point&, const typename Steps::Cursor&, u32 thread) {
#pragma unroll 1
    for (u32 i = ptx::uniform(thread / 32) - 1; i < Outer::CHUNKS * SQUARES; i += 3) {
      if (LAST == 4 || i % SQUARES + 1 < SQUARES)
        transpose_square<4>(patch + i * SQUARE_BYTES, thread % 32);
      else
        transpose_square<LAST>(patch + i * SQUARE_BYTES, thread % 32);
    }
  }

 private:
  static constexpr int SQUARES = P::LINES / 64, SQUARE_BYTES = 64 * LINE_BYTES, LAST = (USED - 1) % 64 / 16 + 1;

  template <ptx::Into TO>
  static GK_FN void copy(u32 to, u32 barrier, const Point& tile, const typename Steps::Cursor& step) {
#pragma unroll
    for (int i = 0; i < Outer::CHUNKS * SQUARES; i++) {
      Point p = tile;
      Outer::place(p, i / SQUARES * Outer::CHUNK);
      Steps::place(p, step, 0);
      p.at[X] = i % SQUARES * 64;
      Copy::template load<TO>(to + i * SQUARE_BYTES, barrier, p);
    }
  }

  // Swaps pieces of 16 by 16 across the diagonal, until the first 16 * COUNT lines are right. A read waits long behind
  // the multiplies', so eight are made at once. A piece and its mirror image have the same `i ^ j`, and so one batch.
  template <int COUNT>
  static GK_FN void transpose_square(u32 square, u32 lane) {
    const u32 first = lane / 8 % 2, second = lane / 16;
    const u32 from = ptx::afresh(square + swizzled(8 * first + lane % 8, 16 * second));
    const u32 to = ptx::afresh(square + swizzled(8 * second + lane % 8, 16 * first));
    const auto at = [](u32 corner, int down, int across)
                        GK_INLINED { return (corner ^ 32 * across) + 16 * down * LINE_BYTES; };
    constexpr int BATCH = COUNT <= 2 ? 4 : 2;
#pragma unroll
    for (int batch = 0; batch < 4; batch += BATCH) {
      u32 pieces[BATCH * COUNT][4];
#pragma unroll
      for (int n = 0; n < BATCH * COUNT; n++) {
        const int i = n % COUNT, j = i ^ (batch + n / COUNT);
        ptx::load_matrices<true>(pieces[n], at(from, j, i));
      }
#pragma unroll
      for (int n = 0; n < BATCH * COUNT; n++) {
        const int i = n % COUNT, j = i ^ (batch + n / COUNT);
        ptx::store_matrices<false>(at(to, i, j), pieces[n]);
      }
    }
  }
};

// For other memory that runs along the patch's rows. A thread reads a packet of WIDTH points for each summed element of
// a 16-byte unit, and transposes that block in its registers. It holds BATCH blocks, and asks for the next in each
// one's place as soon as it has written that. The slots X and Y hold a packet's place in the patch.
template <class T, class Outer, class Steps, class P, int WIDTH, int BATCH, int X, int Y, class Source>
struct RegisterTransposed : Patched<Operand<T, Outer, false>, P> {
  static constexpr bool WRITES_PATCHES = true;

  GK_FN void start(const Point&, u32) {}

  // Asks for the first blocks of the first patch.
  template <class Work>
  GK_FN void begin(const Work& tile, u32 thread) {
#pragma unroll
    for (int i = 0; i < BATCH; i++) fetch(blocks[i], Place(thread + PATCH_THREADS * i), tile);
  }

  // Writes the patch whose first blocks have been asked for, and asks for those of the `next`, if that has steps.
  template <class Work>
  GK_FN void write(u32 to, const Work& tile, const Work& next, u32 thread) {
    constexpr int ROUND = PATCH_THREADS * BATCH;
    prefetch(next, thread);
#pragma unroll 1
    for (u32 first = 0; first < BLOCKS; first += ROUND) {
      const bool is_last = first + ROUND >= BLOCKS;
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        const u32 own = thread + PATCH_THREADS * i;
        put(blocks[i], Place(first + own), to);
        fetch(blocks[i], Place(is_last ? own : first + ROUND + own), Work::either(is_last, next, tile));
      }
    }
  }

 private:
  using Bits = Unsigned<sizeof(T)>;
  static constexpr int UNIT = 16 / sizeof(T), PACKETS = P::LINES / WIDTH, BLOCKS = 8 * PACKETS * Outer::CHUNKS;
  // A warp takes as many units as leave it whole lines of memory to read.
  static constexpr int UNITS = (WIDTH * sizeof(T) + 3) / 4;
  Packet<Bits, WIDTH> blocks[BATCH][UNIT];

  struct Place {
    u32 unit, line, chunk;
    bool real;

    // It counts only blocks that are `apart` packets from each other, from the second packet on.
    GK_FN explicit Place(u32 block, u32 apart = 1) {
      const u32 packets = (PACKETS + apart - 1) / apart;
      unit = block / UNITS / packets % (8 / UNITS) * UNITS + block % UNITS;
      line = (block / UNITS % packets * apart + (apart > 1)) * WIDTH;
      chunk = Outer::CHUNKS > 1 ? block / (8 * packets) : 0;
      real = block < 8 * packets * Outer::CHUNKS;
    }
  };

  // The assembler makes a thread wait for all its loads at once, so they should not have to wait for memory.
  template <class Work>
  static GK_FN void prefetch(const Work& tile, u32 thread) {
    constexpr int APART = 64 / (WIDTH * sizeof(T));
#pragma unroll 1
    for (u32 block = thread; Place(block, APART).real; block += PATCH_THREADS)
      for_each_packet(Place(block, APART), tile,
                      [](int, const Point& p, bool real) GK_INLINED { Source::prefetch(p, real); });
  }

  template <class Work>
  static GK_FN void fetch(Packet<Bits, WIDTH> (&block)[UNIT], const Place& place, const Work& tile) {
    for_each_packet(place, tile, [&](int i, const Point& p, bool real) GK_INLINED {
      block[i] = Source::template load<Bits, WIDTH>(p, real);
    });
  }

  // Gives `body` each packet of a block, its first point, and whether the product has that.
  template <class Work, class Body>
  static GK_FN void for_each_packet(const Place& place, const Work& tile, const Body& body) {
    Point p = tile.point;
    Outer::place(p, place.chunk * Outer::CHUNK);
    p.at[X] = place.line % P::across;
    p.at[Y] = place.line / P::across;
#pragma unroll
    for (int i = 0; i < UNIT; i++) {
      const bool real = Steps::place(p, tile.step, place.unit * UNIT + i) & place.real & (tile.steps > 0);
      body(i, p, real);
    }
  }

  static GK_FN void put(const Packet<Bits, WIDTH> (&block)[UNIT], const Place& place, u32 to) {
    if (!place.real) return;
#pragma unroll
    for (int j = 0; j < WIDTH; j++) {
      Packet<u32, 4> unit;
#pragma unroll
      for (int i = 0; i < 4; i++) {
        if constexpr (UNIT == 4)
          unit.words[i] = block[i].words[j];
        else
          unit.words[i] = ptx::halves(block[2 * i].words[j / 2], block[2 * i + 1].words[j / 2], j % 2);
      }
      if constexpr (same<T, f32>) round_to_tf32(unit.words);
      ptx::shared<Packet<u32, 4>>(to + place.chunk * P::CHUNK_BYTES + swizzled(place.line + j, 16 * place.unit)) = unit;
    }
  }
};

}  // namespace gk
