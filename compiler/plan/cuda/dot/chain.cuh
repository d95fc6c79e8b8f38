// Chained products: a sweep in which the results of inner dots become the first factors of outer ones, as in attention.
//
// A block keeps a tile's rows, and walks through the sweep a stretch of turns at a time. For each stretch it multiplies
// the inner dots, runs the sweep's body on those scores, and multiplies what that gives into the outer dots' totals.
//
// The plan describes the tile of results as that of any dot does (see tile.cuh), and has:
//   Scores, Stretch     the tile of scores, and its columns
//   Inner, Outer        the products, each a Product
//   Turns, STRETCH      how many turns there are, and the slot that numbers the stretches
//   Passes              the sweep's other coordinates; each stretch is taken once for each of their points
//   HAS_RANGE, RANGED   whether only some turns count, and whether those differ between the rows of a tile
//   CLEARS              whether loaders can bring in elements from outside a range
//   ROW, RowTiles       the slot that numbers the tiles of rows, and their count
#pragma once
#include "gk/dot/fold.cuh"
#include "gk/dot/interleaved.cuh"
#include "gk/dot/staged.cuh"

namespace gk {

// A product whose sum has COUNT Steps. Its operands start these many bytes into their buffers. An outer one makes the
// sweep's total TOTAL, and has a left operand in shared memory only where registers will not do.
template <class Element, class S, int COUNT, int USED, class L, int LEFT_AT, class R, int RIGHT_AT, int TOTAL = 0>
struct Product {
  using T = Element;
  using Steps = S;
  using Left = L;
  using Right = R;
  static constexpr int STEPS = COUNT, SLICES = USED, total = TOTAL;

  static GK_FN u32 left_at(u32 buffer, int step) { return buffer + LEFT_AT + step * Left::BYTES; }
  static GK_FN u32 right_at(u32 buffer, int step) { return buffer + RIGHT_AT + step * Right::BYTES; }

  // Starts to load the left or the right operand, from the step `first` on.
  template <class Grid, bool LEFT>
  static GK_FN void load(u32 buffer, u32 barrier, const Point& tile, Index first, u32 thread) {
    If<LEFT, Left, Right> loader;
    loader.start(tile, thread);
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      const u32 to = LEFT ? left_at(buffer, step) : right_at(buffer, step);
      loader.template load<Grid>(to, barrier, tile, Steps::seek(tile, first + step), thread);
    }
  }
};

// Calls `body` with each of some Products and its position.
template <class... Products>
struct Each {
  static constexpr int COUNT = sizeof...(Products), LEFT_BYTES = (0 + ... + (Products::STEPS * Products::Left::BYTES)),
                       RIGHT_BYTES = (0 + ... + (Products::STEPS * Products::Right::BYTES));

  template <class Body>
  static GK_FN void run(const Body& body) {
    int position = 0;
    (body(Products(), position++), ...);
  }
};

// Stands for the `Dots` of a tile that holds all COUNT totals of the sweep SCOPE.
template <int SCOPE, int TOTALS>
struct Swept {
  static constexpr int COUNT = TOTALS;
  template <int OTHER>
  static constexpr bool has = OTHER == SCOPE;
  template <int>
  static constexpr int position = 0;
};

template <class Element, class Stretch, class D, int TILES, int SLOT, int COUNT, class F>
struct ScoreTile {
  using T = Element;
  using Columns = Stretch;
  using Dots = D;
  using Footprints = F;
  static constexpr int M_TILES = TILES, LANE = SLOT, LANES = COUNT;
};

// The shape of one dot's accumulators.
template <class Plan>
struct OneDot : Plan {
  using Dots = gk::Dots<0>;
};

// A row's range, cut to the turns that there are. Those are fewer than 2^31.
struct Range {
  int first, end;
};
template <class Plan, class Turn>
GK_FN Range range_of(const Turn& turn, const Point& p) {
  const Index turns = Plan::Turns::get(p);
  return {turn.first > 0 ? int(min(turn.first, turns)) : 0, int(max(min(turn.end, turns), 0))};
}

