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
  Acc<T> values[SIZE];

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

  GK_FN void fetch(const Point& p) {
#pragma unroll
    for (int line = 0; line < F::SIZE; line += F::LINE) fetch_part<0, F::LINE>(p, line);
  }
  GK_FN auto get(const Point& distance) const { return this->values[F::position(distance)]; }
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
      for (int i = 0; i < COUNT; i++) this->values[line + START + i] = packet.get(i);
    }
  }
};

// WHOLE says that the body stores all of a packet or none of it.
template <class F, bool WHOLE>
struct Stored : F {
  bool written[F::SIZE];

  GK_FN void fetch(const Point&) {
#pragma unroll
    for (int i = 0; i < F::SIZE; i++) {
      written[i] = false;
      this->values[i] = {};
    }
  }

  GK_FN void put(const Point& distance, Acc<typename F::T> value) {
    this->values[F::position(distance)] = value;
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
        Packet<typename F::T, F::width>::of(this->values + start).store(to);
      } else if constexpr (!WHOLE) {
#pragma unroll
        for (int i = 0; i < F::width; i++)
          if (written[start + i]) Packet<typename F::T, 1>::of(this->values + start + i).store(to + i);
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
