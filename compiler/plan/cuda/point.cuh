// The point schedule. A thread computes a small tile of points, from footprints in registers.
//
// A long reduction, a sweep, a scan or a nested grid at the top of the body is a stage. A team of threads with the same
// tile walks through it together, each taking a step's worth of its points at a time.
//
// Other reductions, such as those in a loop, are left to the team's first thread. But if a team is a warp, all of it
// can run the rest of the body, and take turns along the coordinates that are DEALT.
//
// A plan has:
//   Points, Probe   the grid's tiling, and the slots that the spec must supply
//   Stages, Cache   the stages in order, and the footprints of the rest of the body
//   THREADS, TEAM   the threads in a block and in a team, both powers of two
//   ACROSS          how far apart the threads of a team are; those between work on neighbouring tiles
//   ROLE, Splits    whether blocks share the only stage's reduction, and how many do
//   Parts           where those leave their totals
#pragma once
#include "gk/probe.cuh"

namespace gk {

enum class Role { WHOLE, PART, FINISH };

// A scan's `How`. As that of one visit, it runs a turn with no stores; and `Begin` only notes the values before the
// first.
struct Join {};
struct Begin {};

// A stage that reduces values of type V. A nested grid has no `How`.
template <int SCOPE, class V, class H, class S, class C, int UNROLL>
struct Stage {
  using Value = V;
  using How = H;
  using Steps = S;
  using Cache = C;
  static constexpr int scope = SCOPE, unroll = UNROLL;
  static constexpr bool REDUCES = !same<H, void>;
};

template <int SCOPE, class V, int LANES>
struct Lanes {
  V lanes[LANES];
};
template <int SCOPE, class V, int LANES>
GK_FN V* totals_of(Lanes<SCOPE, V, LANES>& totals) {
  return totals.lanes;
}

template <class Grid, class Plan, class Stages, int... DEALT>
class PointSchedule;

template <class Grid, class Plan, class... Stages, int... DEALT>
class PointSchedule<Grid, Plan, List<Stages...>, DEALT...> {
  using Points = typename Plan::Points;
  static constexpr int LANES = Points::SIZE, TEAM = Plan::TEAM, ACROSS = Plan::ACROSS, LAST = 1 << 30;
  static constexpr bool DEALS = sizeof...(DEALT) > 0;
  static_assert(!DEALS || (TEAM == 32 && ACROSS == 1 && LANES == 1));

  struct Results : Lanes<Stages::scope, typename Stages::Value, LANES>... {};

  // Runs one point of the stage NOW, with the results of those before it. After the LAST, it runs all that is left.
  // The terms of a sweep go to `keep`.
  template <int NOW, class How, class Keep>
  struct Hook : AsWritten {
    template <int SCOPE>
    static constexpr bool takes = (false || ... || (Stages::scope == SCOPE));
    template <int SLOT>
    static constexpr bool deals = NOW == LAST && (false || ... || (DEALT == SLOT));
    template <int SCOPE>
    static constexpr bool scans = takes<SCOPE>;
    Results& results;
    int lane;
    bool real;
    const Keep& keep;

    template <int SCOPE, class Totals, class At, class Turn>
    GK_FN Totals sweep(At& at, const Turn& turn) {
      if constexpr (SCOPE == NOW) {
        at.stores = real;
        keep(lane, turn());
        at.stores = false;
      }
      if constexpr (SCOPE < NOW) return totals_of<SCOPE>(results)[lane];
      return Totals::empty();
    }

    template <int SCOPE, class At, class Loop, class Turn>
    GK_FN void scan(At& at, const Loop& loop, const Turn& turn) {
      auto& state = totals_of<SCOPE>(results)[lane];
      if constexpr (SCOPE == NOW && same<How, Begin>) {
        state = loop.state();
      } else if constexpr (SCOPE == NOW) {
        loop.resume(state);
        at.stores = real && same<How, void>;
        turn();
        at.stores = false;
        if (real) state = loop.state();
      } else if constexpr (SCOPE < NOW) {
        loop.resume(state);
      }
    }

    template <int SCOPE, class V, class At, class Body>
    GK_FN V reduce(At& at, const Body& term) {
      V& total = totals_of<SCOPE>(results)[lane];
      if constexpr (SCOPE == NOW) {
        const V more = How::combine(total, Inside<SCOPE>::call(at.point, term));
        if (real) total = more;
      }
      if constexpr (SCOPE < NOW) return total;
      return V();
    }