// A tile, and the stretches of the sweep that it has terms in. They are taken from the last, which is mostly the one
// with a mask, to the first.
template <class Grid, class Plan>
struct ChainTile : Tile<Grid, Plan> {
  static constexpr int LENGTH = Plan::Scores::Columns::extent;
  // The turns that count for any row, and those that count for all.
  int first = ~0u >> 1, end = 0, all_first = 0, all_end = ~0u >> 1;
  int last, stretches;
  bool exists = true;

  // All of a warp must call this. Later rows mostly have the longer ranges, so they go first. The second of a pair is
  // as far from the first rows as the first is from the last.
  GK_FN ChainTile(const Args& args, Index index, int member) : Tile<Grid, Plan>(args, index) {
    Point& tile = this->point;
    const Index mirrored = Plan::RowTiles::get(tile) - 1 - tile.at[Plan::ROW];
    if (member == 0) tile.at[Plan::ROW] = mirrored;
    exists = member == 0 || tile.at[Plan::ROW] != mirrored;
    find_ranges();
    const Index count = first < end ? UIndex(end - 1) / LENGTH - UIndex(first) / LENGTH + 1 : 0;
    const Index share = Plan::Splits::divide(tile, count + Plan::Splits::get(tile) - 1);
    const Index skipped = same<typename Plan::Splits, Known<1>> ? 0 : tile.at[Plan::SPLIT] * share;
    last = Index(UIndex(end - 1) / LENGTH) - skipped;
    stretches = max(min(count - skipped, share), 0) * Plan::Passes::count(tile);
  }

  // The stretch that is taken after `done` others.
  GK_FN Point at(u32 done) const {
    Point p = this->point;
    const u32 passes = Plan::Passes::count(p);
    Plan::Passes::place(p, Plan::Passes::seek(p, done % passes), 0);
    p.at[Plan::STRETCH] = last - int(done / passes);
    return p;
  }

  GK_FN bool is_full(const Point& stretch) const {
    const int start = int(stretch.at[Plan::STRETCH]) * LENGTH;
    return start >= all_first && start + LENGTH <= all_end;
  }

  // Zeroes the second factors of the turns that count for no row. They may be anything, and zero times NaN is NaN.
  GK_FN bool clear(const Point& stretch, u32 buffer, u32 thread, u32 threads) const {
    const int start = int(stretch.at[Plan::STRETCH]) * LENGTH;
    if (!Plan::CLEARS || (start >= first && start + LENGTH <= end)) return false;
    Plan::Outer::run([&](auto product, int) GK_INLINED {
      using Right = typename decltype(product)::Right;
      constexpr int WIDTH = Right::TRANSPOSED ? 16 / sizeof(typename Plan::T) : 1,
                    ACROSS = Right::Outer::extent / WIDTH;
      const u32 before = max(first - start, 0), after = max(start + LENGTH - end, 0);
#pragma unroll 1
      for (u32 i = thread; i < (before + after) * ACROSS; i += threads) {
        const u32 turn = i / ACROSS < before ? i / ACROSS : LENGTH - 1 - (i / ACROSS - before);
        const u32 at =
            product.right_at(buffer, turn / Right::DEPTH) + Right::offset(i % ACROSS * WIDTH, turn % Right::DEPTH);
        ptx::shared<Packet<typename Plan::T, WIDTH>>(at) = {};
      }
    });
    return true;
  }

