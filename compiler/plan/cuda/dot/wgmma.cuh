// The wgmma schedule. Blocks stay for many tiles. Their last warps load steps into a ring of stages, while the
// warpgroups before them multiply and store.
//
// Beside the constants of every dot, a plan has:
//   PING_PONG    each of two groups has tiles of its own, so that one multiplies while the other stores
//   PATCHES       the patches that shared memory holds
//   DRAINS        a patch is released as soon as it has been read, rather than once the next has been started on
//   UNROLL        how many steps to unroll
//   LEFT_STAYS, RIGHT_STAYS   the steps of an operand that all of a block's tiles share, and so is loaded once; or 0
//   LEFT_AHEAD, RIGHT_AHEAD   the steps of an operand to bring to the L2 cache while the kernel before still runs
//   PROMOTES      each step is summed apart and then added to the totals, since the tensor cores truncate their sums
//   LOADER_REGISTERS, GROUP_REGISTERS   how to share the registers out, or 0 to leave them even
#pragma once
#include "gk/dot/converted.cuh"
#include "gk/dot/fold.cuh"
#include "gk/dot/gate.cuh"
#include "gk/dot/patch.cuh"
#include "gk/dot/repair.cuh"
#include "gk/dot/ring.cuh"
#include "gk/dot/split.cuh"
#include "gk/dot/stacked.cuh"
#include "gk/dot/staged.cuh"
#include "gk/dot/interleaved.cuh"
#include "gk/dot/transformed.cuh"

namespace gk {

template <class Grid, class Plan>
class WgmmaSchedule {
  using Left = typename Plan::Left;
  using Right = typename Plan::Right;
  using Epilogue = typename Plan::Epilogue;
  using Work = Tile<Grid, Plan>;
  static constexpr int GROUPS = Plan::GROUPS, LEFT_BYTES = Plan::LEFT_STAYS ? 0 : Left::BYTES;
  static constexpr int STAGE_BYTES = LEFT_BYTES + (Plan::RIGHT_STAYS ? 0 : Right::BYTES);
  static constexpr int STAYING_BYTES = Plan::LEFT_STAYS * Left::BYTES + Plan::RIGHT_STAYS * Right::BYTES;
  static constexpr int PATCH_BYTES = Left::PATCH_BYTES + Right::PATCH_BYTES,
                       TMA_BYTES = Left::TMA_BYTES + Right::TMA_BYTES;
  static constexpr bool COPIES = Left::COPIES || Right::COPIES, WRITES = Left::WRITES || Right::WRITES;
  static constexpr bool PING_PONG = Plan::PING_PONG, CHANGES_PATCHES = Left::CHANGES_PATCHES || Right::CHANGES_PATCHES;
  static constexpr bool WRITES_PATCHES = Left::WRITES_PATCHES || Right::WRITES_PATCHES;
  // Whether the loading threads round what they load to TF32. They do so LAG steps later, once their copies have
  // landed.
  static constexpr bool ROUNDS = same<typename Plan::T, f32> && (COPIES || WRITES);
  static constexpr int LAG = !COPIES ? 0 : Plan::STAGES < 6 ? Plan::STAGES / 2 : 3;
  static_assert(!(WRITES_PATCHES || CHANGES_PATCHES) || !(COPIES || WRITES), "the same threads would do both");
  using Windowed = If<(Left::PATCH_BYTES > 0), Left, Right>;

  const Args& args;
  Ring<Plan::STAGES, STAGE_BYTES> stages;
  Ring<Plan::PATCHES, PATCH_BYTES> patches;
  u32 staying, staging, order_barriers;

  // The barrier for a patch that is ready to be changed.
  GK_FN u32 landed(u32 slot) const { return order_barriers + 16 + 8 * slot; }

  // Beside a patch, an operand that stays leaves nothing to stage after a block's first tile.
  static GK_FN bool has_stages(const Work& tile) { return STAGE_BYTES > 0 || tile.index == Index(ptx::block()); }

  // Where a step of each operand lies.
  GK_FN u32 left_at(Index step) const { return Plan::LEFT_STAYS ? staying + step * Left::BYTES : stages.buffer(); }
  GK_FN u32 right_at(Index step) const {
    return Plan::RIGHT_STAYS ? staying + step * Right::BYTES : stages.buffer() + LEFT_BYTES;
  }

  // The steps that a loading thread has asked for, but not yet rounded and handed over.
  struct Backlog {
    Ring<Plan::STAGES, STAGE_BYTES> oldest;
    u32 staying, count = 0, staying_done = 0;

