// Copies operands to scratch memory, in layouts that a dot's loaders can read in packets.
#pragma once
#include "gk/strided.cuh"

namespace gk {

// A thread transposes a small tile in its registers. `X` cuts the dimension that is innermost in the copy into packets,
// whose padding becomes zeros, and ACROSS neighbouring threads lie along it. `Y` cuts all the others, in the source's
// order, into the rows of a block. The source is read in packets of ALONG_X or of ALONG_Y elements.
template <class T, class From, class To, class X, class Y, int ALONG_X, int ALONG_Y, int ACROSS, class Blocks>
struct Repack {
  // Runs `block` if it is one of this copy's, and counts those off.
  static GK_FN void run(const Args& args, Index& block) {
    const Point zero = Point::zero(args);
    if (block >= 0 && block < Blocks::get(zero)) {
      const Index columns = UIndex(X::count(zero) + ACROSS - 1) / ACROSS, y = UIndex(block) / UIndex(columns);
      const Index x = (block - y * columns) * ACROSS + ptx::thread() % ACROSS;
      if (x < X::count(zero)) copy(zero, X::seek(zero, x), Y::seek(zero, y), ptx::thread() % THREADS / ACROSS);
    }
    block -= Blocks::get(zero);
  }

 private:
  static constexpr int THREADS = 128, DOWN = THREADS / ACROSS, ROWS = Y::SIZE / DOWN;

  static GK_FN void copy(Point p, const typename X::Cursor& x, const typename Y::Cursor& y, u32 down) {
    // Neighbouring threads read neighbouring packets, so that no line has to wait in the L1 cache to be read again.
    const auto row = [&](int j) GK_INLINED { return (j / ALONG_Y * DOWN + down) * ALONG_Y + j % ALONG_Y; };
    T tile[ROWS][X::SIZE];
#pragma unroll
    for (int j = 0; j < ROWS; j += ALONG_Y)
#pragma unroll
      for (int i = 0; i < X::SIZE; i += ALONG_X) {
        const bool real = X::place(p, x, i) & Y::place(p, y, row(j));
        const auto packet = From::template load<T, ALONG_X * ALONG_Y>(p, real);
#pragma unroll
        for (int e = 0; e < ALONG_X * ALONG_Y; e++) tile[j + e / ALONG_X][i + e % ALONG_X] = packet.get(e);
      }
    X::place(p, x, 0);
#pragma unroll
    for (int j = 0; j < ROWS; j++)
      if (Y::place(p, y, row(j))) Packet<T, X::SIZE>::of(tile[j]).store(p.buffer<T>(SCRATCH) + To::get(p));
  }
};

template <class... Repacks>
GK_FN void run_repack(const Args& args) {
  Index block = ptx::block();
  ptx::follow_previous_kernel();
  (Repacks::run(args, block), ...);
}

}  // namespace gk
