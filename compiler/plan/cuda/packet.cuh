// Neighbouring elements that move to or from memory in one access.
#pragma once
#include "gk/scalar.cuh"

namespace gk {

// Held as whole words, since the compiler splits an access to an array of smaller things.
template <class T, int COUNT>
struct alignas(sizeof(T) * COUNT) Packet {
  static constexpr int SIZE = sizeof(T), BYTES = SIZE * COUNT;
  using Word = Unsigned<(SIZE >= 8 ? 8 : BYTES >= 4 ? 4 : BYTES)>;
  static constexpr int WORDS = BYTES / sizeof(Word), PER_WORD = SIZE >= 8 ? 1 : sizeof(Word) / SIZE;
  Word words[WORDS];

  GK_FN Acc<T> get(int i) const {
    if constexpr (SIZE == 16) {
      return {words[0], words[1]};
    } else {
      const auto bits = Unsigned<SIZE>(words[i / PER_WORD] >> i % PER_WORD * 8 * SIZE);
      if constexpr (same<T, bool>) return bits != 0;
      if constexpr (same<T, bf16> && PER_WORD == 2)
        return bit_cast<f32>(i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
      return widen(bit_cast<T>(bits));
    }
  }

  static GK_FN Packet of(const Acc<T>* values) {
    Packet packet = {};
    if constexpr (SIZE == 16) {
      packet = {{values->low, values->high}};
    } else if constexpr (is_half<T> && COUNT > 1) {
#pragma unroll
      for (int i = 0; i < WORDS; i++) packet.words[i] = ptx::round_pair<T>(values[2 * i], values[2 * i + 1]);
    } else {
#pragma unroll
      for (int i = 0; i < COUNT; i++)
        packet.words[i / PER_WORD] |= Word(bit_cast<Unsigned<SIZE>>(convert<T>(values[i]))) << i % PER_WORD * 8 * SIZE;
    }
    return packet;
  }

  // Unless `wanted`, it touches no memory and gives elements with the bits `fill`.
  static GK_FN Packet load(const T* from, bool wanted = true, u64 fill = 0) {
    Packet packet = {};
#pragma unroll
    for (int i = 0; i < COUNT; i++) packet.words[i / PER_WORD] |= Word(fill) << i % PER_WORD * 8 * SIZE;
    if (wanted) packet = *(const Packet*)from;
    return packet;
  }

  GK_FN void store(T* to) const { *(Packet*)to = *this; }

  // Keeps the work that leads to the store out of a branch, where it would wait for the store before.
  GK_FN void store_if(bool wanted, T* to) const { ptx::store_if(wanted, to, words); }
};

}  // namespace gk
