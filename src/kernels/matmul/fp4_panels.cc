// The MXFP4 product for many rows, and the preparing of rows for both kinds.
#include "kernels/cpu.h"
#include "kernels/matmul/fp4.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace fp4;

template <int kRows, int kVectors>
FOOTHILL_KERNEL void multiply_tile(const Multiplication& job, int64_t row, int64_t column,
                                   const int32_t* slice) {
  const Cell& cell = job.cell;
  const auto* x = reinterpret_cast<const uint8_t*>(row_of(job, row).blocks);
  const auto block_of = [&](int r) -> const PreparedBlock& {
    return *reinterpret_cast<const PreparedBlock*>(x + r * sizeof(PreparedRow));
  };
  unrolled<kRows>([&](auto r) { __builtin_prefetch(job.sums + (row + r) * kCellWidth + column); });
  Prefetcher prefetcher = job.prefetcher;
  Tile<Floats, kRows, kVectors> parts;
  const float* scales = cell.scales + column;
  for (const float* end = scales + cell.blocks * kCellWidth; scales < end;
       scales += kCellWidth, x += sizeof(PreparedBlock)) {
    prefetcher.advance<ceil_div(kVectors * kLanes, 16)>();
    Tile<Ints, kRows, kVectors> dots;
    dots.each([&](Ints& dot, int r, int64_t /*lane*/) { dot = start_of(block_of(r)); });
    dots.template accumulate<ByteDot, kQuadsPerBlock>([&](int r) { return block_of(r).values; },
                                                      slice);
    std::array<Floats, kVectors> scale;
    unrolled<kVectors>([&](auto v) { scale[v] = load(kFloats, scales + v * kLanes); });
    parts.each([&](Floats& part, int r, int64_t lane) {
      // AVX-512 broadcasts a value within the instruction, if g++ sees only one use of it.
      if constexpr (kLanes == 16 && !ByteDot::kIsWide) x = opaque(x);
      const Floats dot = Anchor(block_of(r)).scaled(dots.sums[r][lane / kLanes]);
      part = hn::MulAdd(dot, scale[lane / kLanes], part);
    });
  }
  job.prefetcher = prefetcher;
  add_parts(parts, &row_of(job, row), cell, column, job.sums + row * kCellWidth);
}

template <int kMostRows, int kVectors>
HWY_INLINE void multiply_in_tiles(const Multiplication& job) {
  for_each_panel<kVectors * kLanes>(job, kLiftedE2M1, [&](int64_t column, const int32_t* slice) {
    for_each_tile<kMostRows>(job.rows, [&](int64_t row, auto rows) {
      multiply_tile<rows(), kVectors>(job, row, column, slice);
    });
  });
}

void multiply(const Multiplication& job) {
#if defined(__AVX512VNNI__)
  // A fifth fewer loads, but a panel twice the size, which only many rows repay.
  if (job.rows >= 64 && cpu_is_short_of_loads()) return multiply_in_tiles<3, 4>(job);
#endif
  multiply_in_tiles<kScaledTileRows, kScaledTileVectors>(job);
}

}  // namespace

FOOTHILL_KERNEL void fp4::prepare(const ActivationRun& run, uint8_t* prepared) {
  const int headroom = headroom_of(run);
  const hn::Full128<uint8_t> bytes;
  const hn::Full128<uint64_t> sums;
  const auto table = hn::Load(bytes, kLiftedE2M1.data());
  auto& row = *reinterpret_cast<PreparedRow*>(prepared);
  row.outer_scale = run.outer_scale;
  row.headroom = power_of_two(headroom);
  for (int64_t block = 0; block < run.blocks; ++block) {
    PreparedBlock& out = row.blocks[block];
    const auto codes = load(bytes, run.values + block * kBlock / 2);
    auto quads =
        interleave<uint32_t>(hn::TableLookupBytes(table, hn::And(codes, hn::Set(bytes, 15))),
                             hn::TableLookupBytes(table, hn::ShiftRight<4>(codes)));
    auto sum = static_cast<int32_t>(
        hn::GetLane(hn::SumOfLanes(sums, hn::SumsOf8(hn::Add(quads[0], quads[1])))));
    sum -= kBlock * kE2M1Lift;
    unrolled<2>([&](auto i) { quads[i] = hn::Sub(quads[i], hn::Set(bytes, kE2M1Lift)); });

    int field = run.exponents[block] + kAnchorRise - headroom;
    if (field > 254) {
      // The highest scale of all doubles its values instead.
      unrolled<2>([&](auto i) { quads[i] = hn::Add(quads[i], quads[i]); });
      sum *= 2;
      field = 254;
    }
    unrolled<2>([&](auto i) { store(quads[i], out.values + 16 * i); });
    const int32_t anchor = field << 23 | 1 << 22;
    out.start = anchor - kE2M1Lift * sum;
    out.anchor = run.exponents[block] == 0xFF ? kNan : std::bit_cast<float>(anchor);
  }
}

extern constinit const Product fp4_panels{
    .name = "int8-panels",
    .takes = [](const Operands& o) { return o.x == ACL_FLOAT4_E2M1; },
    .max_blocks = kMaxCellBlocks,
    .header_bytes = sizeof(PreparedRow),
    .block_bytes = 0,
    .prepare = prepare,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA
