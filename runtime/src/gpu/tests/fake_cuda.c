// Stands in for both the CUDA driver and NVRTC. It runs no kernel, but holds its callers to the driver's rules about
// contexts and graph capture. A "cubin" is its source, in which these words have effects:
//   micros=N  takes N microseconds     #error  does not compile     refused  does not launch     faults  kills the card
//   again=N   takes N more if it follows itself                     slowly   compiles for 200 ms
// FAKE_VERSION, FAKE_CARDS and FAKE_MAJOR in the environment set the driver's version, its number of cards and their
// generation. As NVRTC, it is the release that the macro RELEASE says.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef RELEASE
#define RELEASE 130
#endif

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_CONTEXT = 201, ILLEGAL_ADDRESS = 700 };
enum { OUT_OF_RESOURCES = 701, CAPTURE_UNSUPPORTED = 900, CAPTURE_ISOLATION = 905, RELAXED = 2 };

// `capturing` is the id of a capture or 0, and `clock` the time at which the work so far ends. An event is a copy.
typedef struct {
  int card, capturing;
  double clock;
  const void* last;
} Stream;
typedef struct {
  int card, micros, again, refused, faults, shared_limit;
} Module;
typedef struct {
  size_t bytes;
  int captured;
} Block;
typedef struct {
  int id, pad;
  unsigned value[16];
} Attribute;
typedef struct {
  unsigned grid[3], block[3], shared;
  Stream* stream;
  Attribute* attributes;
  unsigned count;
} Config;

// What tests read and set. `Fake` in fake.rs mirrors it.
struct {
  _Atomic uint64_t launches, modules, allocated, room;
  _Atomic uint64_t freed_at, waited_until;
  uint64_t blocks, threads, shared, cluster, overlaps, args[48];
} fake = {.room = 1ull << 32};

static _Thread_local intptr_t contexts[8];
static _Thread_local int depth, mode;
static _Atomic int captures, sticky;
static Stream default_streams[2] = {{.card = 0}, {.card = 1}};
static _Thread_local Stream per_thread_streams[2] = {{.card = 0}, {.card = 1}};

static int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
static int card(void) { return contexts[depth] - 1; }
static Stream* resolve(Stream* stream) {
  uintptr_t handle = (uintptr_t)stream;
  return handle > 2 ? stream : &(handle == 2 ? per_thread_streams : default_streams)[card()];
}
void fake_capture(Stream* stream, int id) { resolve(stream)->capturing = id, captures += id ? 1 : -1; }

#define REQUIRE(condition, error) \
  if (!(condition)) return error
#define IN_CONTEXT                 \
  REQUIRE(depth, INVALID_CONTEXT); \
  REQUIRE(!sticky, sticky)
#define ON(stream)          \
  IN_CONTEXT;               \
  stream = resolve(stream); \
  REQUIRE(stream->card == card(), INVALID_CONTEXT)
#define UNSAFE_IN_CAPTURE REQUIRE(!captures || mode == RELAXED, CAPTURE_UNSUPPORTED)

int cuDriverGetVersion(int* version) {
  *version = setting("FAKE_VERSION", 13000);
  return 0;
}
int cuInit(unsigned flags) {
  REQUIRE(setting("FAKE_CARDS", 2), NO_DEVICE);
  return 0;
}
int cuGetErrorString(int code, const char** text) {
  *text = "as the fake driver says";
  return 0;
}
int cuDeviceGetCount(int* count) {
  *count = setting("FAKE_CARDS", 2);
  return 0;
}
int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}
int cuDeviceGetName(char* name, int capacity, int device) {
  snprintf(name, capacity, "Fake H100");
  return 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  static const int values[128] = {[16] = 132, [38] = 50 << 20, [81] = 228 << 10, [97] = 227 << 10, [115] = 1};
  *value = attribute == 75 ? setting("FAKE_MAJOR", 9) : values[attribute];
  return 0;
}

int cuDevicePrimaryCtxRetain(intptr_t* context, int device) {
  *context = device + 1;
  return 0;
}
int cuCtxGetCurrent(intptr_t* context) {
  *context = contexts[depth];
  return 0;
}
int cuCtxPushCurrent_v2(intptr_t context) {
  contexts[++depth] = context;
  return 0;
}
int cuCtxPopCurrent_v2(intptr_t* context) {
  REQUIRE(depth, INVALID_CONTEXT);
  *context = contexts[depth--];
  return 0;
}
int cuThreadExchangeStreamCaptureMode(int* other) {
  int old = mode;
  mode = *other;
  *other = old;
  return 0;
}

