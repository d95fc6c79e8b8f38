// The totals of a sweep: several reductions that are computed in one pass, in any order, and in parts that are then
// merged. It needs `Launch`, the launch's constants, to be defined.
#pragma once
#include "gk/constants.cuh"

namespace gk {

// As `gk_ir::Combine` defines them.
enum class How { SUM, MAX, MIN, PEAK, WEIGHTED, COUNT, MEAN, SQUARES };

// What one turn of a sweep gives.
template <class V, int COUNT>
struct Terms {
  V rate = 1;
  // Whether the turn is within its range, and that range.
  bool counts = true;
  Index first = 0, end = Index(~UIndex(0) >> 1);
  // Last, since GCC 12 clears the wrong bytes for padding that follows a long array, and the emulator has it clear
  // them.
  Factors<V> at[COUNT];

  GK_FN Terms& at_rate(V value) {
    rate = value;
    return *this;
  }
  GK_FN Terms& within(Index coordinate, Index from, Index to) {
    counts = coordinate >= from && coordinate < to, first = from, end = to;
    return *this;
  }
};

// Whether a view, or any of a list of them, has 16-bit floats.
template <class Views>
constexpr bool has_halves = false;
template <class T, class Sizes, class Strides>
constexpr bool has_halves<View<T, Sizes, Strides>> = is_half<T>;
template <class... Views>
constexpr bool has_halves<List<Views...>> = (false || ... || has_halves<Views>);

// exp(rate * (key - peak)), for a peak that is fixed and keys that vary.
template <class V>
struct Weights {
  static constexpr f32 LOG2_E = 1.44269504f;
  // Beside 16-bit tensors, the error of the card's quick exponential does not show.
  static constexpr bool IS_QUICK = same<V, f32> && has_halves<Launch::Views>;
  V peak, rate;

  GK_FN V of(V key) const {
    if constexpr (IS_QUICK)
      return ptx::exp2((key - peak) * (rate * LOG2_E));
    else
      return exp((key - peak) * rate);
  }

  // The weight of an earlier peak. A total is multiplied by many of these, so a bias in them would add up, and the
  // card's f32 exponentials have one. A Taylor series does not.
  GK_FN V decay(V earlier) const {
    if constexpr (IS_QUICK || !same<V, f32>) {
      return of(earlier);
    } else {
      // exp(x) is 2^n * exp(rest). The two constants are the parts of ln 2.
      const f32 x = (earlier - peak) * rate, n = ::rintf(x * LOG2_E);
      const f32 rest = ::fmaf(n, 1.90465430e-9f, ::fmaf(n, -0.693147182f, x));
      f32 series = 1.f / 5040;
      const f32 coefficients[] = {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1, 1};
#pragma unroll
      for (const f32 coefficient : coefficients) series = ::fmaf(series, rest, coefficient);
      return (abs(x) < 200 ? series : 1) * ptx::exp2(n);
    }
  }
};

// The same in one instruction less. Its error is that of a change in the key's last place, which suits a key that is a
// sum.
struct FusedWeights {
  f32 slope, offset;

  GK_FN FusedWeights(f32 peak, f32 rate) : slope(rate * Weights<f32>::LOG2_E) {
    // The offset's rounding must not overflow a weight, so a huge peak gets a slope whose products are exact.
    if (!(abs(peak * slope) < 0x1p23f)) slope = bit_cast<f32>(bit_cast<u32>(slope) & 0xff800000);
    offset = -peak * slope;
  }
  GK_FN f32 of(f32 key) const { return ptx::exp2(::fmaf(key, slope, offset)); }
};

template <class V, How... HOWS>
struct Totals {
  using Value = V;
  static constexpr int COUNT = sizeof...(HOWS);
  static constexpr bool HAS_PEAK = ((HOWS == How::PEAK) || ...);
  using Turn = Terms<V, COUNT>;

  // With a peak, the rate comes last.
  V at[COUNT + HAS_PEAK];

  template <class... Items>
  static GK_FN Turn terms(Items... items) {
    Turn turn;
    int k = 0;
    ((turn.at[k++] = as_factors(items)), ...);
    return turn;
  }

  static GK_FN Totals empty() { return {{identity(HOWS)...}}; }

  // A turn that does not count, or is not `real`, gets terms that change nothing. A factor of 1 stays, since it is
  // mostly a constant that costs no instruction.
  static GK_FN Turn masked(Turn turn, bool real) {
    turn.counts &= real;
    // A loop would be unrolled only after it was inlined for each turn, which doubles NVRTC's time.
    int k = 0;
    (mask<HOWS>(turn.at[k++], turn.counts), ...);
    return turn;
  }

  // The greatest of the peak and the keys of some turns.
  template <int TURNS>
  GK_FN V highest(const Turn (&turns)[TURNS]) const {
    V peak = at[0];
#pragma unroll
    for (int i = 0; i < TURNS; i++) peak = max(peak, turns[i].at[0].left);
    return peak;
  }

  // Moves the peak up, and gives what the weighted totals were multiplied by.
  GK_FN V raise(V peak, V rate) {
    if constexpr (!HAS_PEAK) return 1;
    const V decay = at[0] == V(-infinity()) ? 1 : Weights<V>{peak, rate}.decay(at[0]);
    int k = 0;
    ((at[k++] *= HOWS == How::WEIGHTED ? decay : 1), ...);
    at[0] = peak, at[COUNT - 1 + HAS_PEAK] = rate;
    return decay;
  }

  // While no key is finite, every weight is zero.
  template <class W = Weights<V>>
  GK_FN W weights(V rate) const {
    return {at[0] == V(-infinity()) ? 0 : at[0], rate};
  }

