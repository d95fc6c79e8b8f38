// What a spec's emitted source calls. It needs `Launch`, the launch's constants, to be defined.
//
// A grid's body is written for one point. A schedule runs it with a Visit, which decides what its reductions, loads and
// stores do. So the same text yields a dot's operands in one place and its epilogue in another, and the compiler drops
// whatever a visit does not use.
#pragma once
#include "gk/totals.cuh"

namespace gk {

template <int I>
using Type = Nth<I, Launch::Types>;

template <int VIEW>
struct Tensor {
  using Layout = Nth<VIEW, Launch::Views>;
  using Element = typename Layout::Element;
  static constexpr bool present = Layout::PRESENT;
};

// The values of a pack coordinate.
template <int RANK>
using Indices = Subscripts<RANK>;

// Stands for a pack's extents, which the launch supplies.
constexpr int whole = 0;

// `else 0`, which costs nothing where the loader already fills with zeros.
struct Zero {};

// How a schedule takes over parts of a body. This base takes none, so everything runs as written.
struct AsWritten {
  static constexpr bool PROBES = false;       // Only note subscripts: store nothing, and pass every mask.
  static constexpr bool ONLY_CACHED = false;  // Give zero for a load that has no footprint.
  static constexpr bool UNMASKED = false;     // Pass every mask.
  static constexpr bool SELDOM = false;       // Unroll no loop, since registers matter more than time.
  template <int SITE>
  static constexpr bool loads = true;  // Otherwise that load gives zero.
  template <int SCOPE>
  static constexpr bool takes = false;
  template <int SCOPE>
  static constexpr bool scans = false;
  using Rounds = void;  // The type that the schedule itself rounds a dot's factor to.
  // Whether the threads of a warp, which all run this point, take turns along a coordinate of a reduction.
  template <int SLOT>
  static constexpr bool deals = false;

  // A sweep has no way to run as written. This runs the one turn that the point names, and nothing after it.
  template <int SCOPE, class Totals, class At, class Turn>
  GK_FN Totals sweep(At& at, const Turn& turn) const {
    turn();
    at.stores = false;
    return Totals::empty();
  }
};

// One run of a body. `distance` is the point's offset within the thread's tile, which `cache` holds the elements of.
template <class C, class H>
struct Visit {
  using Cache = C;
  using Hook = H;
  Point point, distance;
  Cache& cache;
  Hook& hook;
  bool stores;
};

template <class Item>
struct Argument {
  static GK_FN Index get(const Point& p) { return p.at[Item::slot]; }
  static GK_FN void set_extent(Point& p, Index extent) { keep(p, extent, (typename Item::Extent*)nullptr); }

 private:
  template <int SLOT>
  static GK_FN void keep(Point& p, Index extent, Slot<SLOT>*) {
    p.at[SLOT] = max(extent, 0);
  }
  static GK_FN void keep(Point&, Index, void*) {}
};
template <class... Coords>
struct Argument<Pack<Coords...>> {
  static GK_FN Indices<sizeof...(Coords)> get(const Point& p) { return {{p.at[Coords::slot]...}}; }
  static GK_FN void set_extent(Point&, Index) {}
};

// Nested loops over some coordinates and packs.
template <bool UNROLLED, class... Items>
struct Loops {
  template <class Hook>
  static constexpr bool dealt = false;

  template <class At, class Body>
  static GK_FN void run(At&, const Body& body) {
    body();
  }
};
template <bool UNROLLED, class... Coords, class... Rest>
struct Loops<UNROLLED, Pack<Coords...>, Rest...> : Loops<UNROLLED, Coords..., Rest...> {};
template <bool UNROLLED, class First, class... Rest>
struct Loops<UNROLLED, First, Rest...> {
  template <class Hook>
  static constexpr bool dealt = Hook::template deals<First::slot> || Loops<UNROLLED, Rest...>::template dealt<Hook>;

