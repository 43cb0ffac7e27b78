// The MXFP4 product for a few rows, straight from the caller's K-contiguous bytes.
#include "kernels/matmul/fp4.h"
#include "kernels/matmul/tile.h"

namespace fh::FOOTHILL_ISA {
namespace {

using namespace fp4;

// For any cell. A lane is a column, as in the panels.
template <int kRows, int64_t kPitch>
FOOTHILL_KERNEL void multiply_directly(const Multiplication& job, int64_t row) {
  const Cell cell = job.cell;
  const Bytes table = load_table(kLiftedE2M1);
  Prefetcher prefetcher = job.prefetcher;
  const PreparedRow* x[kRows];
  unrolled<kRows>([&](auto r) { x[r] = &row_of(job, row + r); });
  for (int64_t column = 0; column < kCellWidth; column += kLanes) {
    Floats parts[kRows];
    unrolled<kRows>([&](auto r) { parts[r] = splat(0.0F); });
    for_each_piece<kPitch>(
        cell, column, cell.blocks, [&](int64_t block, std::array<Ints, 4>& words) {
          prefetcher.advance<kLanes / 4>();
          Ints dots[kRows];
          unrolled<kQuadsPerBlock>([&](auto quad) {
            const Ints codes = look_up(table, quad % 2 == 0 ? low_nibbles(words[quad / 2])
                                                            : high_nibbles(words[quad / 2]));
            unrolled<kRows>([&](auto r) {
              dots[r] = ByteDot::add(quad == 0 ? splat(0) : dots[r], codes,
                                     splat_word(x[r]->blocks[block].values + quad * 4));
            });
          });
          unrolled<kRows>([&](auto r) {
            parts[r] = add_block(parts[r], dots[r], x[r]->blocks[block],
                                 cell.scales + block * kCellWidth + column);
          });
        });
    unrolled<kRows>([&](auto r) {
      add_part(parts[r], *x[r], cell, column, job.sums + (row + r) * kCellWidth);
    });
  }
  job.prefetcher = prefetcher;
}

// For full cells. A vector holds whole blocks of one column, so neither the codes nor their
// exponents are transposed; four vectors of sums are, into one vector with a lane for each block.

constexpr int kPieces = kLanes / 4, kBlockVectors = kMaxCellBlocks / kLanes;

constexpr int block_in_lane(int lane) {
  return lane / kLanes * kLanes + lane % 4 * kPieces + lane % kLanes / 4;
}

struct alignas(kCacheLine) RowAlongK {
  uint8_t even[kMaxCellBlocks][16], odd[kMaxCellBlocks][16];
  float scales[kMaxCellBlocks], corrections[kMaxCellBlocks];

