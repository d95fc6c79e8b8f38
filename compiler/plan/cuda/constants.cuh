// The words in which a plan states its constants: sizes, linear forms, coordinates, tilings and tensors.
// Each is a type, so whatever is known at compile time folds away.
#pragma once
#include "gk/packet.cuh"

namespace gk {

// Values for the plan's slots: each coordinate, and each extent or shift that the spec computes.
struct Point {
  const Args* args;
  Index at[GK_SLOTS];

  static GK_FN Point zero(const Args& args) { return {&args, {}}; }

  template <class T>
  GK_FN T* buffer(int index) const {
    return ptx::global<T>(args->buffers[index]);
  }
};

// A size has `get`, and `divide` for dividends that are not negative.
template <class Size>
struct Dividing {
  static GK_FN Index divide(const Point& p, Index dividend) { return UIndex(dividend) / UIndex(Size::get(p)); }
};

template <i64 VALUE>
struct Known {
  static constexpr i64 value = VALUE;
  static GK_FN Index get(const Point&) { return Index(VALUE); }
  static GK_FN Index divide(const Point&, Index dividend) { return UIndex(dividend) / UIndex(VALUE ? VALUE : 1); }
};

#if GK_PASSED
template <int I>
struct Passed {
  static GK_FN Index get(const Point& p) { return Index(p.args->passed[I].value); }
  static GK_FN Index divide(const Point& p, Index dividend) {
    if constexpr (sizeof(Index) == 8) return Dividing<Passed>::divide(p, dividend);
    return (ptx::multiply_high(dividend, p.args->passed[I].multiplier) + u32(dividend)) >> p.args->passed[I].shift;
  }
};
#endif

template <int SLOT>
struct Slot : Dividing<Slot<SLOT>> {
  static GK_FN Index get(const Point& p) { return p.at[SLOT]; }
};

// How many tiles cover some extents.
template <int TILE, class... Extents>
struct Tiles : Dividing<Tiles<TILE, Extents...>> {
  static GK_FN Index get(const Point& p) { return UIndex((Extents::get(p) * ...) + TILE - 1) / TILE; }
};

template <int SLOT, class Coefficient>
struct Term {
  static GK_FN UIndex get(const Point& p) { return UIndex(p.at[SLOT]) * UIndex(Coefficient::get(p)); }
};

// It wraps, because the offset of a place outside a tensor is computed too, though never used.
template <class Constant, class... Terms>
struct Linear {
  static GK_FN UIndex slope(const Point& p) { return (UIndex(0) + ... + Terms::get(p)); }
  static GK_FN Index get(const Point& p) { return UIndex(Constant::get(p)) + slope(p); }
};

// A coordinate. A tiling can pad its extent to a whole packet; LIMIT is then the true extent.
template <int SLOT, class E, int LIMIT = 0>
struct Coord {
  using Extent = E;
  static constexpr int slot = SLOT;

  static GK_FN bool set(Point& p, Index value) {
    const bool real = LIMIT == 0 || value < LIMIT;
    p.at[SLOT] = real ? value : 0;
    return real;
  }
};

// A size's value if it is compiled in, and otherwise 1, which it is surely a multiple of.
template <class Size>
constexpr u64 known_factor = 1;
template <i64 VALUE>
constexpr u64 known_factor<Known<VALUE>> = VALUE;

// Sets coordinates, innermost first, to their `flat`th point, and tells whether that is not padding.
template <class First, class... Rest>
GK_FN bool unflatten(Point& p, Index flat) {
  if constexpr (sizeof...(Rest) == 0) {
    return First::set(p, flat);
  } else {
    const Index outer = First::Extent::divide(p, flat);
    return First::set(p, flat - outer * First::Extent::get(p)) & unflatten<Rest...>(p, outer);
  }
}

// Coordinates, innermost first, that are counted as one and cut into `Count` tiles.
template <int TILE, class C, class First, class... Rest>
struct Run {
  using Count = C;
  static constexpr int tile = TILE, slot = First::slot;

  template <int FACTOR>
  static constexpr bool is_multiple =
      (known_factor<typename First::Extent> * ... * known_factor<typename Rest::Extent>) % FACTOR == 0;

  static GK_FN Index points(const Point& p) { return (First::Extent::get(p) * ... * Rest::Extent::get(p)); }