  template <class At, class Body>
  static GK_FN void run(At& at, const Body& body) {
    if constexpr (UNROLLED) {
#pragma unroll
      for (int i = 0; i < First::Extent::value; i++) {
        at.point.at[First::slot] = at.distance.at[First::slot] = i;
        Loops<UNROLLED, Rest...>::run(at, body);
      }
    } else if constexpr (At::Hook::SELDOM) {
#pragma unroll 1
      for (Index i = 0; i < First::Extent::get(at.point); i++) {
        at.point.at[First::slot] = i;
        Loops<UNROLLED, Rest...>::run(at, body);
      }
    } else {
      constexpr int STEP = At::Hook::template deals<First::slot> ? 32 : 1;
      const Index extent = First::Extent::get(at.point);
      for (Index i = ptx::thread() % STEP; i < extent; i += STEP) {
        at.point.at[First::slot] = i;
        Loops<UNROLLED, Rest...>::run(at, body);
      }
    }
  }
};

template <int SCOPE, class S = Nth<SCOPE, Launch::Scopes>>
struct Inside;
template <int SCOPE, bool UNROLLED, class... Items>
struct Inside<SCOPE, Scope<UNROLLED, Items...>> {
  template <class Hook>
  static constexpr bool dealt = Loops<UNROLLED, Items...>::template dealt<Hook>;

  template <int COUNT>
  static GK_FN void set_extents(Point& p, const Index (&extents)[COUNT]) {
    int i = 0;
    (Argument<Items>::set_extent(p, extents[i++]), ...);
  }

  // Calls `body` once, with the coordinates that `p` has.
  template <class Body>
  static GK_FN auto call(const Point& p, const Body& body) {
    return body(Argument<Items>::get(p)...);
  }

