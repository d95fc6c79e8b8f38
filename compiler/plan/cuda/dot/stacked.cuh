// The column operands of several dots that share their rows, one after the other in a stage.
#pragma once
#include "gk/dot/tile.cuh"

namespace gk {

// Both are loaders of one kind, for the same columns. To the multiply they look like one operand with more columns.
template <class First, class Rest>
struct Stacked : First {
  static constexpr int BYTES = First::BYTES + Rest::BYTES, TMA_BYTES = First::TMA_BYTES + Rest::TMA_BYTES;
  Rest rest;

  static GK_FN void prepare(const Args& args) {
    First::prepare(args);
    Rest::prepare(args);
  }

  GK_FN void start(const Point& tile, u32 thread) {
    First::start(tile, thread);
    rest.start(tile, thread);
  }

  template <class Grid, class Cursor>
  GK_FN void load(u32 to, u32 barrier, const Point& tile, const Cursor& step, u32 thread) const {
    First::template load<Grid>(to, barrier, tile, step, thread);
    rest.template load<Grid>(to + First::BYTES, barrier, tile, step, thread);
  }

  static GK_FN void round(u32 at, u32 thread) {
    First::round(at, thread);
    Rest::round(at + First::BYTES, thread);
  }
};

}  // namespace gk