    template <int KEPT>
    GK_FN void shorten_to(u32 thread) {
      if constexpr (COPIES) ptx::wait_for_copies<KEPT>();
#pragma unroll 1
      for (; count > KEPT; count--, oldest.advance()) {
        if constexpr (!Plan::LEFT_STAYS) Left::round(oldest.buffer(), thread);
        if constexpr (!Plan::RIGHT_STAYS) Right::round(oldest.buffer() + LEFT_BYTES, thread);
        if (staying_done < Plan::LEFT_STAYS) Left::round(staying + staying_done++ * Left::BYTES, thread);
        if (staying_done < Plan::RIGHT_STAYS) Right::round(staying + staying_done++ * Right::BYTES, thread);
        ptx::fence_async();
        ptx::barrier_arrive(oldest.filled());
      }
    }
  };

  // All of a loading warp runs this, and one lane of the first asks the TMA.
  GK_FN void load(u32 thread) {
    const bool leads = ptx::uniform(thread / 32) == 0;
    if (!leads) {
      if constexpr (WRITES_PATCHES) write_patches(thread - 32);
      if constexpr (CHANGES_PATCHES) change_patches(thread);
      if constexpr (!COPIES && !WRITES) return;
    }
    Left left;
    Right right;
    Backlog backlog{stages, staying};
    for (Index index = ptx::block(); index < Work::count(args); index += ptx::blocks()) {
      Work tile(args, index);
      const bool is_first = index == Index(ptx::block());
      const bool with_left = !Plan::LEFT_STAYS || is_first, with_right = !Plan::RIGHT_STAYS || is_first;
      if (!leads && !has_stages(tile)) break;
      if (with_left) left.start(tile.point, thread);
      if (with_right) right.start(tile.point, thread);
#pragma unroll 1
      for (Index step = 0; step < tile.steps; step++, tile.advance(), stages.advance()) {
        if constexpr (PATCH_BYTES > 0 && !WRITES_PATCHES) {
          if (leads && Windowed::Shape::starts(tile.step)) {
            if constexpr (Windowed::PREFETCHES) Windowed::prefetch_patch(next_patch(tile));
            // The patch's place may not come free before those steps are multiplied.
            if constexpr (ROUNDS) backlog.template shorten_to<0>(thread);
            patches.wait_until_emptied();
            const u32 barrier = CHANGES_PATCHES ? landed(patches.slot) : patches.filled();
            windowed(left, right).load_patch(patches.buffer(), barrier, tile.point, tile.step, thread);
            patches.advance();
          }
        }
        if (!has_stages(tile)) continue;
        stages.wait_until_emptied();
        const u32 barrier = stages.filled();
        const auto fill = [&](bool by_tma) GK_INLINED {
          if (with_left && (Left::TMA_BYTES > 0) == by_tma)
            left.template load<Grid>(left_at(step), barrier, tile.point, tile.step, thread);
          if (with_right && (Right::TMA_BYTES > 0) == by_tma)
            right.template load<Grid>(right_at(step), barrier, tile.point, tile.step, thread);
        };
        if (TMA_BYTES > 0 && leads && ptx::elect()) {
          ptx::barrier_expect(barrier, with_left * Left::TMA_BYTES + with_right * Right::TMA_BYTES);
          fill(true);
        }
        fill(false);
        if constexpr (ROUNDS) {
          if constexpr (COPIES) ptx::commit_copies();
          backlog.count++;
          backlog.template shorten_to<LAG>(thread);
          continue;
        }
        if constexpr (COPIES) ptx::barrier_arrive_after_copies(barrier);
        if constexpr (WRITES) {
          ptx::fence_async();
          ptx::barrier_arrive(barrier);
        }
      }
    }
    if constexpr (ROUNDS) backlog.template shorten_to<0>(thread);
    if constexpr (COPIES) {
      ptx::commit_copies();
      ptx::wait_for_copies<0>();
    }
  }

  // The block's first tile with steps, from `tile` on, or else its last.
  GK_FN Work with_steps(Work tile) const {
    while (tile.steps == 0 && tile.index + ptx::blocks() < Work::count(args))
      tile = Work(args, tile.index + ptx::blocks());
    return tile;
  }

  // From the start of one patch to that of the block's next. After the last it has no steps.
  GK_FN Work next_patch(Work tile) const {
    tile.step.digits[Plan::Steps::RUNS - 1]++;
    if (!Plan::Steps::contains(tile.point, tile.step)) tile.steps = 0;
    return with_steps(tile);
  }

