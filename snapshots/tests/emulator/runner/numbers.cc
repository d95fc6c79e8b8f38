// Conversions between float types.
#include <cmath>

#include "runner.h"

namespace machine {
namespace {

template <class To, class From>
To bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

constexpr u16 CANONICAL_NAN = 0x7fff;

// Moves an exponent from the bias of f16 to that of f32.
constexpr float REBIAS = 0x1p112f;

}  // namespace

float widen_f16(u16 bits) {
  const u32 sign = u32(bits & 0x8000) << 16, rest = u32(bits & 0x7fff) << 13;
  return (bits & 0x7c00) == 0x7c00 ? bits_as<float>(sign | rest | 0x7f800000) : bits_as<float>(sign | rest) * REBIAS;
}

u16 round_to_f16(float value) {
  if (value != value) return CANONICAL_NAN;
  const u16 sign = std::signbit(value) << 15;
  if (std::fabs(value) >= 65520) return sign | 0x7c00;
  const float unit = std::ldexp(1.f, std::max(std::ilogb(value), -14) - 10);
  return sign | bits_as<u32>(std::nearbyint(std::fabs(value) / unit) * unit / REBIAS) >> 13;
}

u16 round_to_bf16(float value) {
  const u32 bits = bits_as<u32>(value);
  return value != value ? CANONICAL_NAN : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

u32 round_to_tf32(u32 bits) {
  const float value = bits_as<float>(bits);
  return (value != value ? 0x7fffffff : bits + 0x1000) & 0xffffe000;
}

float round_towards_zero(double value) {
  const float nearest = value;
  return std::fabs(nearest) > std::fabs(value) ? std::nextafter(nearest, 0.f) : nearest;
}

int per_word(Operand type) { return type == Operand::TF32 ? 1 : type == Operand::I8 || type == Operand::U8 ? 4 : 2; }

// An f32 holds the sum of one instruction's integer products exactly.
void accumulate(Operand type, void* totals, int i, float sum, bool adds) {
  if (per_word(type) == 4)
    ((u32*)totals)[i] = (adds ? ((u32*)totals)[i] : 0) + int(sum);
  else
    ((float*)totals)[i] = (adds ? ((float*)totals)[i] : 0) + sum;
}

float* decode(Operand type, const void* words, int count, float* to) {
  for (int i = 0; i < count; i++) {
    u32 word;
    memcpy(&word, (const char*)words + 4 * i, 4);
    if (type == Operand::TF32) {
      // The card would truncate an operand that nothing has rounded. NaN makes that show.
      *to++ = word & 0x1fff ? NAN : bits_as<float>(word);
    } else if (per_word(type) == 4) {
      for (int shift = 0; shift < 32; shift += 8)
        *to++ = type == Operand::I8 ? int((signed char)(word >> shift)) : int(word >> shift & 0xff);
    } else {
      *to++ = type == Operand::F16 ? widen_f16(word) : bits_as<float>(word << 16);
      *to++ = type == Operand::F16 ? widen_f16(word >> 16) : bits_as<float>(word & 0xffff0000);
    }
  }
  return to;
}

}  // namespace machine
