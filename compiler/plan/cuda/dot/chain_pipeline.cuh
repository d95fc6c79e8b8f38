// A chain on mma or fma. A block computes one tile, and all its threads load and multiply. Each right operand is loaded
// while the other is multiplied.
#pragma once
#include "gk/dot/chain.cuh"
#include "gk/dot/pipeline.cuh"

namespace gk {

template <class Grid, class Plan, class Multiplier>
GK_FN void run_pipeline_chain(const Args& args) {
  using Inner = typename Plan::Inner;
  using Outer = typename Plan::Outer;
  using Epilogue = typename Plan::Epilogue;
  using State = Chain<Grid, Plan>;
  using T = typename Plan::T;
  constexpr bool IN_REGISTERS = is_half<T> && same<Multiplier, Mma>;
  const u32 rows = ptx::shared_base(), inner = rows + Inner::LEFT_BYTES, outer = inner + Inner::RIGHT_BYTES;
  const u32 factors = outer + Outer::RIGHT_BYTES, thread = ptx::thread() % (128 * Plan::GROUPS), index = thread / 128;
  const Group group{int(index), index * 64 * Plan::M_TILES, rows + index * Epilogue::STAGING_BYTES, thread % 128};
  ptx::follow_previous_kernel();
  const ChainTile<Grid, Plan> tile(args, ptx::block(), 0);
  State state(group);

  const auto load_inner = [&](int done) GK_INLINED {
    Inner::run([&](auto product, int)
                   GK_INLINED { product.template load<Grid, false>(inner, 0, tile.at(done), 0, thread); });
  };
  const auto await_loads = []() GK_INLINED {
    ptx::commit_copies();
    ptx::wait_for_copies<0>();
    ptx::sync_block();
  };
  if (tile.stretches > 0) {
    Inner::run([&](auto product, int)
                   GK_INLINED { product.template load<Grid, true>(rows, 0, tile.point, 0, thread); });
    load_inner(0);
  }
#pragma unroll 1
  for (int done = 0; done < tile.stretches; done++) {
    const Point stretch = tile.at(done);
    await_loads();
    Outer::run([&](auto product, int) GK_INLINED {
      product.template load<Grid, false>(outer, 0, stretch, stretch.at[Plan::STRETCH] * product.STEPS, thread);
    });
    state.fetch(stretch);
    Inner::run([&](auto product, int k) GK_INLINED {
      state.scores[k].clear();
#pragma unroll
      for (int step = 0; step < product.STEPS; step++) {
        const u32 left = product.left_at(rows, step), right = product.right_at(inner, step);
        // An exponential turns a score's absolute error into a relative one.
        if constexpr (same<Multiplier, Fma>)
          Fma::multiply_in_slices<decltype(product)>(state.scores[k], left, right, group);
        else
          Multiplier::template multiply<decltype(product)>(state.scores[k], left, right, group);
      }
    });

    await_loads();
    if (done + 1 < tile.stretches) load_inner(done + 1);
    state.fold(tile, stretch);
    state.rescale();
    typename State::Words words;
    if constexpr (IN_REGISTERS) state.round(words);
    if constexpr (!IN_REGISTERS)
      Outer::run([&](auto product, int k) GK_INLINED {
        using Left = typename decltype(product)::Left;
        auto& own = state.factors[k];
#pragma unroll
        for (int i = 0; i < Plan::M_TILES * own.COLUMNS / 4; i++) {
          const int m_tile = i / (own.COLUMNS / 4), eighth = i % (own.COLUMNS / 4) / 2, half = i % 2;
          const u32 row = group.row + 64 * m_tile + own.row(group.thread, half),
                    column = own.column(group.thread, eighth);
          const u32 at = product.left_at(factors, 8 * eighth / Left::DEPTH) + Left::offset(row, column % Left::DEPTH);
          ptx::shared<Packet<T, 2>>(at) = Packet<T, 2>::of(own.pair(m_tile, eighth, half));
        }
      });
    if (tile.clear(stretch, outer, thread, 128 * Plan::GROUPS) || !IN_REGISTERS) ptx::sync_block();
    Outer::run([&](auto product, int k) GK_INLINED {
#pragma unroll
      for (int step = 0; step < product.STEPS; step++) {
        const auto multiply = [&](const auto& left) GK_INLINED {
          Multiplier::template multiply<decltype(product)>(state.products[k], left, product.right_at(outer, step),
                                                           group);
        };
        if constexpr (IN_REGISTERS)
          multiply([&](int slice, int m_tile) GK_INLINED { return words.at[k][m_tile][4 * step + slice]; });
        else
          multiply(product.left_at(factors, step));
      }
    });
  }

  // Staging reuses the operands' memory.
  if constexpr (Epilogue::STAGING_BYTES > 0) ptx::sync_block();
  Epilogue epilogue;
  state.finish(epilogue, tile);
  epilogue.finish(group);
}

}  // namespace gk