  // The multiplying threads fence these writes, since here a fence would wait for the loads that are on their way.
  GK_FN void write_patches(u32 thread) {
    Windowed loader;
    Work tile = with_steps(Work(args, ptx::block()));
    loader.begin(tile, thread);
    for (; tile.steps > 0; patches.advance()) {
      const Work next = next_patch(tile);
      patches.wait_until_emptied();
      loader.write(patches.buffer(), tile, next, thread);
      ptx::barrier_arrive(patches.filled());
      tile = next;
    }
  }

  GK_FN void change_patches(u32 thread) {
    for (Work tile = with_steps(Work(args, ptx::block())); tile.steps > 0; tile = next_patch(tile), patches.advance()) {
      ptx::barrier_wait(landed(patches.slot), patches.lap);
      Windowed::template change<Grid>(patches.buffer(), tile.point, tile.step, thread);
      ptx::fence_async();
      ptx::barrier_arrive(patches.filled());
    }
  }

  // The L2 cache is coherent, so this is safe even if the kernel before is still storing to that memory.
  template <class From, int STEPS>
  GK_FN void prefetch_first_steps() const {
    if constexpr (STEPS > 0 && !Plan::Probe::LOADS) {
      Work tile(args, ptx::block());
      From loader;
      loader.start(tile.point, 0);
#pragma unroll 1
      for (Index step = 0; step < min(tile.steps, Index(STEPS)); step++, tile.advance())
        loader.prefetch(tile.point, tile.step);
    }
  }

  static GK_FN const Windowed& windowed(const Left& left, const Right& right) {
    if constexpr (Left::PATCH_BYTES > 0)
      return left;
    else
      return right;
  }

  template <class From>
  GK_FN u64 describe_step(const Work& tile, u32 address, u32 outer) const {
    if constexpr (From::PATCH_BYTES > 0) address = patches.buffer() + From::Shape::tap_offset(tile.point, tile.step);
    return describe<From>(address, outer);
  }

  // Ends once the step before this one has been read.
  static GK_FN void multiply_step(Accumulators<Plan>& totals, const u64 (&a)[Plan::M_TILES], u64 b) {
    using T = typename Plan::T;
    Accumulators<Plan> part;
    auto& sums = Plan::PROMOTES ? part : totals;
    ptx::wgmma_begin();
    if constexpr (Plan::PROMOTES)
#pragma unroll
      for (int m_tile = 0; m_tile < Plan::M_TILES; m_tile++)
        ptx::wgmma<T, Left::TRANSPOSED, Right::TRANSPOSED, false>(part.at[m_tile], a[m_tile], b);
#pragma unroll
    for (int slice = Plan::PROMOTES; slice < Plan::SLICES; slice++)
#pragma unroll
      for (int m_tile = 0; m_tile < Plan::M_TILES; m_tile++)
        ptx::wgmma<T, Left::TRANSPOSED, Right::TRANSPOSED>(sums.at[m_tile], a[m_tile] + slice * SLICE<Left>,
                                                           b + slice * SLICE<Right>);
    ptx::wgmma_commit();
    if constexpr (!Plan::PROMOTES) {
      ptx::wgmma_throttle();
    } else {
      ptx::wgmma_wait<0>();
      pin(part);
#pragma unroll
      for (int m_tile = 0; m_tile < Plan::M_TILES; m_tile++)
#pragma unroll
        for (int i = 0; i < part.COLUMNS / 2; i++) totals.at[m_tile][i] += part.at[m_tile][i];
    }
  }

  GK_FN void multiply(Work& tile, Accumulators<Plan>& totals, const Group& group) {
    const bool signals = group.thread % 32 == 0;
    // The barriers of the buffers that the multiply in flight still reads, or 0.
    u32 held_stage = 0, held_patch = 0;
    const auto release = [&]() GK_INLINED {
      if (signals && held_stage) ptx::barrier_arrive(held_stage);
      if (PATCH_BYTES > 0 && signals && held_patch) ptx::barrier_arrive(held_patch);
    };
    pin(totals);
#pragma unroll Plan::UNROLL
    for (Index step = 0; step < tile.steps; step++) {
      if constexpr (PATCH_BYTES > 0)
        if (Windowed::Shape::starts(tile.step)) {
          patches.wait_until_filled();
          if constexpr (WRITES_PATCHES) ptx::fence_async();
        }
      if (has_stages(tile)) {
        stages.wait_until_filled();
        if constexpr (COPIES && !ROUNDS) ptx::fence_async();
      }
      u64 a[Plan::M_TILES];
#pragma unroll
      for (int m_tile = 0; m_tile < Plan::M_TILES; m_tile++)
        a[m_tile] = describe_step<Left>(tile, left_at(step), group.row + 64 * m_tile);
      const u64 b = describe_step<Right>(tile, right_at(step), 0);
      multiply_step(totals, a, b);
      release();
      if (has_stages(tile)) {
        held_stage = stages.emptied();
        stages.advance();
      }
      if constexpr (PATCH_BYTES > 0) {
        tile.advance();
        held_patch = Windowed::Shape::starts(tile.step) ? patches.emptied() : 0;
        if (held_patch) patches.advance();
        if (Plan::DRAINS && held_patch && step + 1 < tile.steps) {
          ptx::wgmma_wait<0>();
          release();
          held_stage = held_patch = 0;
        }
      }
    }
    if (PING_PONG && signals) ptx::barrier_arrive(order_barriers + 8 * (group.index ^ 1));
    ptx::wgmma_wait<0>();
    pin(totals);
    release();
  }

