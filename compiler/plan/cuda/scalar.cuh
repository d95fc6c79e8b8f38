// The language's arithmetic and conversions.
#pragma once
#include "gk/ptx.cuh"

namespace gk {

template <class T>
constexpr int promotion_rank = same<T, u8> + 2 * same<T, i8> + 3 * same<T, i16> + 4 * same<T, i32> + 5 * same<T, i64> +
                               6 * same<T, f16> + 7 * same<T, bf16> + 8 * same<T, f32> + 9 * same<T, f64>;
template <class A, class B, class X, class Y>
constexpr bool is_pair = (same<A, X> && same<B, Y>) || (same<A, Y> && same<B, X>);
template <class A, class B>
using Promote = If<is_pair<A, B, u8, i8>, i16,
                   If<is_pair<A, B, f16, bf16>, f32, If<(promotion_rank<A> > promotion_rank<B>), A, B>>>;

template <class T>
GK_FN Acc<T> widen(T value) {
  if constexpr (same<T, f16>)
    return ptx::widen(value);
  else if constexpr (same<T, bf16>)
    return bit_cast<f32>(u32(value.bits) << 16);
  else
    return value;
}

// Converts an integer of one or two bytes, several times as fast as the card's own instruction. Its bits are those of a
// subnormal number, or added to 1.5 * 2^23 they are its last digits.
template <class From>
GK_FN f32 small_to_f32(From value) {
  if constexpr (same<From, u8>) return bit_cast<f32>(u32(value)) * 0x1p126f * 0x1p23f;
  return bit_cast<f32>(0x4B400000 + u32(value)) - 0x1.8p23f;
}

// An f32 that rounds to a 16-bit float as `value` itself would: an inexact one is made odd, so it is never a tie.
template <class From>
GK_FN f32 before_rounding(From value) {
  if constexpr (same<From, f32>) return value;
  if constexpr (sizeof(From) <= 2) return small_to_f32(value);
  const f32 cut = ptx::round_towards_zero(f64(value));
  return bit_cast<f32>(bit_cast<u32>(cut) | (f64(cut) != f64(value)));
}

// Rounds once. Floats become integers by truncation, saturating at the ends of i64.
template <class To, class From>
GK_FN To convert(From value) {
  if constexpr (same<To, From>)
    return value;
  else if constexpr (same<To, f16>)
    return ptx::round_to_f16(before_rounding(value));
  else if constexpr (same<To, bf16>)
    return ptx::round_to_bf16(before_rounding(value));
  else if constexpr (is_float<From> && !is_float<To> && !same<To, bool>)
    return To(ptx::truncate(value != value ? From(0) : value));
  else
    return To(value);
}

template <class To, class From>
GK_FN Acc<To> as(From value) {
  if constexpr (same<Acc<To>, f32> && !same<From, bool> && sizeof(From) <= sizeof(To) / 2) return small_to_f32(value);
  // The card rounds a pair several times as fast as a single value.
  if constexpr (same<To, bf16>)
    return bit_cast<f32>(ptx::round_pair<bf16>(0, before_rounding(value)));
  else if constexpr (same<To, f16>)
    return widen(f16{u16(ptx::round_pair<f16>(before_rounding(value), 0))});
  else
    return convert<To>(value);
}

// A float that has no literal, from the bits of an f64.
GK_FN f64 from_bits(u64 bits) { return bit_cast<f64>(bits); }
GK_FN f64 infinity() { return from_bits(0x7ffull << 52); }

// Operands have one type, but for a literal index beside a 64-bit one.
template <class A, class B>
using Common = If<(sizeof(A) >= sizeof(B)), A, B>;

// Integers wrap, so their arithmetic is unsigned.
template <class T>
using Wrapping = If<is_float<T>, T, If<sizeof(T) == 8, u64, u32>>;
template <class T>
GK_FN T add(T a, T b) {
  return T(Wrapping<T>(a) + Wrapping<T>(b));
}
template <class T>
GK_FN T sub(T a, T b) {
  return T(Wrapping<T>(a) - Wrapping<T>(b));
}
template <class T>
GK_FN T mul(T a, T b) {
  return T(Wrapping<T>(a) * Wrapping<T>(b));
}
template <class T>
GK_FN T neg(T a) {
  return T(-Wrapping<T>(a));
}

// The card's own division branches for its rare cases, so a thread does one at a time. Where few warps run, as in a
// wgmma kernel, that leaves the multiprocessor idle. This one has no branch: it corrects an estimate by its remainder.
GK_FN f32 branchless_quotient(f32 a, f32 b) {
  const f32 scale = ::fabsf(b) > 0x1p64f ? 0x1p-64f : ::fabsf(b) < 0x1p-64f ? 0x1p64f : 1.0f;
  a *= scale, b *= scale;
  const f32 reciprocal = ptx::reciprocal(b), estimate = a * reciprocal;
  const f32 corrected = ::fmaf(::fmaf(-b, estimate, a), reciprocal, estimate);
  // The estimate is already right for zeros and infinities, where the correction loses the sign or gives NaN.
  return ::fabsf(corrected) > 0 ? corrected : estimate;
}

template <class A, class B, class T = Common<A, B>>
GK_FN T div(A a, B b) {
#ifdef GK_BRANCHLESS_DIVISION
  if constexpr (same<T, f32>) return branchless_quotient(a, b);
#endif
  if constexpr (is_float<T>) {
    return a / b;
  } else {
    // With no branch on the sign, the points of a tile can share a quotient and all that follows from it.
    const Wrapping<T> sign = -Wrapping<T>(a < 0);
    if (b > 0) return T((Wrapping<T>(T(a)) ^ sign) / Wrapping<T>(T(b)) ^ sign);
    return b == 0 ? T(0) : b == -1 ? neg(T(a)) : T(a / b - (a % b > 0));
  }
}
template <class A, class B, class T = Common<A, B>>
GK_FN T rem(A a, B b) {
  return b == 0 ? T(0) : sub(T(a), mul(div(a, b), T(b)));
}
GK_FN Index cdiv(Index a, Index b) { return div(a, b) + (rem(a, b) != 0); }

template <class T>
GK_FN T abs(T a) {
  if constexpr (same<T, f32>)
    return ::fabsf(a);
  else if constexpr (same<T, f64>)
    return ::fabs(a);
  else
    return a < T(0) ? neg(a) : a;
}

GK_FN Index gcd(Index first, Index second) {
  UIndex a = abs(first), b = abs(second);
  while (b != 0) {
    const UIndex rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

template <class A, class B, class T = Common<A, B>>
GK_FN T max(A a, B b) {
  if constexpr (same<T, f32>) return ptx::max_or_nan(a, b);
  return a > b || a != a ? T(a) : T(b);
}
template <class A, class B, class T = Common<A, B>>
GK_FN T min(A a, B b) {
  if constexpr (same<T, f32>) return ptx::min_or_nan(a, b);
  return a < b || a != a ? T(a) : T(b);
}

#define GK_BITWISE(name, symbol)                      \
  template <class A, class B, class T = Common<A, B>> \
  GK_FN T name(A a, B b) {                            \
    return T(a symbol b);                             \
  }
GK_BITWISE(bit_and, &)
GK_BITWISE(bit_or, |)
GK_BITWISE(bit_xor, ^)
#undef GK_BITWISE

// A count that is negative, or too large for the type, shifts every bit out.
template <class A, class B, class T = Common<A, B>>
GK_FN T shl(A a, B count) {
  return u64(count) < 8 * sizeof(T) ? T(Wrapping<T>(a) << count) : T(0);
}
template <class A, class B, class T = Common<A, B>>
GK_FN T shr(A a, B count) {
  return u64(count) < 8 * sizeof(T) ? T(T(a) >> count) : T(a < 0 ? -1 : 0);
}

// Philox4x32-10. Four neighbouring places share a block, which a thread that has them all computes once.
GK_FN i64 random_bits(i64 seed, i64 place) {
  // The compiler sees that neighbours have one first place if it is a difference, but not if it is `place & ~3`.
  const i64 first = place & 2 ? (place & 1 ? place - 3 : place - 2) : (place & 1 ? place - 1 : place);
  const u64 block = u64(first) >> 2;
  u32 a = u32(block), b = u32(block >> 32), c = 0, d = 0, low = u32(seed), high = u32(u64(seed) >> 32);
#pragma unroll
  for (int round = 0; round < 10; round++, low += 0x9E3779B9, high += 0xBB67AE85) {
    const u32 first = a, second = c;
    a = ptx::multiply_high(second, 0xCD9E8D57) ^ b ^ low, b = second * 0xCD9E8D57;
    c = ptx::multiply_high(first, 0xD2511F53) ^ d ^ high, d = first * 0xD2511F53;
  }
  return place & 2 ? (place & 1 ? d : c) : (place & 1 ? b : a);
}

template <class T>
GK_FN bool is_nan(T a) {
  return a != a;
}
GK_FN bool in(Index value, Index extent) { return UIndex(value) < UIndex(extent > 0 ? extent : 0); }

#define GK_MATH(name, function)                      \
  GK_FN f32 name(f32 a) { return ::function##f(a); } \
  GK_FN f64 name(f64 a) { return ::function(a); }
GK_MATH(log, log)
GK_MATH(log1p, log1p)
GK_MATH(expm1, expm1)
GK_MATH(sqrt, sqrt)
GK_MATH(rsqrt, rsqrt)
GK_MATH(sin, sin)
GK_MATH(cos, cos)
GK_MATH(tanh, tanh)
GK_MATH(floor, floor)
GK_MATH(ceil, ceil)
GK_MATH(round, rint)
#undef GK_MATH
GK_FN f64 exp(f64 a) { return ::exp(a); }
GK_FN f32 exp(f32 a) {
#ifdef GK_APPROXIMATE_EXP
  // A quarter of the instructions, for a kernel that rounds its exponentials to 16 bits.
  return ptx::exp2(a * 1.44269504f);
#else
  return ::expf(a);
#endif
}

// The next two take shortcuts in a kernel that rounds all its results to 16 bits, where activations cost more than
// dots.
template <class T>
GK_FN T over_one_plus_exp(T a, T b) {
#ifdef GK_16_BIT_RESULTS
  if constexpr (same<T, f32>) return a * ptx::reciprocal(1 + ptx::exp2(b * 1.44269504f));
#endif
  return div(a, 1 + exp(b));
}

GK_FN f64 erf(f64 a) { return ::erf(a); }
GK_FN f32 erf(f32 a) {
#ifdef GK_16_BIT_RESULTS
  // The polynomial is fitted to log2(erfc(x)) / x. Near zero, where the subtraction would cancel, erf is a line.
  const f32 x = min(::fabsf(a), 4.2f);
  const f32 fit =
      ((((1.72269705e-4f * x - 3.7734434e-3f) * x + 0.0310173575f) * x - 0.149735004f) * x - 0.918174744f) * x -
      1.62792146f;
  return x < 0x1p-7f ? 1.12837917f * a : ::copysignf(1 - ptx::exp2(fit * x), a);
#else
  return ::erff(a);
#endif
}

GK_FN f32 pow(f32 a, f32 b) { return ::powf(a, b); }
GK_FN f64 pow(f64 a, f64 b) { return ::pow(a, b); }

// A term of a `dot`.
template <class V>
struct Factors {
  V left, right;
};
template <class V>
GK_FN Factors<V> factors(V left, V right) {
  return {left, right};
}

// How reductions combine their terms.
struct Sum {
  template <class V>
  static GK_FN V identity() {
    return V(0);
  }
  template <class V>
  static GK_FN V combine(V total, V term) {
    return add(total, term);
  }
  template <class V>
  static GK_FN V combine(V total, Factors<V> term) {
    return add(total, mul(term.left, term.right));
  }
};

template <bool GREATEST>
struct Extreme {
  template <class V>
  static GK_FN V identity() {
    if constexpr (is_float<V>) {
      return V(GREATEST ? -infinity() : infinity());
    } else {
      const u64 least = same<V, bool> || same<V, u8> ? 0 : 1ull << (8 * sizeof(V) - 1);
      return V(GREATEST ? least : least - 1);
    }
  }
  template <class V>
  static GK_FN V combine(V total, V term) {
    return GREATEST ? max(total, term) : min(total, term);
  }
};

}  // namespace gk
