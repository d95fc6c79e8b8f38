// Element types, compile-time lists and the kernel's parameter. Like the rest of the library, it needs no toolkit
// header.
#pragma once

#define GK_FN __device__ __forceinline__
#define GK_INLINED __attribute__((always_inline))

namespace gk {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct c128 {
  u64 low, high;
};

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;

template <class... Items>
struct List {};

template <bool CONDITION>
struct Pick {
  template <class Then, class Else>
  using Of = Then;
};
template <>
struct Pick<false> {
  template <class Then, class Else>
  using Of = Else;
};
template <bool CONDITION, class Then, class Else>
using If = typename Pick<CONDITION>::template Of<Then, Else>;

// The numbers from 0 up to COUNT, made by doubling.
template <int... I>
struct Numbers {
  template <bool ODD>
  using Doubled =
      If<ODD, Numbers<I..., int(sizeof...(I) + I)..., int(2 * sizeof...(I))>, Numbers<I..., int(sizeof...(I) + I)...>>;
};
template <int COUNT>
struct CountTo {
  using Type = typename CountTo<COUNT / 2>::Type::template Doubled<COUNT % 2 == 1>;
};
template <>
struct CountTo<0> {
  using Type = Numbers<>;
};

// A list as a class with a base for each item, so that finding one takes no recursion however long the list is.
template <int I, class T>
struct Entry {
  using Type = T;
};
template <class Positions, class... Items>
struct Table;
template <int... I, class... Items>
struct Table<Numbers<I...>, Items...> : Entry<I, Items>... {};
template <int I, class T>
__device__ Entry<I, T> entry(Entry<I, T>*);

template <class L>
struct TableOf;
template <class... Items>
struct TableOf<List<Items...>> {
  using Type = Table<typename CountTo<sizeof...(Items)>::Type, Items...>;
};
template <int I, class L>
using Nth = typename decltype(entry<I>((typename TableOf<L>::Type*)nullptr))::Type;

template <class T>
constexpr bool is_half = same<T, f16> || same<T, bf16>;
template <class T>
constexpr bool is_float = is_half<T> || same<T, f32> || same<T, f64>;

// The type that values of T are computed in.
template <class T>
using Acc = If<is_half<T>, f32, T>;

template <int BYTES>
using Unsigned = If<BYTES == 1, u8, If<BYTES == 2, u16, If<BYTES == 4, u32, u64>>>;

// Index integers are 32 bits wide when the launch has proved that enough.
using Index = GK_INDEX;
using UIndex = Unsigned<sizeof(Index)>;

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// The one parameter of every kernel. Buffers are the grid's views, then the scratch memory.
struct alignas(64) Args {
#if GK_MAPS
  TensorMap maps[GK_MAPS];
#endif
  char* buffers[GK_VIEWS + 1];
#if GK_FLOATS
  f64 floats[GK_FLOATS];
#endif
#if GK_PASSED
  struct {
    i64 value;
    u32 multiplier, shift;
  } passed[GK_PASSED];
#endif
};
constexpr int SCRATCH = GK_VIEWS;

template <class To, class From>
GK_FN To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace gk