    template <int SCOPE, class At, class Body>
    GK_FN void each(At& at, const Body& body) {
      if constexpr (SCOPE == NOW) {
        at.stores = real;
        Inside<SCOPE>::call(at.point, body);
        at.stores = false;
      }
    }
  };

  Point origin;
  typename Points::Cursor cursor;
  Index tile, split;
  u32 rank;
  bool active;
  Results results;

  // Points past an edge run too, to no effect, so that no branch comes between the loads.
  template <int NOW, class How, class Cache, class Keep = int>
  GK_FN void visit_lanes(How*, Point point, Point distance, Cache& cache, bool real_step, const Keep& keep = {}) {
    constexpr bool STORES = same<How, void> || same<How, Merge>;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
      const bool real = Points::place(point, cursor, lane) || lane == 0;
      Hook<NOW, How, Keep> hook{{}, results, lane, real_step && (real || !STORES), keep};
      Points::distance(distance, lane);
      visit<Grid>(point, distance, cache, hook, real && NOW == LAST && (!DEALS || rank == 0));
    }
  }

  // Only a scan takes steps that are not `wanted`, so that all of a team reaches its barriers.
  template <class S>
  GK_FN void take_step(Index step, bool wanted = true) {
    using Steps = typename S::Steps;
    const auto at = Steps::seek(origin, step);
    Point start = origin;
    Steps::place(start, at, 0);
    typename S::Cache cache;
    cache.fetch(start);
    const auto visit_as = [&](auto* how, int i, const auto& keep) GK_INLINED {
      Point point = origin, distance = Point::zero(*origin.args);
      Steps::distance(distance, i);
      const bool real = (Steps::place(point, at, i) || i == 0) && wanted;
      visit_lanes<S::scope>(how, point, distance, cache, real, keep);
      return real;
    };
    const auto visit_all = [&](auto* how) GK_INLINED {
#pragma unroll
      for (int i = 0; i < Steps::SIZE; i++) visit_as(how, i, 0);
    };
    if constexpr (same<typename S::How, Join>) {
      share_turns<Plan, LANES>(
          totals_of<S::scope>(results), [&]() GK_INLINED { visit_all((Join*)nullptr); },
          [&]() GK_INLINED { visit_all((void*)nullptr); });
    } else if constexpr (same<typename S::How, Merge>) {
      typename S::Value::Turn turns[LANES][Steps::SIZE];
#pragma unroll
      for (int i = 0; i < Steps::SIZE; i++) {
        const bool real =
            visit_as((Merge*)nullptr, i, [&](int lane, const auto& turn) GK_INLINED { turns[lane][i] = turn; });
#pragma unroll
        for (int lane = 0; lane < LANES; lane++) turns[lane][i] = S::Value::masked(turns[lane][i], real);
      }
#pragma unroll
      for (int lane = 0; lane < LANES; lane++) totals_of<S::scope>(results)[lane].add(turns[lane]);
    } else {
      visit_all((typename S::How*)nullptr);
    }
    cache.flush(start);
  }

  // Gives every thread of a team the same total: by shuffles within a warp, then through shared memory.
  template <class How, class V>
  GK_FN void share(V* totals) {
#pragma unroll
    for (int apart = ACROSS; apart < ACROSS * TEAM && apart < 32; apart *= 2)
#pragma unroll
      for (int lane = 0; lane < LANES; lane++)
        totals[lane] = How::combine(totals[lane], exchanged(totals[lane], apart));
    constexpr int APART = ACROSS > 32 ? ACROSS : 32, SPAN = ACROSS * TEAM;
    if constexpr (SPAN > APART) {
      const auto cell = [](int lane, u32 thread) GK_INLINED -> V& { return shared_cell<Plan, V>(lane, thread); };
      const u32 first = ptx::thread() / SPAN * SPAN + ptx::thread() % APART;
      if constexpr (sizeof...(Stages) > 1) ptx::sync_block();
#pragma unroll
      for (int lane = 0; lane < LANES; lane++) cell(lane, ptx::thread()) = totals[lane];
      ptx::sync_block();
      if (sizeof...(Stages) == 1 && rank != 0) return;
#pragma unroll
      for (int lane = 0; lane < LANES; lane++) {
        totals[lane] = cell(lane, first);
#pragma unroll
        for (int i = APART; i < SPAN; i += APART) totals[lane] = How::combine(totals[lane], cell(lane, first + i));
      }
    }
  }

