// The tensor memory accelerator, for maps with the 128-byte swizzle or none, no interleave and zero fill.
#include <map>

#include "runner.h"

namespace machine {
namespace {

constexpr u64 MAP_MARK = 0x70616d726f736e65;
constexpr u32 LINE = 128;

std::deque<TensorMap> maps;

// One line of a copy: the part of it that is inside the tensor, and where that lies.
struct Line {
  char* global;
  u32 start, bytes;
};

struct Store {
  u32 from;
  std::vector<Line> lines;
};
std::map<u32, InFlight<Store>> stores;

using Place = std::array<i64, 5>;

void expect_within(const char* what, i64 value, i64 least, i64 most) {
  REQUIRE(value >= least && value <= most, "%s is %lld, outside %lld to %lld", what, value, least, most);
}

// The bits that an im2col map has for each corner and each tap.
int window_bits(size_t rank) { return 16 / (rank - 2); }

const TensorMap& decode_map(const void* encoded) {
  const u64* words = (const u64*)encoded;
  REQUIRE(uintptr_t(encoded) % 64 == 0 && words[0] == MAP_MARK, "this is not a tensor map");
  return maps.at(words[1]);
}

const TensorMap& map_for(const void* encoded, int rank, bool is_window, const int* corner) {
  const TensorMap& map = decode_map(encoded);
  REQUIRE(map.box.empty() == is_window, "the tensor map is of the other kind");
  REQUIRE(int(map.sizes.size()) == rank, "a copy of rank %d has a map of rank %zu", rank, map.sizes.size());
  REQUIRE(corner[0] * map.element_bytes % 16 == 0, "the inner corner %d is not a multiple of 16 bytes", corner[0]);
  return map;
}

u32 line_bytes(const TensorMap& map) { return (map.box.empty() ? map.channels : map.box[0]) * map.element_bytes; }

Line line_at(const TensorMap& map, const Place& at) {
  const i64 first = std::max(at[0], 0ll), end = std::min(at[0] + line_bytes(map) / map.element_bytes, map.sizes[0]);
  if (first >= end) return {};
  Line line{map.base + first * map.element_bytes, u32((first - at[0]) * map.element_bytes),
            u32((end - first) * map.element_bytes)};
  for (size_t i = 1; i < map.sizes.size(); i++) {
    if (at[i] < 0 || at[i] >= map.sizes[i]) return {};
    line.global += at[i] * map.strides[i - 1];
  }
  expect_allocated(line.global, line.bytes);
  return line;
}

std::vector<Line> box_lines(const TensorMap& map, int rank, const int* corner) {
  std::vector<Line> lines;
  Place at;
  std::copy_n(corner, rank, at.begin());
  for (int i = 0; i < rank;) {
    lines.push_back(line_at(map, at));
    for (i = 1; i < rank && (at[i] += map.steps[i]) >= corner[i] + map.box[i]; i++) at[i] = corner[i];
  }
  return lines;
}

// The pixel walks the bounding box and then on to the next image. The tap moves what is read, and not the walk.
std::vector<Line> window_lines(const TensorMap& map, int rank, const int* corner, const u16* tap) {
  const auto last = [&](int i) { return map.sizes[i] - 1 + map.upper[i - 1]; };
  for (int i = 1; i < rank - 1; i++) {
    expect_within("a coordinate of the first pixel", corner[i], map.lower[i - 1], last(i));
    expect_within("a tap", tap[i - 1], 0, (1 << window_bits(rank)) - 1);
  }
  std::vector<Line> lines;
  Place pixel = {};
  std::copy_n(corner, rank, pixel.begin());
  while (i64(lines.size()) < map.pixels) {
    Place at = pixel;
    for (int i = 1; i < rank - 1; i++) at[i] += tap[i - 1];
    lines.push_back(line_at(map, at));
    int i = 1;
    for (; i < rank - 1 && (pixel[i] += map.steps[i]) > last(i); i++) pixel[i] = map.lower[i - 1];
    if (i == rank - 1) pixel[i]++;
  }
  return lines;
}

void start_load(Into into, u32 to, u32 barrier, const TensorMap& map, std::vector<Line> lines) {
  if (into == Into::CACHE) return;
  expect_previous_kernel_done();
  const u32 bytes = lines.size() * line_bytes(map);
  memset(shared_at(to, bytes, LINE), POISON, bytes);
  expect_fenced(barrier, "the TMA");
  signal_later(barrier, bytes, [address = to, &map, lines = std::move(lines)]() mutable {
    for (const Line& line : lines) {
      std::vector<u32> words(line_bytes(map) / 4);
      char* data = (char*)words.data();
      std::copy_n(line.global, line.bytes, data + line.start);
      if (map.rounds_to_tf32) std::transform(words.begin(), words.end(), words.begin(), round_to_tf32);
      for (u32 i = 0; i < line_bytes(map); i += 16, address += 16)
        memcpy(shared_at(map.swizzled ? swizzle(address) : address, 16, 16), data + i, 16);
    }
  });
}

void finish_store(const Store& store) {
  u32 address = store.from;
  for (const Line& line : store.lines) {
    char data[LINE];
    for (u32 i = 0; i < LINE; i += 16, address += 16) memcpy(data + i, shared_at(swizzle(address), 16, 16), 16);
    std::copy_n(data + line.start, line.bytes, line.global);
  }
}

}  // namespace

std::array<u64, 16> encode(TensorMap map) {
  const size_t rank = map.sizes.size();
  const bool is_window = map.box.empty();
  expect_within("a tensor map's rank", rank, is_window ? 3 : 1, 5);
  REQUIRE(map.strides.size() == rank - 1 && map.steps.size() == rank &&
              (is_window ? map.lower.size() == rank - 2 && map.upper.size() == rank - 2 : map.box.size() == rank),
          "a tensor map's lists do not fit its rank");
  REQUIRE(map.base && uintptr_t(map.base) % 16 == 0, "a tensor map's address is not aligned to 16");
  expect_within("the bytes in a tensor map's element", map.element_bytes, 1, 8);
  for (i64 size : map.sizes) expect_within("a tensor map's size", size, 1, 1ll << 32);
  for (i64 step : map.steps) expect_within("a tensor map's step", step, 1, 8);
  for (i64 extent : map.box) expect_within("a side of a tensor map's box", extent, 1, 256);
  for (i64 stride : map.strides) {
    expect_within("a tensor map's stride", stride, 0, (1ll << 40) - 1);
    REQUIRE(stride % 16 == 0, "a tensor map's stride of %lld is not a multiple of 16", stride);
  }
  if (is_window) expect_within("a tensor map's pixel count", map.pixels, 1, 1024);
  for (size_t i = 0; i < map.lower.size(); i++) {
    const i64 reach = 1 << (window_bits(rank) - 1);
    expect_within("a tensor map's lower corner", map.lower[i], -reach, reach - 1);
    expect_within("a tensor map's upper corner", map.upper[i], -reach, reach - 1);
    REQUIRE(map.sizes[i + 1] + map.upper[i] > map.lower[i], "a tensor map's bounding box is empty");
  }

  // The driver takes more than this, but what the card then does is not documented.
  const u32 line = line_bytes(map);
  REQUIRE(line == LINE || !map.swizzled, "a tensor map's lines have %u bytes, but its swizzle spans 128", line);
  REQUIRE(line % 16 == 0, "a tensor map's lines have %u bytes, which is not a multiple of 16", line);
  REQUIRE(map.steps[0] == 1, "a tensor map steps along its innermost dimension");
  REQUIRE(!is_window || map.steps[rank - 1] == 1, "an im2col map steps over images");
  maps.push_back(std::move(map));
  return {MAP_MARK, maps.size() - 1};
}

void prefetch_map(const void* map) { decode_map(map); }

void load_box(Into into, u32 to, const void* map, u32 barrier, int rank, const int* corner) {
  start_load(into, to, barrier, decode_map(map), box_lines(map_for(map, rank, false, corner), rank, corner));
}

void load_window(Into into, u32 to, const void* map, u32 barrier, int rank, const int* corner, const u16* tap) {
  start_load(into, to, barrier, decode_map(map), window_lines(map_for(map, rank, true, corner), rank, corner, tap));
}

void store_box(const void* map, u32 from, int rank, const int* corner) {
  for (int i = 0; i < rank; i++) REQUIRE(corner[i] >= 0, "a store's corner has the negative coordinate %d", corner[i]);
  expect_previous_kernel_done();
  REQUIRE(decode_map(map).swizzled, "a store with no swizzle is not emulated");
  Store store{from, box_lines(map_for(map, rank, false, corner), rank, corner)};
  for (const Line& line : store.lines) REQUIRE(line.bytes % 16 == 0, "a store is clipped within a unit of 16 bytes");
  const u32 bytes = store.lines.size() * LINE;
  shared_at(from, bytes, LINE);
  for (u32 i = 0; i < bytes; i += 16) expect_fenced(from + i, "the TMA");
  stores[thread()].operations.push_back(std::move(store));
  stores[thread()].commit();
}

void wait_for_stores(u32 pending) {
  InFlight<Store>& started = stores[thread()];
  for (const u64 due = started.due(pending); started.finished < due;) finish_store(started.pop());
}

void finish_stores() {
  for (const auto& [thread, started] : stores)
    REQUIRE(started.operations.empty(), "block %u ends while a store of thread %u reads it", block(), thread);
  stores.clear();
}

}  // namespace machine
