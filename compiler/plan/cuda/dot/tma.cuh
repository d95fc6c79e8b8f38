// Loaders and a writer in which one thread asks the TMA to move a chunk.
#pragma once
#include "gk/dot/tile.cuh"
#include "gk/ptx_sm90.cuh"

namespace gk {

// A tensor map, with the corner of a copy as a function of the chunk's first point.
template <int MAP, class... Corner>
struct Box {
  template <class A>
  static GK_FN const TensorMap* map(const A& args) {
    return &args.maps[MAP];
  }
  template <ptx::Into TO>
  static GK_FN void load(u32 to, u32 barrier, const Point& p) {
    ptx::load_box<TO>(to, map(*p.args), barrier, {int(Corner::get(p))...});
  }
  static GK_FN void store(u32 from, const Point& p) { ptx::store_box(map(*p.args), from, {int(Corner::get(p))...}); }
};

// An im2col map: the first pixel, and the tap that moves every pixel.
template <class Pixel, class... Tap>
struct Window;
template <int MAP, class... Corner, class... Tap>
struct Window<Box<MAP, Corner...>, Tap...> : Box<MAP, Corner...> {
  template <ptx::Into TO>
  static GK_FN void load(u32 to, u32 barrier, const Point& p) {
    const TensorMap* map = Window::map(*p.args);
    ptx::load_window<TO, sizeof...(Corner)>(to, map, barrier, {int(Corner::get(p))...}, {u16(Tap::get(p))...});
  }
};

// One copy for each chunk of each step.
template <class T, class Outer, class Steps, bool TRANSPOSED, class Copy>
struct Tma : Operand<T, Outer, TRANSPOSED> {
  static constexpr int TMA_BYTES = Outer::extent * LINE_BYTES;

  static GK_FN void prepare(const Args& args) { ptx::prefetch_map(Copy::map(args)); }

  GK_FN void start(const Point& tile, u32) {
#pragma unroll
    for (int i = 0; i < Outer::CHUNKS; i++) {
      Point p = tile;
      Outer::place(p, i * Outer::CHUNK);
      // Slot by slot, since whole points would be copied to local memory.
#pragma unroll
      for (int slot = 0; slot < GK_SLOTS; slot++) chunks[i][slot] = p.at[slot];
    }
  }

  template <class Grid>
  GK_FN void load(u32 to, u32 barrier, const Point& tile, const typename Steps::Cursor& step, u32) const {
    copy(to, Outer::CHUNK * LINE_BYTES, barrier, tile, step);
  }

  GK_FN void prefetch(const Point& tile, const typename Steps::Cursor& step) const {
    copy<ptx::Into::CACHE>(0, 0, 0, tile, step);
  }

 protected:
  template <ptx::Into TO = ptx::Into::BLOCK>
  GK_FN void copy(u32 to, u32 apart, u32 barrier, const Point& tile, const typename Steps::Cursor& step) const {
#pragma unroll
    for (int i = 0; i < Outer::CHUNKS; i++) {
      Point p = tile;
#pragma unroll
      for (int slot = 0; slot < GK_SLOTS; slot++) p.at[slot] = chunks[i][slot];
      Steps::place(p, step, 0);
      Copy::template load<TO>(to + i * apart, barrier, p);
    }
  }

 private:
  Index chunks[Outer::CHUNKS][GK_SLOTS];
};

// Writes a staged panel as one box.
template <class Copy>
struct BoxWriter {
  static GK_FN void prepare(const Args& args) { ptx::prefetch_map(Copy::map(args)); }

  static GK_FN void before_staging(int group, u32 thread) {
    if (thread == 0) ptx::wait_for_stores<1>();
    ptx::sync_group(group);
  }

  static GK_FN void after_staging(int group) {
    ptx::fence_async();
    ptx::sync_group(group);
  }

  template <class Lines, class Across, int COUNT, int LENGTH>
  static GK_FN void write(u32 panel, Point p, u32 line, u32 across, u32 thread) {
    Lines::place(p, line);
    Across::place(p, across);
    if (thread == 0) Copy::store(panel, p);
  }

  static GK_FN void finish(u32 thread) {
    if (thread % 32 == 0) ptx::wait_for_stores<0>();
  }
};

}  // namespace gk