  // Where one split leaves its total for a lane of this tile.
  template <class V>
  GK_FN V& part(Index of, int lane) const {
    return Plan::Parts::template at<V>(point_at(lane), of);
  }

  GK_FN Point point_at(int lane) const {
    Point point = origin;
    Points::place(point, cursor, lane);
    return point;
  }

  template <int SCOPE, class V, class Steps, class C, int UNROLL>
  GK_FN void run_stage(Stage<SCOPE, V, Join, Steps, C, UNROLL> stage) {
    Cache<> none;
    visit_lanes<SCOPE>((Begin*)nullptr, origin, Point::zero(*origin.args), none, false);
    const Index steps = Steps::count(origin);
#pragma unroll 1
    for (Index first = 0; first < steps; first += TEAM) {
      const bool wanted = active && Index(rank) < steps - first;
      take_step<decltype(stage)>(wanted ? first + rank : 0, wanted);
    }
  }

  template <class S>
  GK_FN void run_stage(S) {
    using V = typename S::Value;
    using How = typename S::How;
    V* totals = totals_of<S::scope>(results);
    if constexpr (S::REDUCES)
#pragma unroll
      for (int lane = 0; lane < LANES; lane++) totals[lane] = How::template identity<V>();
    const Index splits = Plan::Splits::get(origin);
    if (active) {
      if constexpr (Plan::ROLE == Role::FINISH) {
        static_assert(LANES == 1);
        // Left to itself, the compiler would have each part's load wait for the one before.
        constexpr int BATCH = sizeof(V) > 64 ? 1 : sizeof(V) > 16 ? 2 : 8;
        for (Index first = rank; first < splits; first += BATCH * TEAM) {
          V parts[BATCH];
#pragma unroll
          for (int i = 0; i < BATCH; i++) parts[i] = part<V>(min(first + i * TEAM, splits - 1), 0);
#pragma unroll
          for (int i = 0; i < BATCH; i++)
            if (first + i * TEAM < splits) totals[0] = How::combine(totals[0], parts[i]);
        }
      } else {
        // Counted in whole rounds first, so that their loads need no test and can all be in flight at once.
        const Index steps = S::Steps::count(origin), apart = TEAM * splits;
        const Index rounds = UIndex(steps) / UIndex(apart);
        Index step = split * TEAM + rank;
#pragma unroll S::unroll
        for (Index round = 0; round < rounds; round++, step += apart) take_step<S>(step);
        if (rounds * apart != steps && step < steps) take_step<S>(step);
      }
    }
    if constexpr (S::REDUCES) share<How>(totals);
    if constexpr (S::REDUCES && DEALS) totals[0] = broadcast(totals[0]);
    if constexpr (Plan::ROLE == Role::PART) {
      if (!active || rank != 0) return;
#pragma unroll
      for (int lane = 0; lane < LANES; lane++) {
        Point point = origin;
        if (Points::place(point, cursor, lane)) part<V>(split, lane) = totals[lane];
      }
    }
  }

 public:
  GK_FN void run(const Args& args) {
    constexpr int TILES = Plan::THREADS / TEAM;
    origin = Point::zero(args);
    const Index tiles = Points::count(origin), blocks = UIndex(tiles + TILES - 1) / TILES;
    const u32 thread = ptx::thread() % Plan::THREADS;
    split = Plan::ROLE == Role::PART ? ptx::block() / UIndex(blocks) : 0;
    tile = (ptx::block() - split * blocks) * TILES + thread / (ACROSS * TEAM) * ACROSS + thread % ACROSS;
    rank = thread / ACROSS % TEAM;
    active = tile < tiles;
    ptx::follow_previous_kernel();
    if (TEAM == 1 && !active) return;
    cursor = Points::seek(origin, active ? tile : 0);
    origin = point_at(0);
    Plan::Probe::template complete<Grid>(origin);

    (run_stage(Stages()), ...);
    if (Plan::ROLE == Role::PART || !active || (!DEALS && rank != 0)) return;
    typename Plan::Cache cache;
    cache.fetch(origin);
    visit_lanes<LAST>((void*)nullptr, origin, Point::zero(args), cache, true);
    if (!DEALS || rank == 0) cache.flush(origin);
  }
};

template <class Grid, class Plan, int... DEALT>
GK_FN void run_point(const Args& args) {
  PointSchedule<Grid, Plan, typename Plan::Stages, DEALT...> schedule;
  // The compiler reads a parameter again for each point, and so would share no arithmetic that starts from one.
  const Args held = args;
  schedule.run(held);
}

}  // namespace gk