  // The first factor of the total K, with its weight.
  template <int K, class W>
  static GK_FN V weighted(const Turn& turn, const W& weights) {
    if constexpr (how(K) != How::WEIGHTED) return turn.at[K].left;
    const V weight = weights.of(turn.at[0].left);
    return turn.at[K].left * (turn.counts || turn.rate > 0 ? weight : 0);
  }

  // The turn must be masked, and its key not above the peak.
  template <class W, int K = 0>
  GK_FN void add(const Turn& turn, const W& weights) {
    if constexpr (K < COUNT) {
      const V term = turn.at[K].left;
      if constexpr (how(K) == How::SUM || how(K) == How::WEIGHTED) {
        at[K] += weighted<K>(turn, weights) * turn.at[K].right;
      } else if constexpr (how(K) == How::MAX || how(K) == How::MIN) {
        at[K] = Extreme<how(K) == How::MAX>::combine(at[K], term);
      } else if constexpr (how(K) == How::COUNT) {
        // Welford's update.
        const V count = at[K] + 1, distance = term - at[K + 1], mean = at[K + 1] + distance * reciprocal(count);
        if (turn.counts) at[K] = count, at[K + 1] = mean, at[K + 2] += distance * (term - mean);
      }
      add<W, K + 1>(turn, weights);
    }
  }

  // Adds several turns, with one rescaling.
  template <int TURNS>
  GK_FN void add(const Turn (&turns)[TURNS]) {
    raise(highest(turns), turns[0].rate);
#pragma unroll
    for (int i = 0; i < TURNS; i++) add(turns[i], weights(turns[0].rate));
  }

  // Gives the same bits whichever part comes first, so that threads which exchange their parts agree.
  static GK_FN Totals merged(Totals a, Totals b) {
    if constexpr (HAS_PEAK) {
      const V peak = max(a.at[0], b.at[0]), rate = a.at[0] > b.at[0] ? a.at[COUNT] : b.at[COUNT];
      a.raise(peak, rate), b.raise(peak, rate);
    }
#pragma unroll
    for (int k = 0; k < COUNT; k++) {
      if (how(k) == How::SUM || how(k) == How::WEIGHTED) a.at[k] = ptx::add_rounded(a.at[k], b.at[k]);
      if (how(k) == How::MAX) a.at[k] = max(a.at[k], b.at[k]);
      if (how(k) == How::MIN) a.at[k] = min(a.at[k], b.at[k]);
      if (how(k) == How::COUNT) merge_moments(a.at + k, b.at + k);
    }
    return a;
  }

  static constexpr GK_FN How how(int k) {
    constexpr How all[] = {HOWS...};
    return all[k];
  }

 private:
  static GK_FN V identity(How how) {
    return V(how == How::MAX || how == How::PEAK ? -infinity() : how == How::MIN ? infinity() : 0);
  }

  template <How HOW>
  static GK_FN void mask(Factors<V>& term, bool counts) {
    if (!counts && !(HOW == How::WEIGHTED && term.left == 1)) term.left = identity(HOW);
    if (!counts && term.right != 1) term.right = 0;
  }

  static GK_FN Factors<V> as_factors(V term) { return {term, 1}; }
  static GK_FN Factors<V> as_factors(Factors<V> term) { return term; }

  static GK_FN V reciprocal(V count) {
    if constexpr (same<V, f32>) return ptx::reciprocal(count);
    return 1 / count;
  }

  // Chan's update. The larger part leads, so that an empty one changes nothing.
  static GK_FN void merge_moments(V* a, const V* b) {
    const bool leads = a[0] > b[0] || (a[0] == b[0] && a[1] > b[1]);
    const V many = leads ? a[0] : b[0], few = leads ? b[0] : a[0], mean = leads ? a[1] : b[1];
    const V distance = few > 0 ? (leads ? b[1] : a[1]) - mean : 0, share = few * reciprocal(max(many + few, V(1)));
    a[0] = many + few, a[1] = mean + distance * share, a[2] = a[2] + b[2] + distance * share * many * distance;
  }
};

// How the totals of a sweep combine, in the manner of `Sum`.
struct Merge {
  template <class T>
  static GK_FN T identity() {
    return T::empty();
  }
  template <class T>
  static GK_FN T combine(const T& a, const T& b) {
    return T::merged(a, b);
  }
};

// The value that the lane `lanes` away in a butterfly has.
template <class V>
GK_FN V exchanged(const V& mine, int lanes) {
  u32 words[(sizeof(V) + 3) / 4] = {};
  memcpy(words, &mine, sizeof mine);
#pragma unroll
  for (int i = 0; i < int(sizeof words / 4); i++) words[i] = ptx::shuffle_xor(words[i], lanes);
  V theirs;
  memcpy(&theirs, words, sizeof theirs);
  return theirs;
}

// The value that the warp's first thread has.
template <class V>
GK_FN V broadcast(const V& mine) {
  return exchanged(mine, ptx::thread() % 32);
}

// Combines the values of a warp. All of its threads get the same bits, so they go on to take the same branches.
template <class How, class V>
GK_FN V warp_total(V total) {
#pragma unroll
  for (int apart = 1; apart < 32; apart *= 2) total = How::combine(total, exchanged(total, apart));
  return broadcast(total);
}

// Where a thread leaves a value for the others of its block.
template <class Plan, class V>
GK_FN V& shared_cell(int lane, u32 thread) {
  return ptx::shared<V>(ptx::shared_base() + (lane * Plan::THREADS + thread) * sizeof(V));
}

// Where the blocks that share a reduction leave their parts in scratch memory: at `Place`, and `Stride` apart.
template <class Place, class Stride>
struct Parts {
  template <class V>
  static GK_FN V& at(const Point& p, Index part) {
    return p.buffer<V>(SCRATCH)[Place::get(p) + part * Stride::get(p)];
  }
};

}  // namespace gk
