// The MXFP4 kernel for many rows, on the matrix unit, which cannot scale each block.
//
// So the scales are folded into the bytes, which have room to be doubled three times. A row's or a
// column's blocks are sorted into layers of four exponents, from the highest down. A layer has
// zeros for the other blocks, and each layer of x is multiplied by each of the weight.
#include "kernels/isa/amx.h"
#include "kernels/matmul/fp4/fp4.h"

namespace fh::FOOTHILL_ISA::fp4 {
namespace {

constexpr int kMostShift = 3, kTaken = -1000;
constexpr int64_t kRows = MatrixUnit::kRows, kWidth = MatrixUnit::kWidth;
constexpr int64_t kSliceWords = kLevel0Size / 4 * kWidth, kVectors = kWidth / kLanes;
static_assert(kLanes == kMaxCellBlocks, "a vector holds a row's exponents");

// The exponent of one in a layer's bytes, which hold doubled values.
HWY_INLINE Floats exponent_of_layer(Ints highest) {
  const Floats exponent = to_floats(hn::Sub(highest, splat(kMostShift + 127 + 1)));
  return hn::IfThenElse(hn::RebindMask(kFloats, hn::Eq(highest, splat(0xFF))), splat(kNan),
                        exponent);
}

// Negative for a block that is not in the layer. One that is becomes kTaken.
HWY_INLINE Ints take_shifts(Ints& exponents, Ints highest) {
  const Ints shifts = hn::Sub(exponents, hn::Sub(hn::Max(highest, splat(0)), splat(kMostShift)));
  exponents = hn::IfThenElse(hn::Lt(shifts, splat(0)), exponents, splat(kTaken));
  return shifts;
}

// Shifts lifted codes, whose bits stay within their bytes, and takes the lift away.
class Folding {
 public:
  HWY_INLINE explicit Folding(Ints shifts)
      : is_left_out_(hn::Lt(shifts, splat(0))),
        shifts_(hn::Max(shifts, splat(0))),
        lifts_(hn::BitCast(kBytes, hn::Shl(splat(kE2M1Lift * 0x01010101), shifts_))) {}

  HWY_INLINE Ints operator()(Ints lifted) const {
    return hn::IfThenZeroElse(
        is_left_out_, as_ints(hn::Sub(hn::BitCast(kBytes, hn::Shl(lifted, shifts_)), lifts_)));
  }

 private:
  hn::Mask<hn::ScalableTag<int32_t>> is_left_out_;
  Ints shifts_;
  Bytes lifts_;
};

struct FoldedRow {
  uint8_t values[kLevel0Size];  // Of all layers, in quad order.
  float exponents[kMaxCellBlocks];
  uint16_t blocks_in[kMaxCellBlocks];  // For each layer, a bit for each block.
  int32_t layers;
  float outer_scale;
  uint8_t padding[kCacheLine + 24];
};
static_assert(sizeof(FoldedRow) % (2 * kCacheLine) == kCacheLine, "rows would share cache sets");

FOOTHILL_KERNEL void fold_row(const ActivationRun& run, uint8_t* prepared) {
  auto& row = *reinterpret_cast<FoldedRow*>(prepared);
  row.outer_scale = run.outer_scales[0];
  Ints left = hn::IfThenElse(hn::FirstN(kInts, run.blocks),
                             load_codes<8>(run.exponents, 0, run.blocks), splat(kTaken));
  Ints all_shifts = splat(-1);
  row.layers = 0;
  for (int highest = 0; (highest = largest_lane(left)) >= 0; ++row.layers) {
    const Ints shifts = take_shifts(left, splat(highest));
    all_shifts = hn::Max(all_shifts, shifts);
    uint8_t mask[8] = {};
    hn::StoreMaskBits(kInts, hn::Gt(shifts, splat(-1)), mask);
    row.blocks_in[row.layers] = load_unaligned<uint16_t>(mask);
    row.exponents[row.layers] = hn::GetLane(exponent_of_layer(splat(highest)));
  }

  // Each 16 bytes of codes make two pieces: the quads of their first eight bytes, and of the rest.
  const Bytes table = load_table(kLiftedE2M1);
  const hn::Full256<uint32_t> words;
  for (int64_t block = 0; block < run.blocks; block += 2) {
    const int64_t count = std::min<int64_t>(2, run.blocks - block) * kBlock / 8;
    const Ints codes =
        as_ints(hn::PromoteTo(hn::ScalableTag<uint64_t>(),
                              count == 8 ? load(words, run.values + block * kBlock / 2)
                                         : load(words, run.values + block * kBlock / 2, count)));
    const Ints nibbles = hn::OddEven(hn::Shuffle2301(high_nibbles(codes)), low_nibbles(codes));
    const Ints of_block =
        hn::Add(splat(static_cast<int>(block)), hn::ShiftRight<3>(hn::Iota(kInts, 0)));
    store(Folding(permute_words(all_shifts, of_block))(look_up(table, nibbles)),
          row.values + block * kBlock);
  }
}

// The layers of kWidth columns. Two are kept, and the second makes way for any more.
class FoldedSlice {
 public:
  using Room = int32_t[2][kSliceWords];