 private:
  GK_FN void find_ranges() {
    const auto no_total = [](int) GK_INLINED { return Acc<typename Plan::T>(); };
#pragma unroll
    for (int row = 0; row < (Plan::RANGED ? Plan::Rows::extent : 1); row += 32) {
      Point p = this->point;
      const bool real = Plan::Rows::place(p, Plan::RANGED ? row + ptx::thread() % 32 : 0);
      Cache<> none;
      const auto turn = turn_at<Grid, typename Plan::Scores::Dots>(p, p, none, no_total);
      const auto own = range_of<Plan>(turn, p);
      if (real) all_first = max(all_first, own.first), all_end = min(all_end, own.end);
      if (real && own.first < own.end) first = min(first, own.first), end = max(end, own.end);
    }
#pragma unroll
    for (int apart = 1; apart < (Plan::RANGED ? 32 : 1); apart *= 2) {
      first = min(first, exchanged(first, apart)), end = max(end, exchanged(end, apart));
      all_first = max(all_first, exchanged(all_first, apart)), all_end = min(all_end, exchanged(all_end, apart));
    }
    if constexpr (!Plan::HAS_RANGE) return;
    first = ptx::uniform(first), end = ptx::uniform(end);
    all_first = ptx::uniform(all_first), all_end = ptx::uniform(all_end);
  }
};

// What a multiplying thread holds of a tile.
template <class Grid, class Plan>
class Chain {
  using Scores = typename Plan::Scores;
  using Totals = typename Grid::Totals;
  using V = typename Totals::Value;
  static constexpr int ROWS = 2 * Plan::M_TILES, LENGTH = Scores::Columns::extent, OUTER = Plan::Outer::COUNT;
  using Row = RowOfTurns<Grid, Scores, Scores::LANES, typename Scores::Footprints, LENGTH>;

  const Group& group;
  Row rows[ROWS];
  Totals totals[ROWS];
  V decays[ROWS];

  GK_FN Point row_of(Point p, int i) const {
    Plan::Rows::place(p, group.row + i / 2 * 64 + Accumulators<Plan>::row(group.thread, i % 2));
    return p;
  }

 public:
  // The inner dots' results, the outer ones' first factors before they are rounded, and the outer ones' totals.
  Accumulators<OneDot<Scores>> scores[Plan::Inner::COUNT], factors[OUTER];
  Accumulators<OneDot<Plan>> products[OUTER];

  GK_FN explicit Chain(const Group& group) : group(group) {
#pragma unroll
    for (int i = 0; i < ROWS; i++) totals[i] = Totals::empty();
#pragma unroll
    for (int k = 0; k < OUTER; k++) products[k].clear();
  }

  // Starts the loads that the body makes in a stretch.
  GK_FN void fetch(const Point& stretch) {
#pragma unroll
    for (int i = 0; i < ROWS; i++) rows[i].fetch(row_of(stretch, i), 0, group.thread);
  }

