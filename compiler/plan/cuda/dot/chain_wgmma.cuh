// A chain on wgmma. Blocks stay for many tiles. One warp loads with the TMA: a tile's rows once, and the two right
// operands of each stretch into rings of their own.
//
// A group multiplies the scores of one stretch and the factors of the one before together. It folds those scores while
// the second multiply still runs:
//
//   tensor cores   | scores 1 | products 0 |          | scores 2 | products 1 |
//   the group                 | fold 1        | rescale           | fold 2 ..
//
// With PAIRED a block takes a long and a short tile together.
// With TAKE_TURNS the groups start their multiplies in a fixed order, so that one folds while another multiplies.
#pragma once
#include "gk/dot/chain.cuh"
#include "gk/dot/ring.cuh"
#include "gk/dot/tma.cuh"

namespace gk {

template <class Grid, class Plan>
class WgmmaChain {
  using Inner = typename Plan::Inner;
  using Outer = typename Plan::Outer;
  using Epilogue = typename Plan::Epilogue;
  using Work = ChainTile<Grid, Plan>;
  using State = Chain<Grid, Plan>;
  static constexpr int GROUPS = Plan::GROUPS;

  const Args& args;
  Ring<Plan::ROW_STAGES, Inner::LEFT_BYTES> rows;
  Ring<Plan::STAGES, Inner::RIGHT_BYTES> inner;
  Ring<Plan::STAGES, Outer::RIGHT_BYTES> outer;
  u32 staging, order_barriers, turn;

  template <class Body>
  GK_FN void for_each_tile(const Body& body) {
#pragma unroll 1
    for (Index index = ptx::block(); index < Work::count(args); index += ptx::blocks())
#pragma unroll 1
      for (int member = 0; member <= Plan::PAIRED; member++) {
        const Work tile(args, index, member);
        if (tile.exists) body(tile);
      }
  }

  template <class Products, bool LEFT, class R>
  static GK_FN void fill(R& ring, const Point& tile, int stretch) {
    ring.wait_until_emptied();
    if (ptx::elect()) {
      ptx::barrier_expect(ring.filled(), LEFT ? Products::LEFT_BYTES : Products::RIGHT_BYTES);
      Products::run([&](auto product, int) GK_INLINED {
        product.template load<Grid, LEFT>(ring.buffer(), ring.filled(), tile, stretch * product.STEPS, 0);
      });
    }
    ring.advance();
  }

  GK_FN void load(const Work& tile) {
#pragma unroll 1
    for (int done = 0; done < tile.stretches + (tile.stretches > 0); done++) {
      if (done < tile.stretches) fill<Inner, false>(inner, tile.at(done), 0);
      if (done == 0)
        fill<Inner, true>(rows, tile.point, 0);
      else
        fill<Outer, false>(outer, tile.at(done - 1), tile.at(done - 1).at[Plan::STRETCH]);
    }
  }

  GK_FN void take_turn(const Group& group) {
    if constexpr (Plan::TAKE_TURNS) ptx::barrier_wait(order_barriers + 8 * group.index, turn ^= 1);
  }
  GK_FN void pass_turn(const Group& group) const {
    if (Plan::TAKE_TURNS && group.thread % 32 == 0)
      ptx::barrier_arrive(order_barriers + 8 * (group.index + 1 == GROUPS ? 0 : group.index + 1));
  }

  template <class R>
  static GK_FN void release(R& ring, const Group& group) {
    if (group.thread % 32 == 0) ptx::barrier_arrive(ring.emptied());
    ring.advance();
  }

  GK_FN void start_scores(State& state, const Group& group) {
    ptx::wgmma_begin();
    Inner::run([&](auto product, int k) GK_INLINED {
      using Left = typename decltype(product)::Left;
      using Right = typename decltype(product)::Right;
      const u64 a = describe<Left>(product.left_at(rows.buffer(), 0), group.row);
      const u64 b = describe<Right>(product.right_at(inner.buffer(), 0), 0);
      const auto multiply = [&](auto adds, int step, int slice) GK_INLINED {
#pragma unroll
        for (int m_tile = 0; m_tile < Plan::M_TILES; m_tile++)
          ptx::wgmma<typename Plan::T, Left::TRANSPOSED, Right::TRANSPOSED, bool(adds.value)>(
              state.scores[k].at[m_tile],
              a + ((step * Left::BYTES + Left::start_of(64 * m_tile)) >> 4) + slice * SLICE<Left>,
              b + (step * Right::BYTES >> 4) + slice * SLICE<Right>);
      };
      multiply(Known<0>(), 0, 0);
#pragma unroll
      for (int i = 1; i < product.STEPS * product.SLICES; i++)
        multiply(Known<1>(), i / product.SLICES, i % product.SLICES);
    });
    ptx::wgmma_commit();
  }

  GK_FN void await_outer(const Work& tile, int done, const Group& group) {
    outer.wait_until_filled();
    if (tile.clear(tile.at(done), outer.buffer(), group.thread, 128)) {
      ptx::fence_async();
      ptx::sync_group(group.index);
    }
  }