  HWY_INLINE FoldedSlice(const Cell& cell, int64_t column, const int32_t* lifted, Room& room)
      : blocks_(cell.blocks), lifted_(lifted), room_(room) {
    Ints left[kMaxCellBlocks][kVectors];
    for (int64_t i = 0; i < blocks_ * kVectors; ++i) {
      const float* scales =
          cell.scales + i / kVectors * kCellWidth + column + i % kVectors * kLanes;
      left[i / kVectors][i % kVectors] = hn::ShiftRight<23>(magnitude_bits(load(kFloats, scales)));
    }
    for (Ints any_left = splat(0); largest_lane(any_left) >= 0; ++layers_) {
      any_left = splat(kTaken);
      for (int64_t v = 0; v < kVectors; ++v) {
        Ints highest = splat(kTaken);
        for (int64_t block = 0; block < blocks_; ++block)
          highest = hn::Max(highest, left[block][v]);
        exponents_[layers_][v] = exponent_of_layer(highest);
        for (int64_t block = 0; block < blocks_; ++block) {
          const Ints shifts = hn::Max(take_shifts(left[block][v], highest), splat(-1));
          store_codes<8>(shifts, shifts_[layers_][block], v * kLanes, Whole());
          any_left = hn::Max(any_left, left[block][v]);
        }
      }
    }
  }

  int layers() const { return layers_; }
  HWY_INLINE Floats exponents(int layer, int64_t v) const { return exponents_[layer][v]; }

  HWY_INLINE const int32_t* quads(int layer) {
    const int place = std::min(layer, 1);
    if (std::exchange(held_[place], layer) == layer) return room_[place];
    for (int64_t i = 0; i < blocks_ * kVectors; ++i) {
      const int64_t block = i / kVectors, lane = i % kVectors * kLanes;
      const Folding fold(hn::PromoteTo(kInts, load(hn::Rebind<int8_t, hn::ScalableTag<int32_t>>(),
                                                   shifts_[layer][block] + lane)));
      unrolled<kQuadsPerBlock>([&](auto quad) {
        const int64_t at = (block * kQuadsPerBlock + quad) * kWidth + lane;
        store(fold(load(kInts, lifted_ + at)), room_[place] + at);
      });
    }
    return room_[place];
  }

