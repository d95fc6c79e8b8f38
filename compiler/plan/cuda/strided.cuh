// An affine access to memory, apart from the spec's body.
#pragma once
#include "gk/constants.cuh"

namespace gk {

// A subscript that can leave its tensor.
template <class S, class Size>
struct Guard {
  using Subscript = S;
  static GK_FN bool admits(const Point& p, UIndex index) { return index < UIndex(Size::get(p)); }

  // Narrows a range of distances from `p`, in steps of one along this dimension, to those inside the tensor.
  static GK_FN void clip(const Point& p, int& first, int& end) {
    const i64 index = S::get(p);
    end = max(min(Size::get(p) - index, end), 0);
    first = min(max(-index, first), end);
  }
};

// An access as a linear offset and guards. Both are sums, so rows, columns and steps each give their part once.
template <class T, int BUFFER, class Offset, class... Guards>
struct Strided {
  struct Part {
    UIndex offset, guards[sizeof...(Guards) + 1];
    bool real;

    // Takes away the batch coordinates' part, so that it is not counted twice.
    GK_FN Part less(const Part& batch) const {
      Part rest = *this;
      rest.offset -= batch.offset;
#pragma unroll
      for (int i = 0; i < int(sizeof...(Guards)); i++) rest.guards[i] -= batch.guards[i];
      return rest;
    }
  };

  static GK_FN Part base(const Point& p, bool real) {
    return {UIndex(Offset::get(p)), {UIndex(Guards::Subscript::get(p))...}, real};
  }

  // The part of those coordinates that are not zero in `p`.
  static GK_FN Part slope(const Point& p, bool real) {
    return {Offset::slope(p), {Guards::Subscript::slope(p)...}, real};
  }

  static GK_FN T* address(const Point& p, const Part& a, const Part& b) {
    return p.buffer<T>(BUFFER) + Index(a.offset + b.offset);
  }

  static GK_FN bool inside(const Point& p, const Part& a, const Part& b) {
    int i = 0;
    bool inside = a.real & b.real;
    ((inside &= Guards::admits(p, a.guards[i] + b.guards[i]), i++), ...);
    return inside;
  }

  // The packet at `p`, or zeros if that is not `real` or is outside the tensor.
  template <class Bits, int WIDTH>
  static GK_FN Packet<Bits, WIDTH> load(const Point& p, bool real) {
    return Packet<Bits, WIDTH>::load(p.buffer<Bits>(BUFFER) + Offset::get(p), real & contains(p));
  }

  static GK_FN void prefetch(const Point& p, bool real) {
    if (real & contains(p)) ptx::prefetch(p.buffer<T>(BUFFER) + Offset::get(p));
  }

 private:
  static GK_FN bool contains(const Point& p) { return (true & ... & Guards::admits(p, Guards::Subscript::get(p))); }
};

}  // namespace gk