int cuStreamCreate(Stream** stream, unsigned flags) {
  IN_CONTEXT;
  (*stream = calloc(1, sizeof(Stream)))->card = card();
  return 0;
}
int cuStreamDestroy_v2(Stream* stream) {
  ON(stream);
  free(stream);
  return 0;
}
int cuStreamIsCapturing(Stream* stream, int* status) {
  ON(stream);
  *status = !!stream->capturing;
  return 0;
}
int cuStreamGetCaptureInfo_v2(Stream* stream, int* status, uint64_t* id) {
  ON(stream);
  *status = !!(*id = stream->capturing);
  return 0;
}
int cuEventSynchronize(Stream* event) {
  UNSAFE_IN_CAPTURE;
  REQUIRE(!event->capturing, CAPTURE_UNSUPPORTED);
  fake.waited_until = event->clock;
  return 0;
}
int cuStreamSynchronize(Stream* stream) {
  ON(stream);
  return cuEventSynchronize(stream);
}
int cuStreamWaitEvent(Stream* stream, Stream* event, unsigned flags) {
  ON(stream);
  REQUIRE(!stream->capturing || stream->capturing == event->capturing, CAPTURE_ISOLATION);
  stream->capturing = event->capturing;
  if (stream->clock < event->clock) stream->clock = event->clock;
  return 0;
}
int cuEventCreate(Stream** event, unsigned flags) {
  IN_CONTEXT;
  *event = malloc(sizeof(Stream));
  return 0;
}
int cuEventDestroy_v2(Stream* event) {
  free(event);
  return 0;
}
int cuEventRecord(Stream* event, Stream* stream) {
  ON(stream);
  *event = *stream;
  return 0;
}
int cuEventElapsedTime(float* ms, Stream* start, Stream* end) {
  *ms = (end->clock - start->clock) / 1e3;
  return 0;
}

int cuMemPoolCreate(intptr_t* pool, const int* properties) {
  UNSAFE_IN_CAPTURE;
  *pool = properties[3] + 1;
  return 0;
}
int cuMemPoolSetAttribute(intptr_t pool, int attribute, uint64_t* value) { return 0; }
int cuMemAllocFromPoolAsync(char** address, size_t bytes, intptr_t pool, Stream* stream) {
  ON(stream);
  REQUIRE(bytes && pool == card() + 1, INVALID_VALUE);
  REQUIRE(bytes <= fake.room - fake.allocated, OUT_OF_MEMORY);
  Block* block = aligned_alloc(256, (bytes + 511) / 256 * 256);
  *block = (Block){bytes, stream->capturing};
  fake.allocated += bytes;
  *address = (char*)block + 256;
  return 0;
}
int cuMemFreeAsync(char* address, Stream* stream) {
  Block* block = (Block*)(address - 256);
  ON(stream);
  if (stream->capturing && !block->captured) abort();
  fake.allocated -= block->bytes;
  fake.freed_at = stream->clock;
  free(block);
  return 0;
}
int cuMemAlloc_v2(char** address, size_t bytes) { abort(); }
int cuMemFree_v2(char* address) { abort(); }
int cuMemcpyHtoDAsync_v2(void* to, void* from, size_t bytes, Stream* stream) {
  ON(stream);
  memcpy(to, from, bytes);
  return 0;
}
int cuMemcpyDtoHAsync_v2(void* to, void* from, size_t bytes, Stream* stream) {
  ON(stream);
  memcpy(to, from, bytes);
  return 0;
}
int cuMemsetD8Async(uint8_t* to, uint8_t value, size_t count, Stream* s) {
  ON(s);
  while (count--) *to++ = value;
  return 0;
}
int cuMemsetD16Async(uint16_t* to, uint16_t value, size_t count, Stream* s) {
  ON(s);
  while (count--) *to++ = value;
  return 0;
}
int cuMemsetD32Async(uint32_t* to, uint32_t value, size_t count, Stream* s) {
  ON(s);
  while (count--) *to++ = value;
  return 0;
}
int cuMemsetD2D32Async(uint32_t* to, size_t pitch, uint32_t value, size_t width, size_t height, Stream* stream) {
  ON(stream);
  for (; height--; to += pitch / 4) cuMemsetD32Async(to, value, width, stream);
  return 0;
}