  GK_FN void start_products(State& state, const typename State::Words& words) {
    ptx::wgmma_begin();
    Outer::run([&](auto product, int k) GK_INLINED {
      using Right = typename decltype(product)::Right;
      const u64 b = describe<Right>(product.right_at(outer.buffer(), 0), 0);
#pragma unroll
      for (int i = 0; i < product.STEPS * 4; i++)
#pragma unroll
        for (int m_tile = 0; m_tile < Plan::M_TILES; m_tile++)
          ptx::wgmma<typename Plan::T, Right::TRANSPOSED>(state.products[k].at[m_tile], words.at[k][m_tile][i],
                                                          b + (i / 4 * Right::BYTES >> 4) + i % 4 * SLICE<Right>);
    });
    ptx::wgmma_commit();
  }

  template <class A, int COUNT>
  static GK_FN void pin_all(A (&accumulators)[COUNT]) {
#pragma unroll
    for (int k = 0; k < COUNT; k++) pin(accumulators[k]);
  }
  static GK_FN void pin_all(typename State::Words& words) {
#pragma unroll
    for (int i = 0; i < int(sizeof words / 4); i++) ptx::pin(((u32*)words.at)[i]);
  }

  GK_FN void sweep(State& state, const Work& tile, const Group& group) {
    typename State::Words words;
    // The body's loads start a whole multiply before they are used.
    const auto fetch_after = [&](int done) GK_INLINED { state.fetch(tile.at(min(done + 1, tile.stretches - 1))); };
    rows.wait_until_filled();
    inner.wait_until_filled();
    take_turn(group);
    start_scores(state, group);
    pass_turn(group);
    state.fetch(tile.at(0));
    ptx::wgmma_wait<0>();
    pin_all(state.scores);
    release(inner, group);
    state.template fold<true>(tile.at(0));
    fetch_after(0);
    state.round(words);

#pragma unroll 1
    for (int done = 1; done < tile.stretches; done++) {
      const Point stretch = tile.at(done);
      inner.wait_until_filled();
      await_outer(tile, done - 1, group);
      pin_all(state.products), pin_all(words);
      take_turn(group);
      start_scores(state, group);
      start_products(state, words);
      pass_turn(group);
      ptx::wgmma_wait<1>();
      pin_all(state.scores);
      release(inner, group);
      state.fold(tile, stretch);
      pin_all(state.factors);
      fetch_after(done);
      ptx::wgmma_wait<0>();
      pin_all(state.products), pin_all(words);
      release(outer, group);
      state.rescale();
      state.round(words);
    }

    release(rows, group);
    await_outer(tile, tile.stretches - 1, group);
    pin_all(state.products), pin_all(words);
    start_products(state, words);
    ptx::wgmma_wait<0>();
    pin_all(state.products), pin_all(words);
    release(outer, group);
  }

  GK_FN void compute(u32 index, u32 thread) {
    const Group group{int(index), index * 64 * Plan::M_TILES, staging + index * Epilogue::STAGING_BYTES, thread};
    Epilogue epilogue;
    turn = index != 0;
    for_each_tile([&](const Work& tile) GK_INLINED {
      epilogue.template start<Plan>(tile.point, group);
      State state(group);
      if (tile.stretches > 0) sweep(state, tile, group);
      state.finish(epilogue, tile);
    });
    epilogue.finish(group);
  }

 public:
  GK_FN explicit WgmmaChain(const Args& args) : args(args) {
    rows.buffers = ptx::uniform(ptx::shared_base());
    inner.buffers = rows.buffers + Plan::ROW_STAGES * Inner::LEFT_BYTES;
    outer.buffers = inner.buffers + Plan::STAGES * Inner::RIGHT_BYTES;
    staging = outer.buffers + Plan::STAGES * Outer::RIGHT_BYTES;
    rows.barriers = staging + GROUPS * Epilogue::STAGING_BYTES;
    inner.barriers = rows.barriers + rows.BARRIER_BYTES;
    outer.barriers = inner.barriers + inner.BARRIER_BYTES;
    order_barriers = outer.barriers + outer.BARRIER_BYTES;
  }

  GK_FN void run() {
    const u32 group = ptx::uniform(ptx::thread() / 128), thread = ptx::thread() % 128;
    if (ptx::thread() == 0) {
      rows.init(1, 4 * GROUPS), inner.init(1, 4 * GROUPS), outer.init(1, 4 * GROUPS);
      for (int i = 0; i < GROUPS; i++) ptx::barrier_init(order_barriers + 8 * i, 4);
      ptx::fence_async();
    } else if (ptx::thread() == 32) {
      Inner::run([&](auto product, int)
                     GK_INLINED { decltype(product)::Left::prepare(args), decltype(product)::Right::prepare(args); });
      Outer::run([&](auto product, int) GK_INLINED { decltype(product)::Right::prepare(args); });
      Epilogue::prepare(args);
    }
    ptx::sync_block();
    ptx::follow_previous_kernel();
    if (group == GROUPS) {
      if constexpr (Plan::GROUP_REGISTERS > 0) ptx::shrink_registers<Plan::LOADER_REGISTERS>();
      if (ptx::uniform(thread / 32) == 0) for_each_tile([&](const Work& tile) GK_INLINED { load(tile); });
    } else {
      if constexpr (Plan::GROUP_REGISTERS > 0) ptx::grow_registers<Plan::GROUP_REGISTERS>();
      compute(group, thread);
    }
  }
};

template <class Grid, class Plan>
GK_FN void run_wgmma_chain(const Args& args) {
  WgmmaChain<Grid, Plan>(args).run();
}

}  // namespace gk
