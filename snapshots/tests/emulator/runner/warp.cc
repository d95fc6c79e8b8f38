// Instructions that the lanes of a warp run together.
#include "runner.h"

namespace machine {
namespace {

struct Shuffle {
  u32 given, from_lane, taken;
};

void exchange(Shuffle* const* lanes) {
  for (int lane = 0; lane < 32; lane++) lanes[lane]->taken = lanes[lanes[lane]->from_lane % 32]->given;
}

// A lane names one row of one 8x8 matrix, and holds two neighbours of each matrix.
struct Matrices {
  u32 row;
  u16 pairs[4][2];
  bool transpose;
};

template <bool STORE>
void move_matrices(Matrices* const* lanes) {
  for (int matrix = 0; matrix < 4; matrix++)
    for (int row = 0; row < 8; row++) {
      u16* line = (u16*)access_shared(lanes[8 * matrix + row]->row, 16, 16);
      for (int column = 0; column < 8; column++) {
        const int element = lanes[0]->transpose ? 8 * column + row : 8 * row + column;
        u16& held = lanes[element / 2]->pairs[matrix][element % 2];
        STORE ? line[column] = held : held = line[column];
      }
    }
}

struct Fragments {
  Operand type;
  void* total;
  const u32* a;
  u32 b[2];
};

// In every shape, a lane's words are word `lane % 4` of 16 bytes of depth, in row or column `lane / 4`.
void multiply_fragments(Fragments* const* lanes) {
  const Operand type = lanes[0]->type;
  float a[16][32], b[8][32];
  for (int lane = 0; lane < 32; lane++)
    for (int half = 0; half < 2; half++) {
      const int depth = (4 * half + lane % 4) * per_word(type);
      decode(type, &lanes[lane]->a[2 * half], 1, &a[lane / 4][depth]);
      decode(type, &lanes[lane]->a[2 * half + 1], 1, &a[lane / 4 + 8][depth]);
      decode(type, &lanes[lane]->b[half], 1, &b[lane / 4][depth]);
    }
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < 4; i++) {
      float sum = 0;
      for (int k = 0; k < 8 * per_word(type); k++) sum += a[lane / 4 + i / 2 * 8][k] * b[lane % 4 * 2 + i % 2][k];
      accumulate(type, lanes[lane]->total, i, sum, true);
    }
}

}  // namespace

u32 shuffle(u32 value, u32 from_lane) {
  Shuffle mine{value, from_lane, 0};
  meet_warp<Shuffle, exchange>("a shuffle", mine);
  return mine.taken;
}

u32 uniform(u32 value) {
  REQUIRE(shuffle(value, 0) == value, "a value that is called uniform differs across its warp");
  return value;
}

bool elect() {
  meet_warp("elect", nullptr, [](void* const*) {});
  return thread() % 32 == 0;
}

void load_matrices(u32* to, u32 row, bool transpose) {
  Matrices mine{row, {}, transpose};
  meet_warp<Matrices, move_matrices<false>>("load_matrices", mine);
  memcpy(to, mine.pairs, sizeof mine.pairs);
}

void store_matrices(u32 row, const u32* from, bool transpose) {
  Matrices mine{row, {}, transpose};
  memcpy(mine.pairs, from, sizeof mine.pairs);
  meet_warp<Matrices, move_matrices<true>>("store_matrices", mine);
}

void mma(Operand type, void* total, const u32* a, u32 b0, u32 b1) {
  Fragments mine{type, total, a, {b0, b1}};
  meet_warp<Fragments, multiply_fragments>("mma", mine);
}

}  // namespace machine
