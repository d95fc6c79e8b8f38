// Footprints: the elements that one access reaches from a thread's tile, held in registers.
// They are read before the body runs, or written after it, once each and in packets.
#pragma once
#include "gk/spec.cuh"

namespace gk {

// One dimension of a footprint: COUNT indices, STEP apart. CHECKED says that they can leave the tensor.
template <class Origin, class Size, class Stride, int COUNT, int STEP, bool CHECKED>
struct Span {
  static constexpr int count = COUNT;

  static GK_FN void add(const Point& p, int i, UIndex& origin, UIndex& distance, bool& inside) {
    origin += UIndex(Origin::get(p)) * UIndex(Stride::get(p));
    distance += UIndex(i * STEP) * UIndex(Stride::get(p));
    inside &= !CHECKED || UIndex(Origin::get(p)) + UIndex(i * STEP) < UIndex(Size::get(p));
  }
};

// The first span is cut into aligned packets of WIDTH elements, each wholly inside the tensor or wholly outside it.
// `Position` gives the element that a point uses, from that point's distance.
template <int SITE, class Element, int BUFFER, class Offset, class Position, int WIDTH, class Line, class... Spans>
struct Footprint {
  using T = Element;
  static constexpr int site = SITE, LINE = Line::count, SIZE = (LINE * ... * Spans::count), width = WIDTH;

  static GK_FN int position(const Point& distance) { return Position::get(distance); }

  static GK_FN T* address(const Point& p, int element, bool& inside) {
    UIndex origin = Offset::get(p), distance = 0;
    Line::add(p, element % LINE, origin, distance, inside);
    element /= LINE;
    ((Spans::add(p, element % Spans::count, origin, distance, inside), element /= Spans::count), ...);
    // Added apart, so that a known distance becomes part of the instruction.
    return p.buffer<T>(BUFFER) + Index(origin) + Index(distance);
  }
};

// Only elements FIRST to LAST of each line are used, so the packets at its ends can be narrower.
// Elements outside the tensor get the bits FILL, which FILLED says are the access's own `else` value.
template <class F, int FIRST, int LAST, bool FILLED, u64 FILL>
struct Loaded : F {
  static constexpr bool filled = FILLED;
  Acc<typename F::T> values[F::SIZE];

  GK_FN void fetch(const Point& p) {
#pragma unroll
    for (int line = 0; line < F::SIZE; line += F::LINE) fetch_part<0, F::LINE>(p, line);
  }
  GK_FN auto get(const Point& distance) const { return values[F::position(distance)]; }
  GK_FN void flush(const Point&) const {}

 private:
  template <int START, int COUNT>
  GK_FN void fetch_part(const Point& p, int line) {
    constexpr int HALF = COUNT > F::width ? COUNT / F::width / 2 * F::width : COUNT / 2;
    if constexpr (START > LAST || START + COUNT <= FIRST) {
    } else if constexpr (COUNT > F::width || (COUNT > 1 && (START + HALF > LAST || START + HALF <= FIRST))) {
      fetch_part<START, HALF>(p, line);
      fetch_part<START + HALF, COUNT - HALF>(p, line);
    } else {
      bool inside = true;
      const auto* from = F::address(p, line + START, inside);
      const auto packet = Packet<typename F::T, COUNT>::load(from, inside, FILL);
#pragma unroll
      for (int i = 0; i < COUNT; i++) values[line + START + i] = packet.get(i);
    }
  }
};

// The same in whole packets, which are taken apart only where they are used. So nothing waits for a fetch until then.
template <class F, bool FILLED, u64 FILL>
struct Packed : F {
  static constexpr bool filled = FILLED;
  Packet<typename F::T, F::width> packets[F::SIZE / F::width];

  GK_FN void fetch(const Point& p) {
#pragma unroll
    for (int i = 0; i < F::SIZE / F::width; i++) {
      bool inside = true;
      const auto* from = F::address(p, i * F::width, inside);
      packets[i] = Packet<typename F::T, F::width>::load(from, inside, FILL);
    }
  }
  GK_FN void prefetch(const Point& p) const {
    bool inside = true;
    const auto* from = F::address(p, 0, inside);
    if (inside) ptx::prefetch(from);
  }
  GK_FN auto get(const Point& distance) const {
    return packets[F::position(distance) / F::width].get(F::position(distance) % F::width);
  }
};

// The slot SLOT is the coordinate OF, divided by a size.
template <int SLOT, int OF, class Divisor>
struct Quotient {
  static GK_FN void set(Point& p) { p.at[SLOT] = Divisor::divide(p, p.at[OF]); }
};

// A load's footprint whose subscripts have quotients. Each tile holds whole values of a quotient, or lies within one,
// so the quotient of a distance is a distance too.
template <class F, class... Quotients>
struct Divided : F {
  GK_FN void fetch(const Point& p) { F::fetch(divided(p)); }
  GK_FN void prefetch(const Point& p) const { F::prefetch(divided(p)); }
  GK_FN auto get(const Point& distance) const { return F::get(divided(distance)); }

 private:
  static GK_FN Point divided(Point p) {
    (Quotients::set(p), ...);
    return p;
  }
};

// WHOLE says that the body stores all of a packet or none of it.
template <class F, bool WHOLE>
struct Stored : F {
  Acc<typename F::T> values[F::SIZE];
  bool written[F::SIZE];

  GK_FN void fetch(const Point&) {
#pragma unroll
    for (int i = 0; i < F::SIZE; i++) {
      written[i] = false;
      values[i] = {};
    }
  }

  GK_FN void put(const Point& distance, Acc<typename F::T> value) {
    values[F::position(distance)] = value;
    written[F::position(distance)] = true;
  }

  GK_FN void flush(const Point& p) const {
#pragma unroll
    for (int start = 0; start < F::SIZE; start += F::width) {
      bool inside = true, all = written[start];
      auto* to = F::address(p, start, inside);
#pragma unroll
      for (int i = 1; i < F::width; i++) all &= WHOLE || written[start + i];
      if (all) {
        Packet<typename F::T, F::width>::of(values + start).store(to);
      } else if constexpr (!WHOLE) {
#pragma unroll
        for (int i = 0; i < F::width; i++)
          if (written[start + i]) Packet<typename F::T, 1>::of(values + start + i).store(to + i);
      }
    }
  }
};

// The footprints of some of a body's accesses. The others go straight to memory.
template <class... Footprints>
struct Cache : Footprints... {
  template <int SITE>
  static constexpr bool has = (false || ... || (Footprints::site == SITE));

  template <int SITE>
  GK_FN auto& site() {
    constexpr int POSITION = find(SITE);
    return static_cast<Nth<POSITION, List<Footprints...>>&>(*this);
  }

  GK_FN void fetch(const Point& p) { (Footprints::fetch(p), ...); }
  GK_FN void flush(const Point& p) const { (Footprints::flush(p), ...); }

 private:
  static constexpr GK_FN int find(int site) {
    int i = 0, found = 0;
    ((found = Footprints::site == site ? i : found, i++), ...);
    return found;
  }
};

}  // namespace gk