  template <class At, class Body>
  static GK_FN void for_each(At& at, const Body& body) {
    Loops<UNROLLED, Items...>::run(at, body);
  }
};

// Converts to the type of whichever member of a grid it initialises.
struct Capture {
  Index value;
  template <class T>
  GK_FN operator T() const {
    return T(value);
  }
};

template <class Grid, class... Integers, class... Floats>
GK_FN Grid with_captures(const Point& p, List<Integers...>, List<Floats...>) {
#if GK_FLOATS
  return {Capture{Integers::get(p)}..., p.args->floats[Floats::value]...};
#else
  return {Capture{Integers::get(p)}...};
#endif
}

// Runs a grid's body at one point. Its stores take effect only if `stores` is set.
template <class Grid, class Cache, class Hook>
GK_FN void visit(const Point& point, const Point& distance, Cache& cache, Hook& hook, bool stores) {
  Visit<Cache, Hook> at{point, distance, cache, hook, stores};
  const Grid grid = with_captures<Grid>(point, Launch::Integers(), Launch::Floats());
  Inside<0>::call(point, [&](auto... coords) GK_INLINED { grid.run(at, coords...); });
}

template <class Item>
constexpr int rank_of = 1;
template <int RANK>
constexpr int rank_of<Indices<RANK>> = RANK;

GK_FN void append(Index*& to, Index index) { *to++ = index; }
template <int RANK>
GK_FN void append(Index*& to, const Indices<RANK>& indices) {
#pragma unroll
  for (int i = 0; i < RANK; i++) *to++ = indices.at[i];
}

template <class... Items>
GK_FN auto subscripts(const Items&... items) {
  Subscripts<(0 + ... + rank_of<Items>)> all = {};
  Index* to = all.at;
  (append(to, items), ...);
  return all;
}

template <int RANK, class... Steps>
GK_FN Index position(const Point& p, const Indices<RANK>& indices, List<Steps...>) {
  Index total = 0;
  int i = 0;
  ((total += indices.at[i++] * Steps::get(p)), ...);
  return total;
}

// The place of a pack's coordinates in row-major order. The launch has sorted and merged their dimensions.
template <int PACK, class At, int RANK>
GK_FN Index position(At& at, const Indices<RANK>& indices) {
  return position(at.point, indices, Nth<PACK, Launch::Positions>());
}

// With CHECKED, the launch has found which dimensions this access can leave. Without, it has proved that there are
// none, where the masks hold.
template <int SITE, bool CHECKED, int VIEW, class At, class Fallback, class I>
GK_FN auto read(At& at, Tensor<VIEW>, Fallback fallback, const I& index) {
  using Layout = typename Tensor<VIEW>::Layout;
  using T = typename Layout::Element;
  if constexpr (At::Hook::PROBES) at.hook.template note<SITE>(index);
  if constexpr (!At::Hook::template loads<SITE> || !Layout::PRESENT ||
                (At::Hook::ONLY_CACHED && !At::Cache::template has<SITE>)) {
    return Acc<T>();
  } else {
    constexpr u64 LEAVES = At::Hook::PROBES ? ~0ull : CHECKED ? u64(Launch::CHECKS[SITE]) : 0;
    const bool inside = Layout::template contains<LEAVES>(at.point, index);
    Acc<T> value;
    if constexpr (At::Cache::template has<SITE>) {
      value = at.cache.template site<SITE>().get(at.distance);
      if (at.cache.template site<SITE>().filled) return value;
    } else {
      // From outside, it reads the start of those dimensions. So it needs no branch, and points that differ only in the
      // other dimensions share the arithmetic.
      const T* from = at.point.template buffer<T>(VIEW) + Layout::template offset<~LEAVES>(at.point, index) +
                      (inside ? Layout::template offset<LEAVES>(at.point, index) : 0);
      value = Packet<T, 1>::load(from, Layout::template contains<LEAVES>(at.point, I{})).get(0);
      if (!inside) value = Acc<T>();
    }
    if constexpr (!same<Fallback, Zero>) value = inside ? value : fallback;
    return value;
  }
}

template <int SITE, int VIEW, class At, class... Items>
GK_FN auto load(At& at, Tensor<VIEW> tensor, const Items&... index) {
  return read<SITE, false>(at, tensor, Zero(), subscripts(index...));
}

template <int SITE, int VIEW, class At, class Fallback, class... Items>
GK_FN auto load_or(At& at, Fallback fallback, Tensor<VIEW> tensor, const Items&... index) {
  return read<SITE, true>(at, tensor, fallback, subscripts(index...));
}

template <int SITE, int VIEW, class At, class V, class... Items>
GK_FN void store(At& at, V result, Tensor<VIEW>, const Items&... items) {
  using Layout = typename Tensor<VIEW>::Layout;
  using T = typename Layout::Element;
  const Acc<T> value = result;
  const auto index = subscripts(items...);
  if constexpr (At::Hook::PROBES) {
    at.hook.template note<SITE>(index);
  } else if constexpr (At::Cache::template has<SITE>) {
    if (at.stores) at.cache.template site<SITE>().put(at.distance, value);
  } else {
    if (at.stores) Packet<T, 1>::of(&value).store(at.point.template buffer<T>(VIEW) + Layout::offset(at.point, index));
  }
}

// A factor of a dot that ends in `as T`.
template <class T, class At, class From>
GK_FN Acc<T> factor(At&, From value) {
  if constexpr (is_half<T> && same<T, typename At::Hook::Rounds>) return before_rounding(value);
  return as<T>(value);
}

template <class At>
GK_FN bool mask(At&, bool condition) {
  return At::Hook::PROBES || At::Hook::UNMASKED || condition;
}

// A `for` loop or a nested grid.
template <int SCOPE, class At, int COUNT, class Body>
GK_FN void each(At& at, const Index (&extents)[COUNT], const Body& body) {
  Inside<SCOPE>::set_extents(at.point, extents);
  if constexpr (At::Hook::template takes<SCOPE>)
    at.hook.template each<SCOPE>(at, body);
  else
    Inside<SCOPE>::for_each(at, [&]() GK_INLINED { Inside<SCOPE>::call(at.point, body); });
}

// A loop that computes several reductions in one pass. Its extents are the same at every point.
template <int SCOPE, class Totals, class At, int COUNT, class Body>
GK_FN Totals sweep(At& at, const Index (&)[COUNT], const Body& body) {
  return at.hook.template sweep<SCOPE, Totals>(at, [&]() GK_INLINED { return Inside<SCOPE>::call(at.point, body); });
}

template <int SCOPE, class V, class How, class At, int COUNT, class Body>
GK_FN V reduce(At& at, const Index (&extents)[COUNT], const Body& term) {
  Inside<SCOPE>::set_extents(at.point, extents);
  if constexpr (At::Hook::template takes<SCOPE>) {
    return at.hook.template reduce<SCOPE, V>(at, term);
  } else {
    V total = How::template identity<V>();
    Inside<SCOPE>::for_each(at, [&]() GK_INLINED { total = How::combine(total, Inside<SCOPE>::call(at.point, term)); });
    if constexpr (Inside<SCOPE>::template dealt<typename At::Hook>) total = warp_total<How>(total);
    return total;
  }
}

#define GK_REDUCTION(name, How)                                          \
  template <int SCOPE, class V, class At, int COUNT, class Body>         \
  GK_FN V name(At& at, const Index(&extents)[COUNT], const Body& term) { \
    return reduce<SCOPE, V, How>(at, extents, term);                     \
  }
GK_REDUCTION(sum, Sum)
GK_REDUCTION(dot, Sum)
GK_REDUCTION(max_of, Extreme<true>)
GK_REDUCTION(min_of, Extreme<false>)
#undef GK_REDUCTION

}  // namespace gk
