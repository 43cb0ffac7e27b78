// INT8 times INT8, summed exactly in wrapping 32-bit integers.
#include "kernels/simd/decoders.h"
#include "kernels/simd/entries.h"
#include "kernels/simd/tile.h"

namespace fh::FOOTHILL_ISA {
namespace {

// Without an instruction for four full bytes, a quad takes two steps of 16-bit pairs.
constexpr int kSteps = std::is_same_v<Int8Dot, ShortDot> ? 2 : 1;
constexpr int64_t kBlocks = kMaxCellBlocks / kSteps;
static_assert(kQuadsBytes + kBlocks * kBlock * kTileWidth * kSteps <= kProductScratchBytes);

HWY_INLINE Ints step_of(Ints quad, int step) {
  if constexpr (kSteps == 1) return quad;
  const Shorts pairs = hn::BitCast(kShorts, quad);
  return as_ints(hn::ShiftRight<8>(step == 0 ? hn::ShiftLeft<8>(pairs) : pairs));
}

HWY_INLINE Ints weight_step(Ints quad, int step) {
  return step_of(kInt8WeightsAreUnsigned ? hn::Xor(quad, splat(0x80808080)) : quad, step);
}

// A prepared row starts with the word that cancels the 128 added to unsigned weights.
constexpr int64_t kHeaderBytes = 4;

FOOTHILL_KERNEL void prepare(const ActivationRun& run, uint8_t* prepared) {
  Ints sum = splat(0);
  for_each_vector(run.blocks * kQuadsPerBlock, [&](int64_t i, auto lanes) {
    const Ints quads = load(kInts, run.values + i * 4, lanes);
    uint8_t* to = prepared + kHeaderBytes + i * 4 * kSteps;
    if constexpr (kInt8WeightsAreUnsigned) sum = Int8Dot::add(sum, splat(0x80808080), quads);
    if constexpr (kSteps == 1) {
      store(quads, to, lanes);
    } else {
      // These instruction sets have at most eight lanes, so a block leaves no tail.
      auto both = zip(step_of(quads, 0), step_of(quads, 1));
      unrolled<2>([&](auto half) { store(both[half], to + half * sizeof(Ints)); });
    }
  });
  store_unaligned(prepared, -hn::GetLane(hn::SumOfLanes(kInts, sum)));
}

HWY_INLINE void add_to_sums(Ints dot, const Multiplication& job, int64_t row, int64_t column) {
  if constexpr (kInt8WeightsAreUnsigned)
    dot = hn::Add(dot, splat_word(job.prepared + row * job.prepared_pitch));
  float* sum = job.sums + row * kCellWidth + column;
  store(hn::Add(load(kInts, sum), dot), sum);
}

FOOTHILL_KERNEL void fill_panel(const int32_t* quads, int64_t count, int32_t* panel) {
  for (int64_t quad = 0; quad < count; ++quad, quads += kTileWidth, panel += kSteps * kTileWidth) {
    unrolled<kTileVectors>([&](auto v) {
      const Ints codes = load(kInts, quads + v * kLanes);
      unrolled<kSteps>([&](auto step) {
        store(weight_step(codes, step), panel + step * kTileWidth + v * kLanes);
      });
    });
  }
}

template <int kRows>
FOOTHILL_KERNEL void multiply_tile(const Multiplication& job, int64_t row, int64_t column,
                                   const int32_t* panel) {
  const uint8_t* x = job.prepared + row * job.prepared_pitch + kHeaderBytes;
  unrolled<kRows>([&](auto r) { __builtin_prefetch(job.sums + (row + r) * kCellWidth + column); });
  Tile<Ints, kRows> tile;
  for (int64_t block = 0; block < job.cell.blocks; ++block) {
    job.prefetcher.advance<2>();
    tile.template accumulate<Int8Dot, kQuadsPerBlock * kSteps>(x, job.prepared_pitch, panel);
  }
  tile.each([&](Ints dot, int r, int64_t lane) { add_to_sums(dot, job, row + r, column + lane); });
}

void multiply(const Multiplication& job) {
  auto* panel = reinterpret_cast<int32_t*>(job.scratch + kQuadsBytes);
  for_each_panel<kTileWidth>(job, kSignedInt4, [&](int64_t column, const int32_t* quads) {
    fill_panel(quads, job.cell.blocks * kQuadsPerBlock, panel);
    for_each_tile<kInt8TileRows>(
        job.rows, [&](int64_t row, auto rows) { multiply_tile<rows()>(job, row, column, panel); });
  });
}

HWY_INLINE Ints add_quad(Ints dot, Ints quad, const uint8_t* x, int64_t index) {
  unrolled<kSteps>([&](auto step) {
    dot = Int8Dot::add(dot, weight_step(quad, step), splat_word(x + (index * kSteps + step) * 4));
  });
  return dot;
}

// One row, straight from the caller's bytes.
FOOTHILL_KERNEL void multiply_directly(const Multiplication& job, int64_t row) {
  const Cell cell = job.cell;
  const uint8_t* x = job.prepared + row * job.prepared_pitch + kHeaderBytes;
  Prefetcher prefetcher = job.prefetcher;
  for (int64_t column = 0; column < kCellWidth; column += cell.k_contiguous ? kLanes : kRunBytes) {
    if (cell.k_contiguous) {
      Ints dots[2] = {splat(0), splat(0)};
      for_each_piece(cell, column, cell.blocks * 2, [&](int64_t piece, std::array<Ints, 4>& words) {
        prefetcher.advance<kLanes / 4>();
        unrolled<4>(
            [&](auto w) { dots[w % 2] = add_quad(dots[w % 2], words[w], x, piece * 4 + w); });
      });
      add_to_sums(hn::Add(dots[0], dots[1]), job, row, column);
      continue;
    }
    RunWords dots;
    unrolled<kRunVectors>([&](auto v) { dots[v] = splat(0); });
    const uint8_t* rows = cell.address(0, column);
    for (int64_t quad = 0; quad < cell.blocks * kQuadsPerBlock;
         ++quad, rows += 4 * cell.row_pitch) {
      prefetcher.advance<2>();
      RunWords words = interleave_runs(rows, cell.row_pitch);
      unrolled<kRunVectors>([&](auto v) { dots[v] = add_quad(dots[v], words[v], x, quad); });
    }
    unrolled<kRunVectors>([&](auto v) { add_to_sums(dots[v], job, row, column + v * kLanes); });
  }
  job.prefetcher = prefetcher;
}

void multiply_few(const Multiplication& job) {
  for (int64_t row = 0; row < job.rows; ++row) multiply_directly(job, row);
}

}  // namespace

constinit const Product kInt8Product{"w8a8-panels",  kBlocks, kHeaderBytes,
                                     kBlock* kSteps, prepare, multiply};
constinit const Product kFewInt8Product{"w8a8-direct",  kMaxCellBlocks, kHeaderBytes,
                                        kBlock* kSteps, prepare,        multiply_few};

}  // namespace fh::FOOTHILL_ISA