int cuModuleLoadData(Module** module, const char* image) {
  IN_CONTEXT;
  UNSAFE_IN_CAPTURE;
  const char *micros = strstr(image, "micros="), *again = strstr(image, "again=");
  *module = malloc(sizeof(Module));
  **module = (Module){card(), micros ? atoi(micros + 7) : 10, again ? atoi(again + 6) : 0,
                      !!strstr(image, "refused"), !!strstr(image, "faults")};
  (*module)->shared_limit = 48 << 10;
  fake.modules++;
  return 0;
}
int cuModuleUnload(Module* module) {
  IN_CONTEXT;
  UNSAFE_IN_CAPTURE;
  free(module);
  fake.modules--;
  return 0;
}
int cuModuleGetFunction(Module** function, Module* module, const char* name) {
  *function = module;
  return 0;
}
int cuFuncGetAttribute(int* value, int attribute, Module* f) {
  *value = attribute == 8 ? f->shared_limit : 1024;
  return 0;
}
int cuFuncSetAttribute(Module* function, int attribute, int value) {
  REQUIRE(value <= 227 << 10, INVALID_VALUE);
  if (attribute == 8) function->shared_limit = value;
  return 0;
}
int cuLaunchKernelEx(Config* config, Module* function, void** parameters, void** extra) {
  Stream* stream = config->stream;
  ON(stream);
  REQUIRE(function->card == card(), INVALID_CONTEXT);
  REQUIRE(config->grid[0] && config->shared <= function->shared_limit, INVALID_VALUE);
  REQUIRE(!function->refused, OUT_OF_RESOURCES);
  if (function->faults) sticky = ILLEGAL_ADDRESS;
  fake.blocks = config->grid[0], fake.threads = config->block[0], fake.shared = config->shared;
  fake.cluster = fake.overlaps = 0;
  for (Attribute* a = config->attributes; a < config->attributes + config->count; ++a) {
    if (a->id == 4) fake.cluster = a->value[0] * a->value[1] * a->value[2];
    if (a->id == 6) fake.overlaps = a->value[0];
  }
  memcpy(fake.args, parameters[0], sizeof fake.args);
  stream->clock += function->micros + (stream->last == function ? function->again : 0);
  stream->last = function;
  fake.launches++;
  return 0;
}

// A descriptor holds its address, bit 85, and then some of its arguments.
static int encode(uint64_t* map, uint64_t address, int type, int rank, uint64_t size, uint64_t extent, int swizzle) {
  IN_CONTEXT;
  REQUIRE((uintptr_t)map % 64 == 0 && address && address % 16 == 0 && extent <= 256, INVALID_VALUE);
  memcpy(map, (uint64_t[16]){address, 1 << 21, type, rank, size, extent, swizzle}, 128);
  return 0;
}
int cuTensorMapEncodeTiled(uint64_t* map, int type, int rank, uint64_t address, uint64_t* sizes, uint64_t* strides,
                           unsigned* box, unsigned* steps, int interleave, int swizzle, int promotion, int fill) {
  return encode(map, address, type, rank, sizes[0], box[0], swizzle);
}
int cuTensorMapEncodeIm2col(uint64_t* map, int type, int rank, uint64_t address, uint64_t* sizes, uint64_t* strides,
                            int* lower, int* upper, unsigned channels, unsigned pixels, unsigned* steps, int interleave,
                            int swizzle, int promotion, int fill) {
  return encode(map, address, type, rank, sizes[0], pixels, swizzle);
}
int cuTensorMapReplaceAddress(uint64_t* map, uint64_t address) {
  IN_CONTEXT;
  map[0] = address;
  return 0;
}

int nvrtcVersion(int* major, int* minor) {
  *major = RELEASE / 10;
  *minor = RELEASE % 10;
  return 0;
}
int nvrtcGetNumSupportedArchs(int* count) {
  *count = RELEASE < 128 ? 1 : 2;
  return 0;
}
int nvrtcGetSupportedArchs(int* sms) {
  sms[0] = 90;
  if (RELEASE >= 128) sms[1] = 120;
  return 0;
}
int nvrtcCreateProgram(char** program, const char* source) {
  *program = strdup(source);
  return 0;
}
int nvrtcDestroyProgram(char** program) {
  free(*program);
  return 0;
}
int nvrtcCompileProgram(char* program) {
  if (strstr(program, "slowly")) usleep(200000);
  return strstr(program, "#error") ? 6 : 0;
}
int nvrtcGetCUBINSize(char* program, size_t* size) {
  *size = strlen(program) + 1;
  return 0;
}
int nvrtcGetCUBIN(char* program, char* cubin) {
  strcpy(cubin, program);
  return 0;
}
int nvrtcGetProgramLogSize(char* program, size_t* size) {
  *size = strlen(program) + 1;
  return 0;
}
int nvrtcGetProgramLog(char* program, char* log) {
  strcpy(log, strstr(program, "#error") ?: "");
  return 0;
}