 private:
  Floats exponents_[kMaxCellBlocks][kVectors];
  uint8_t shifts_[kMaxCellBlocks][kMaxCellBlocks][kWidth];
  int64_t blocks_;
  const int32_t* lifted_;
  Room& room_;
  int layers_ = 0, held_[2] = {-1, -1};
};

// It follows the quads in the scratch.
struct Buffers {
  FoldedSlice::Room weights;
  uint8_t x[kRows][kLevel0Size + kCacheLine];
  int32_t dots[kRows][kWidth];
  float parts[kRows][kWidth];
};
static_assert(kQuadsBytes + sizeof(Buffers) <= kKernelScratchBytes);

HWY_INLINE void copy_layer(const FoldedRow& row, int layer, int64_t steps, uint8_t* to) {
  const Ints first_bits = hn::Shl(splat(1), hn::ShiftRight<3>(hn::Iota(kInts, 0)));
  Ints blocks = splat(row.blocks_in[layer]);
  for (int64_t byte = 0; byte < steps * MatrixUnit::kStepBytes; byte += sizeof(Ints)) {
    store(hn::IfThenElseZero(hn::TestBit(blocks, first_bits), load(kInts, row.values + byte)),
          to + byte);
    blocks = hn::ShiftRight<2>(blocks);
  }
}

// A row takes no part in the layers that only other rows have.
FOOTHILL_KERNEL void multiply_tile(const Multiplication& job, const MatrixUnit& unit, int64_t row,
                                   int64_t rows, int64_t column, FoldedSlice& slice) {
  auto& buffers = *reinterpret_cast<Buffers*>(job.scratch + kQuadsBytes);
  const FoldedRow* x = reinterpret_cast<const FoldedRow*>(job.prepared) + row;
  const int64_t steps = ceil_div(job.cell.blocks * kBlock, MatrixUnit::kStepBytes);
  int layers = 0;
  for (int64_t r = 0; r < rows; ++r) layers = std::max(layers, x[r].layers);
  std::memset(buffers.parts, 0, sizeof buffers.parts);
  for (int layer = 0; layer < layers; ++layer) {
    for (int64_t r = 0; layers > 1 && r < rows; ++r) {
      if (layer < x[r].layers) copy_layer(x[r], layer, steps, buffers.x[r]);
    }
    for (int weights = 0; weights < slice.layers(); ++weights) {
      MatrixUnit::clear();
      unit.multiply(layers > 1 ? buffers.x[0] : x->values,
                    layers > 1 ? sizeof buffers.x[0] : sizeof *x, slice.quads(weights), steps);
      job.prefetcher.advance(2 * steps);
      unit.store_sums(buffers.dots, sizeof buffers.dots[0]);
      for (int64_t r = 0; r < rows; ++r) {
        if (layer >= x[r].layers) continue;
        unrolled<kVectors>([&](auto v) {
          const Floats exponents =
              hn::Add(slice.exponents(weights, v), splat(x[r].exponents[layer]));
          const Floats dots = to_floats(load(kInts, buffers.dots[r] + v * kLanes));
          float* part = buffers.parts[r] + v * kLanes;
          store(hn::Add(load(kFloats, part), scale_by_power(dots, exponents)), part);
        });
      }
    }
  }

  for (int64_t r = 0; r < rows; ++r) {
    unrolled<kVectors>([&](auto v) {
      const int64_t lane = column + v * kLanes;
      float* sum = job.sums + (row + r) * kCellWidth + lane;
      const Floats part = load(kFloats, buffers.parts[r] + v * kLanes);
      store(hn::Add(load(kFloats, sum), with_outer_scales(part, x[r].outer_scale, job.cell, lane)),
            sum);
    });
  }
}

void multiply(const Multiplication& job) {
  auto& buffers = *reinterpret_cast<Buffers*>(job.scratch + kQuadsBytes);
  MatrixUnit unit;
  for_each_panel<kWidth>(job, kLiftedE2M1, [&](int64_t column, const int32_t* lifted) {
    FoldedSlice slice(job.cell, column, lifted, buffers.weights);
    unit.for_each_tile(job.rows, [&](int64_t row, int64_t rows) {
      multiply_tile(job, unit, row, rows, column, slice);
    });
  });
}

}  // namespace

extern constinit const MatmulKernel amx_panels{
    .takes = [](const Operands& o) { return o.x == ACL_FLOAT4_E2M1; },
    .max_blocks = kMaxCellBlocks,
    .header_bytes = sizeof(FoldedRow),
    .block_bytes = 0,
    .prepare = fold_row,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA::fp4
