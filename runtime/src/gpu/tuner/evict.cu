// Empties the L2 cache by reading a larger buffer. Writing one would leave dirty lines for the timed kernel to pay for.

struct alignas(64) Args {
  const uint4* begin;
  const uint4* end;
  unsigned* never;  // Null, which the compiler cannot know, so it keeps the loads.
};

extern "C" __global__ void gk_evict(Args args) {
  unsigned bits = 0;
#pragma unroll 4
  for (const uint4* at = args.begin + blockIdx.x * blockDim.x + threadIdx.x; at < args.end;
       at += gridDim.x * blockDim.x) {
    const uint4 value = *at;
    bits ^= value.x ^ value.y ^ value.z ^ value.w;
  }
  if (bits == 0x5eed && args.never) *args.never = bits;
}