  // Steps over the buffers of the other group's tile.
  GK_FN void skip(Index index) {
    const Work tile(args, index);
    stages.skip(tile.steps);
    if constexpr (PATCH_BYTES > 0) patches.skip(tile.steps > 0 ? Plan::Patches::get(tile.point) : 0);
  }

  GK_FN void compute(u32 index, u32 thread) {
    const u32 row = PING_PONG ? 0 : index * 64 * Plan::M_TILES;
    const Group group{int(index), row, staging + index * Epilogue::STAGING_BYTES, thread};
    const Index apart = ptx::blocks(), first = ptx::block() + (PING_PONG ? index * apart : 0);
    Epilogue epilogue;
    u32 turn = index ^ 1;
    for (Index at = first; at < Work::count(args); at += PING_PONG ? 2 * apart : apart, turn ^= 1) {
      Work tile(args, at);
      if (tile.is_wanted) epilogue.template start<Plan>(tile.point, group);
      Accumulators<Plan> totals;
      totals.clear();
      if constexpr (PING_PONG) {
        if (at >= apart) skip(at - apart);
        ptx::barrier_wait(order_barriers + 8 * index, turn);
      }
      multiply(tile, totals, group);
      if (!tile.is_wanted) continue;
      if constexpr (Plan::REPAIRS) repair(tile, totals, group);
      epilogue.run(tile, totals, group);
    }
    epilogue.finish(group);
  }

 public:
  GK_FN explicit WgmmaSchedule(const Args& args) : args(args) {
    // Left to itself, the compiler would ask for this address again in every step.
    stages.buffers = ptx::uniform(ptx::shared_base());
    patches.buffers = stages.buffers + Plan::STAGES * STAGE_BYTES;
    staying = patches.buffers + Plan::PATCHES * PATCH_BYTES;
    staging = staying + STAYING_BYTES;
    stages.barriers = staging + GROUPS * Epilogue::STAGING_BYTES;
    patches.barriers = stages.barriers + stages.BARRIER_BYTES;
    order_barriers = patches.barriers + patches.BARRIER_BYTES;
  }

  GK_FN void run() {
    const u32 group = ptx::uniform(ptx::thread() / 128), thread = ptx::thread() % 128;
    if (ptx::thread() == 0) {
      constexpr int WARPS = PING_PONG ? 4 : 4 * GROUPS;
      stages.init((TMA_BYTES > 0) + 128 * (ROUNDS ? 1 : COPIES + WRITES), WARPS);
      patches.init(WRITES_PATCHES || CHANGES_PATCHES ? PATCH_THREADS : 1, WARPS);
      for (int i = 0; i < CHANGES_PATCHES * Plan::PATCHES; i++) ptx::barrier_init(landed(i), 1);
      ptx::barrier_init(order_barriers, 4);
      ptx::barrier_init(order_barriers + 8, 4);
      ptx::fence_async();
    } else if (ptx::thread() == 32) {
      Left::prepare(args);
      Right::prepare(args);
      Epilogue::prepare(args);
    }
    ptx::sync_block();
    if (ptx::uniform(ptx::thread() / 32) == 4 * GROUPS && ptx::elect()) {
      prefetch_first_steps<Left, Plan::LEFT_AHEAD>();
      prefetch_first_steps<Right, Plan::RIGHT_AHEAD>();
    }
    ptx::follow_previous_kernel();
    if (group == GROUPS) {
      if constexpr (Plan::GROUP_REGISTERS > 0) ptx::shrink_registers<Plan::LOADER_REGISTERS>();
      load(thread);
    } else {
      if constexpr (Plan::GROUP_REGISTERS > 0) ptx::grow_registers<Plan::GROUP_REGISTERS>();
      compute(group, thread);
    }
  }
};

template <class Grid, class Plan>
GK_FN void run_wgmma(const Args& args) {
  WgmmaSchedule<Grid, Plan>(args).run();
}

}  // namespace gk
