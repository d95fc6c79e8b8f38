// Three ways to copy a 64x64 tensor of f16, for `faults.rs` to spoil. Every block makes the whole copy.
#define GK_INDEX int
#define GK_MAPS 2
#define GK_VIEWS 2
#include "gk/packet.cuh"
#include "gk/ptx_sm90.cuh"

using namespace gk;
using Unit = Packet<f16, 8>;

GK_FN void by_packets(const Args&, const f16* from, f16* to) {
  for (u32 unit = ptx::thread(); unit < 512; unit += 128) Unit::load(from + 8 * unit).store(to + 8 * unit);
}

GK_FN void by_async_copies(const Args&, const f16* from, f16* to) {
  const u32 base = ptx::shared_base(), thread = ptx::thread();
  for (u32 i = thread; i < 512; i += 128) ptx::copy_async<16>(base + 16 * i, from + 8 * i, true);
  ptx::commit_copies();
  ptx::wait_for_copies<0>();
  ptx::sync_block();  // Copies have landed.
  for (u32 i = 127 - thread; i < 512; i += 128) ptx::shared<Unit>(base + 16 * i).store(to + 8 * i);
}

GK_FN u32 swizzled(u32 row, u32 column) { return row * 128 + (2 * column ^ row % 8 * 16); }

// The identity matrix times the tensor.
GK_FN void by_multiplying(const Args& args, const f16*, f16*) {
  const u32 base = ptx::shared_base(), identity = base + 8192, barrier = base + 16384, thread = ptx::thread();
  if (thread == 0) {
    ptx::barrier_init(barrier, 1);
    ptx::fence_async();
    ptx::barrier_expect(barrier, 8192);
    ptx::load_box(base, &args.maps[0], barrier, {0, 0});
  }
  for (u32 i = thread; i < 4096; i += 128)
    ptx::shared<f16>(identity + swizzled(i / 64, i % 64)) = ptx::round_to_f16(i / 64 == i % 64);
  ptx::fence_async();  // For the identity.
  ptx::sync_block();
  ptx::barrier_wait(barrier, 0);

  const auto describe = [](u32 address) { return address >> 4 | 64ull << 32 | 1ull << 62; };
  f32 total[32] = {};
  ptx::wgmma_begin();
  for (int k = 0; k < 4; k++)
    ptx::wgmma<f16, false, true>(total, describe(identity + 32 * k), describe(base + 2048 * k));
  ptx::wgmma_commit();
  ptx::wgmma_wait<0>();
  ptx::sync_group(0);  // Every warp has read the operands.

  // The operands are free now, so a kernel may overwrite them with anything.
  for (u32 i = thread; i < 2048; i += 128) ptx::shared<u32>(identity + 4 * i) = ~0u;
  for (int i = 0; i < 32; i += 2) {
    const u32 row = thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8, column = i / 4 * 8 + thread % 4 * 2;
    ptx::shared<u32>(base + swizzled(row, column)) = ptx::round_pair<f16>(total[i], total[i + 1]);
  }
  ptx::fence_async();
  ptx::sync_block();
  if (thread != 0) return;
  ptx::store_box(&args.maps[1], base, {0, 0});
  ptx::wait_for_stores<0>();
}

extern "C" __global__ void __launch_bounds__(128, 1) copy(const __grid_constant__ gk::Args args) {
  ptx::follow_previous_kernel();
  SPECIMEN(args, ptx::global<f16>(args.buffers[0]), ptx::global<f16>(args.buffers[1]));
}