  // Sets the coordinates to their `flat`th point, and tells whether there is one. If not, they are still in range.
  static GK_FN bool place(Point& p, Index flat) {
    const bool real = is_multiple<TILE> || flat < points(p);
    return unflatten<First, Rest...>(p, real ? flat : 0) & real;
  }
};

// Cuts coordinates into tiles. Both the tiles and the elements of one are numbered with the first run fastest.
template <class... Runs>
struct Tiling {
  template <int I>
  using At = Nth<I, List<Runs..., void>>;
  using First = At<0>;
  static constexpr int RUNS = sizeof...(Runs), SIZE = (1 * ... * Runs::tile);

  // A tile, by its number in each run.
  struct Cursor {
    Index digits[RUNS + 1];
  };

  static GK_FN Index count(const Point& p) { return (Index(1) * ... * Runs::Count::get(p)); }

  static GK_FN Cursor seek(const Point& p, Index tile) {
    Cursor cursor = {};
    int i = 0;
    (take_digit<Runs>(p, cursor, i++, tile), ...);
    return cursor;
  }

  // Moves to the next tile, with no division.
  static GK_FN void advance(const Point& p, Cursor& cursor) {
    int i = 0;
    bool carry = true;
    (add_carry<Runs>(p, cursor, i++, carry), ...);
  }

  // Whether a cursor has yet to pass the last tile.
  static GK_FN bool contains(const Point& p, const Cursor& cursor) {
    return cursor.digits[RUNS - 1] < At<RUNS - 1>::Count::get(p);
  }

  // Sets the coordinates to an element of a tile, and tells whether that element exists.
  static GK_FN bool place(Point& p, const Cursor& cursor, u32 element) {
    int i = 0;
    bool real = true;
    ((real &= Runs::place(p, cursor.digits[i] * Runs::tile + (i + 1 < RUNS ? element % Runs::tile : element)),
      element /= Runs::tile, i++),
     ...);
    return real;
  }

  // How many points the first run has from an element of a tile on.
  static GK_FN Index left(const Point& p, const Cursor& cursor, u32 element) {
    if constexpr (RUNS > 0) return First::points(p) - (cursor.digits[0] * First::tile + element % First::tile);
    return 1;
  }

  // Sets each run's first coordinate to an element's distance from the start of its tile.
  static GK_FN void distance(Point& p, u32 element) {
    ((p.at[Runs::slot] = element % Runs::tile, element /= Runs::tile), ...);
  }

 private:
  template <class R>
  static GK_FN void take_digit(const Point& p, Cursor& cursor, int i, Index& tile) {
    const Index outer = i + 1 < RUNS ? R::Count::divide(p, tile) : 0;
    cursor.digits[i] = tile - outer * R::Count::get(p);
    tile = outer;
  }

  template <class R>
  static GK_FN void add_carry(const Point& p, Cursor& cursor, int i, bool& carry) {
    cursor.digits[i] += carry;
    carry = i + 1 < RUNS && cursor.digits[i] == R::Count::get(p);
    if (carry) cursor.digits[i] = 0;
  }
};

template <int RANK>
struct Subscripts {
  Index at[RANK + 1];
};

// A tensor that the spec subscripts.
template <class T, class Sizes, class Strides>
struct View;
template <class T, class... Sizes, class... Strides>
struct View<T, List<Sizes...>, List<Strides...>> {
  using Element = T;
  static constexpr bool PRESENT = true;

  // Checks the dimensions whose bit is set in CHECKED.
  template <u64 CHECKED>
  static GK_FN bool contains(const Point& p, const Subscripts<sizeof...(Sizes)>& index) {
    int i = 0;
    bool inside = true;
    ((inside &= !(CHECKED >> i % 64 & 1) || UIndex(index.at[i]) < UIndex(Sizes::get(p)), i++), ...);
    return inside;
  }

  // The part that these dimensions give.
  template <u64 DIMENSIONS = ~0ull>
  static GK_FN Index offset(const Point& p, const Subscripts<sizeof...(Sizes)>& index) {
    int i = 0;
    UIndex offset = 0;
    ((offset += DIMENSIONS >> i % 64 & 1 ? UIndex(index.at[i]) * UIndex(Strides::get(p)) : 0, i++), ...);
    return offset;
  }
};

template <class T>
struct Absent {
  using Element = T;
  static constexpr bool PRESENT = false;
};

// The coordinates that stand for a pack.
template <class... Coords>
struct Pack {};

// The coordinates of the grid, or of a loop, reduction or grid inside it: each a Coord or a Pack, outermost first.
template <bool UNROLLED, class... Items>
struct Scope {};

}  // namespace gk