  HWY_INLINE void fill(const PreparedRow& row) {
    const hn::Full128<uint32_t> quads;
    for (int i = 0; i < kMaxCellBlocks; ++i) {
      const auto low = load(quads, row.blocks[i].values),
                 high = load(quads, row.blocks[i].values + 16);
      store(hn::ConcatEven(quads, high, low), even[i]);
      store(hn::ConcatOdd(quads, high, low), odd[i]);
      scales[i] = row.blocks[block_in_lane(i)].scale;
      corrections[i] = row.blocks[block_in_lane(i)].correction;
    }
  }
};

// Keeps g++ from loading a vector again for each use, or passing it through the stack.
HWY_INLINE Ints in_register(Ints v) {
#ifdef __AVX2__
  asm("" : "+v"(v.raw));
#endif
  return v;
}

// kPieces blocks of a column, from `first`.
template <int64_t kVectorLanes = kLanes>
HWY_INLINE Ints load_blocks(const uint8_t* column, int64_t run_pitch, int first) {
  const uint8_t* from = column + first / 2 * run_pitch + first % 2 * 16;
  const hn::CappedTag<int32_t, std::min<int64_t>(kVectorLanes, 8)> tag;
  if constexpr (kVectorLanes <= 8) {
    return load(tag, from);
  } else {
    return hn::Combine(kInts, load(tag, from + run_pitch), load(tag, from));
  }
}

// Word j of each 16-byte piece is the sum of that piece of vector j.
HWY_INLINE Ints sum_pieces(std::array<Ints, 4>& sums) {
  auto ab = interleave<uint32_t>(sums[0], sums[1]), cd = interleave<uint32_t>(sums[2], sums[3]);
  auto all = interleave<uint64_t>(ByteDot::join(ab[0], ab[1]), ByteDot::join(cd[0], cd[1]));
  return ByteDot::join(all[0], all[1]);
}

template <int kRows, bool kTiled>
FOOTHILL_KERNEL void multiply_along_k(const Multiplication& job, int64_t row) {
  alignas(kCacheLine) static constexpr auto kExponentOfLane = [] {
    std::array<uint32_t, kMaxCellBlocks> indices{};
    for (int lane = 0; lane < kMaxCellBlocks; ++lane)
      indices[lane] = 0x80808000 | block_in_lane(lane);
    return indices;
  }();
  constexpr int64_t kLookahead = 1024;
  const Cell cell = job.cell;
  const Bytes table = load_table(kLiftedE2M1);
  Prefetcher prefetcher = job.prefetcher;
  const int64_t run_pitch = kTiled ? cell.run_pitch : kRunBytes;
  RowAlongK x[kRows];
  unrolled<kRows>([&](auto r) { x[r].fill(row_of(job, row + r)); });

  Floats parts[kRows][kCellWidth];
  for (int64_t column = 0; column < kCellWidth; ++column) {
    const uint8_t* runs = cell.codes + column * (kTiled ? kRunBytes : cell.row_pitch);
    if constexpr (!kTiled) {
      prefetcher.advance<4>();
    } else if (kLanes > 8 && column % 2 == 0) {
      // Narrower vectors leave the hardware's prefetcher time to follow the strips by itself.
      unrolled<kMaxCellBlocks / 2>(
          [&](auto strip) { __builtin_prefetch(runs + strip * run_pitch + kLookahead); });
    }
    const Bytes exponents = hn::LoadDup128(kBytes, cell.exponents + column * cell.exponent_pitch);
    unrolled<kBlockVectors>([&](auto v) {
      std::array<Ints, 4> sums[kRows];
      unrolled<4>([&](auto j) {
        const int block = v * kLanes + j * kPieces;
        const Ints codes = in_register(load_blocks(runs, run_pitch, block));
        const Ints even = look_up(table, low_nibbles(codes)),
                   odd = look_up(table, high_nibbles(codes));
        unrolled<kRows>([&](auto r) {
          sums[r][j] = ByteDot::add(ByteDot::add(splat(0), even, load(kInts, x[r].even[block])),
                                    odd, load(kInts, x[r].odd[block]));
        });
      });
      const Floats scales = widen_e8m0(as_ints(
          hn::TableLookupBytesOr0(exponents, load(kBytes, kExponentOfLane.data() + v * kLanes))));
      unrolled<kRows>([&](auto r) {
        const Floats dots = hn::MulAdd(to_floats(ByteDot::finish(sum_pieces(sums[r]))),
                                       load(kFloats, x[r].scales + v * kLanes),
                                       load(kFloats, x[r].corrections + v * kLanes));
        parts[r][column] =
            v == 0 ? hn::Mul(dots, scales) : hn::MulAdd(dots, scales, parts[r][column]);
      });
    });
  }
  job.prefetcher = prefetcher;

  for (int r = 0; r < kRows; ++r) {
    for (int64_t column = 0; column < kCellWidth; column += kLanes) {
      Floats part = splat(0.0F);
      unrolled<kPieces>([&](auto piece) {
        auto words = transpose_words(
            reinterpret_cast<const uint8_t*>(parts[r] + column) + piece * 16, sizeof(Floats));
        unrolled<4>([&](auto w) { part = hn::Add(part, as_floats(words[w])); });
      });
      add_part(part, row_of(job, row + r), cell, column, job.sums + (row + r) * kCellWidth);
    }
  }
}

void multiply(const Multiplication& job) {
  if (job.cell.exponents != nullptr) {
    return for_each_tile<3>(job.rows, [&](int64_t row, auto rows) {
      (job.cell.run_pitch != kRunBytes ? multiply_along_k<rows(), true>
                                       : multiply_along_k<rows(), false>)(job, row);
    });
  }
  if (job.rows == 1 && job.cell.row_pitch == kRunBytes)
    return multiply_directly<1, kRunBytes>(job, 0);
  for_each_tile<3>(job.rows,
                   [&](int64_t row, auto rows) { multiply_directly<rows(), 0>(job, row); });
}

}  // namespace

extern constinit const Product fp4_direct{
    .name = "int8-direct",
    .takes = [](const Operands& o) { return o.x == ACL_FLOAT4_E2M1 && o.k_contiguous; },
    .max_blocks = kMaxCellBlocks,
    .header_bytes = offsetof(PreparedRow, blocks),
    .block_bytes = sizeof(PreparedBlock),
    .prepare = prepare,
    .multiply = multiply,
    .reads_exponents = true,
};

}  // namespace fh::FOOTHILL_ISA
