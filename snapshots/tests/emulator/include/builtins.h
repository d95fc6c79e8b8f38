// What NVRTC gives a kernel with no header. System headers are left out, since they would slow every compile.
#pragma once

#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define always_inline
#define memcpy __builtin_memcpy

// Turns the head of the kernel into a function that tells the runner these bounds, and starts the head again.
#define __launch_bounds__(THREADS, BLOCKS)               \
  emulator_bounds(unsigned* threads, unsigned* blocks) { \
    *threads = THREADS;                                  \
    *blocks = BLOCKS;                                    \
  }                                                      \
  extern "C" void

// Follows a kernel's source.
#define EMULATOR_ENTRY(kernel)                                                     \
  namespace gk {                                                                   \
  extern "C" unsigned emulator_parameter_bytes() { return sizeof(Args); }          \
  extern "C" void emulator_enter(const void* args) { kernel(*(const Args*)args); } \
  }

#define EMULATOR_MATH(name)        \
  extern "C" float name##f(float); \
  extern "C" double name(double);
EMULATOR_MATH(ceil)
EMULATOR_MATH(cos)
EMULATOR_MATH(erf)
EMULATOR_MATH(exp)
EMULATOR_MATH(expm1)
EMULATOR_MATH(fabs)
EMULATOR_MATH(floor)
EMULATOR_MATH(log)
EMULATOR_MATH(log1p)
EMULATOR_MATH(rint)
EMULATOR_MATH(sin)
EMULATOR_MATH(sqrt)
EMULATOR_MATH(tanh)
#undef EMULATOR_MATH
extern "C" float powf(float, float);
extern "C" float fmaf(float, float, float);
extern "C" float copysignf(float, float);
extern "C" double pow(double, double);
inline float rsqrtf(float a) { return 1 / sqrtf(a); }
inline double rsqrt(double a) { return 1 / sqrt(a); }
