// Warpgroup multiplies. Each warp works out its own 16 rows when it waits for them.
#include "runner.h"

namespace machine {
namespace {

struct Multiply {
  const Form* form;
  u64 a, b;
};

// A thread's part in a multiply.
struct Registers {
  void* total;
  const u32* words;
};

struct Multiplier {
  InFlight<Registers> totals;
  bool fenced = false;
  u64 due = 0;
};

std::vector<Multiplier> multipliers;
// By warpgroup, the multiplies that its foremost thread has started. The others must start the same.
std::vector<Multiply> multiplies[8];

Multiplier& multiplier() {
  multipliers.resize(launch.threads);
  return multipliers[thread()];
}

// What a matrix descriptor says.
struct Matrix {
  u32 start, leading, stride;
  bool transposed, swizzled;

  Matrix(u64 descriptor, bool transposed)
      : start((descriptor & 0x3fff) << 4),
        leading((descriptor >> 16 & 0x3fff) << 4),
        stride((descriptor >> 32 & 0x3fff) << 4),
        transposed(transposed),
        swizzled(descriptor >> 62 & 1) {
    if (!transposed && (descriptor & ~0x3fff3fff3fffull) == 0) return;
    REQUIRE((descriptor & ~0x3fff3fff3fffull) == 1ull << 62,
            "the descriptor %#llx has more than addresses and the 128-byte swizzle", descriptor);
    REQUIRE(start % 128 + (transposed ? 128 : 32) <= 128, "a descriptor starts %u bytes into a line", start % 128);
  }

  // Visits the 16-byte units of some rows or columns, each with its first element's place: `outer`, and the `unit` of
  // the sum or, if transposed, the element of the sum.
  template <class Visit>
  void for_each_unit(int first, int count, Visit visit) const {
    for (int outer = first; outer < first + count; outer += transposed ? 8 : 1)
      for (int k = 0; k < (transposed ? 16 : 2); k++) {
        const u32 offset =
            transposed ? outer / 64 * leading + outer % 64 * 2 + k / 8 * stride + k % 8 * 128
                       : outer / 8 * stride + (swizzled ? outer % 8 * 128 + k * 16 : outer % 8 * 16 + k * leading);
        visit(swizzled ? swizzle(start + offset) : start + offset, outer - first, k);
      }
  }

  template <int COUNT>
  void read(Operand type, int first, int count, float (&to)[32][COUNT]) const {
    for_each_unit(first, count, [&](u32 address, int outer, int k) {
      float values[16];
      const int length = decode(type, shared_at(address, 16, 16), 4, values) - values;
      for (int i = 0; i < length; i++) (transposed ? to[k][outer + i] : to[k * length + i][outer]) = values[i];
    });
  }
};

void finish_multiply(const Multiply& multiply, Multiplier* const* lanes) {
  const Form& form = *multiply.form;
  float a[32][16], b[32][256], sums[16][256];
  Registers held[32];
  for (int lane = 0; lane < 32; lane++) held[lane] = lanes[lane]->totals.pop();
  if (!held[0].words) Matrix(multiply.a, form.transpose_a).read(form.type, thread() % 128 / 32 * 16, 16, a);
  for (int lane = 0; lane < 32 && held[0].words; lane++)
    for (int i = 0; i < 4; i++) {
      float pair[2];
      decode(form.type, held[lane].words + i, 1, pair);
      for (int k = 0; k < 2; k++) a[i / 2 * 8 + lane % 4 * 2 + k][lane / 4 + i % 2 * 8] = pair[k];
    }
  Matrix(multiply.b, form.transpose_b).read(form.type, 0, form.columns, b);
  for (int row = 0; row < 16; row++) {
    std::fill_n(sums[row], form.columns, 0);
    for (int k = 0; k < 8 * per_word(form.type); k++)
      for (int column = 0; column < form.columns; column++) sums[row][column] += a[k][row] * b[k][column];
  }
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < form.columns / 2; i++) {
      const float sum = sums[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2];
      accumulate(form.type, held[lane].total, i, sum, form.adds);
    }
}

void finish_due(Multiplier* const* lanes) {
  for (int lane = 0; lane < 32; lane++)
    REQUIRE(lanes[lane]->due == lanes[0]->due, "the lanes of a warp wait for different multiplies");
  while (lanes[0]->totals.finished < lanes[0]->due)
    finish_multiply(multiplies[thread() / 128][lanes[0]->totals.finished], lanes);
}

}  // namespace

void wgmma_begin() { multiplier().fenced = true; }

void wgmma(const Form& form, void* total, u64 a, const u32* words, u64 b) {
  Multiplier& mine = multiplier();
  REQUIRE(mine.fenced, "wgmma takes registers over with no wgmma_begin");
  std::vector<Multiply>& log = multiplies[thread() / 128];
  if (mine.totals.started() == log.size()) {
    const auto check = [](u32 address, int, int) { expect_fenced(address, "wgmma"); };
    if (!words) Matrix(a, form.transpose_a).for_each_unit(0, 64, check);
    Matrix(b, form.transpose_b).for_each_unit(0, form.columns, check);
    log.push_back({&form, a, b});
  }
  const Multiply& logged = log[mine.totals.started()];
  REQUIRE(logged.form == &form && logged.a == a && logged.b == b, "wgmma's operands differ across its warpgroup");
  mine.totals.operations.push_back({total, words});
}

void wgmma_commit() { multiplier().totals.commit(); }

void wgmma_wait(u32 pending) {
  Multiplier& mine = multiplier();
  mine.due = mine.totals.due(pending);
  meet_warp<Multiplier, finish_due>("wgmma_wait", mine);
  mine.fenced &= pending > 0;
}

void finish_multiplies() {
  for (size_t i = 0; i < multipliers.size(); i++)
    REQUIRE(multipliers[i].totals.finished == multiplies[i / 128].size(),
            "thread %zu of block %u ends before its warpgroup's multiplies", i, block());
  multipliers.clear();
  for (auto& log : multiplies) log.clear();
}

}  // namespace machine