  // Turns the scores into factors. The four threads of a row share its peak, but keep their other totals apart.
  template <bool MASKED>
  GK_FN void fold(const Point& stretch) {
    typename Row::Turn turns[ROWS][Row::TURNS];
    V peaks[ROWS];
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
      const auto score = [&](int dot, int turn)
                             GK_INLINED { return scores[dot].at[i / 2][Row::accumulator(turn, i % 2)]; };
      // The ends of a row's range are moved, so that each turn compares them with a constant.
      const auto mask = [&](auto turn, bool, int distance) GK_INLINED {
        const int start = stretch.at[Plan::STRETCH] * LENGTH + group.thread % 4 * 2;
        const auto [first, end] = range_of<Plan>(turn, stretch);
        turn.counts = !MASKED || ((first == 0 || first - start <= distance) && end - start > distance);
        return Totals::masked(turn, true);
      };
      rows[i].evaluate(turns[i], row_of(stretch, i), 0, group.thread, score, mask);
      peaks[i] = totals[i].highest(turns[i]);
    }
#pragma unroll
    for (int apart = 1; apart < (Totals::HAS_PEAK ? 4 : 1); apart *= 2)
#pragma unroll
      for (int i = 0; i < ROWS; i++) peaks[i] = max(peaks[i], exchanged(peaks[i], apart));
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
      const V rate = turns[i][0].rate;
      decays[i] = totals[i].raise(peaks[i], rate);
      const auto weights = totals[i].template weights<If<is_half<typename Plan::T>, FusedWeights, Weights<V>>>(rate);
#pragma unroll
      for (int turn = 0; turn < Row::TURNS; turn++) {
        totals[i].add(turns[i][turn], weights);
        Plan::Outer::run([&](auto product, int k) GK_INLINED {
          factors[k].at[i / 2][Row::accumulator(turn, i % 2)] =
              Totals::template weighted<decltype(product)::total>(turns[i][turn], weights);
        });
      }
    }
  }

  GK_FN void fold(const ChainTile<Grid, Plan>& tile, const Point& stretch) {
    if (tile.is_full(stretch))
      fold<false>(stretch);
    else
      fold<true>(stretch);
  }

  // Brings the weighted products to the peak of the last fold.
  GK_FN void rescale() {
    Plan::Outer::run([&](auto product, int k) GK_INLINED {
      if constexpr (Totals::how(decltype(product)::total) == How::WEIGHTED)
#pragma unroll
        for (int m_tile = 0; m_tile < Plan::M_TILES; m_tile++)
#pragma unroll
          for (int i = 0; i < Plan::Columns::extent / 2; i++)
            products[k].at[m_tile][i] *= decays[2 * m_tile + i / 2 % 2];
    });
  }

  // The factors in pairs of 16 bits, which lie in a thread just as the tensor cores want a left operand.
  struct Words {
    u32 at[OUTER][Plan::M_TILES][LENGTH / 16][4];
  };
  GK_FN void round(Words& words) const {
#pragma unroll
    for (int k = 0; k < OUTER; k++)
#pragma unroll
      for (int m_tile = 0; m_tile < Plan::M_TILES; m_tile++)
#pragma unroll
        for (int i = 0; i < LENGTH / 4; i++) {
          const V* pair = factors[k].at[m_tile] + 2 * i;
          words.at[k][m_tile][i / 4][i % 4] = ptx::round_pair<typename Plan::T>(pair[0], pair[1]);
        }
  }

  // Runs the epilogue on all the totals. One that a row shares is repeated in each column, which takes no register.
  GK_FN void finish(typename Plan::Epilogue& epilogue, const Tile<Grid, Plan>& tile) {
    constexpr int EACH = Plan::Columns::extent / 2;
    Accumulators<Plan> all;
#pragma unroll
    for (int i = 0; i < ROWS; i++) totals[i] = merged_across_row(totals[i]);
#pragma unroll
    for (int m_tile = 0; m_tile < Plan::M_TILES; m_tile++)
#pragma unroll
      for (int i = 0; i < EACH; i++) {
#pragma unroll
        for (int k = 0; k < Plan::Dots::COUNT; k++) all.at[m_tile][k * EACH + i] = totals[2 * m_tile + i / 2 % 2].at[k];
        Plan::Outer::run([&](auto product, int k)
                             GK_INLINED { all.at[m_tile][product.total * EACH + i] = products[k].at[m_tile][i]; });
      }
    epilogue.run(tile, all, group);
  }
};

// The epilogue of a sweep that several blocks share. It leaves each point's totals as the part of this block's split.
template <class Parts>
struct Parted : Unstaged {
  template <class Grid, class Plan>
  GK_FN void run(const Tile<Grid, Plan>& tile, Accumulators<Plan>& all, const Group& group) {
    constexpr int EACH = Plan::Columns::extent / 2;
#pragma unroll
    for (int m_tile = 0; m_tile < Plan::M_TILES; m_tile++)
#pragma unroll
      for (int i = 0; i < EACH; i++) {
        typename Grid::Totals totals;
#pragma unroll
        for (int k = 0; k < Plan::Dots::COUNT; k++) totals.at[k] = all.at[m_tile][k * EACH + i];
        Point p = tile.point;
        const u32 row = group.row + 64 * m_tile + all.row(group.thread, i / 2 % 2);
        if (place<Plan>(p, row, all.column(group.thread, i / 4) + i % 2))
          Parts::template at<typename Grid::Totals>(p, p.at[Plan::SPLIT]) = totals;
      }
  }
};

}  // namespace gk
