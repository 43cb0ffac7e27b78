// BFLOAT16 activations times 4-bit weights without offsets. Codes are exact in BFLOAT16 but scaled
// codes are not, so the scale waits for the end of its group.
#include "kernels/matmul/pairs.h"

namespace fh::FOOTHILL_ISA {
namespace {

constexpr int64_t kPanelBlocks = 8;

template <aclDataType kType>
constexpr PlaneDecoder::Table kBFloat16Values = [] {
  PlaneDecoder::Table table{};
  for (size_t code = 0; code < table.size(); ++code)
    table[code] = std::bit_cast<uint32_t>(kValues<kType>[code % 16]) >> 16;
  return table;
}();

// One FMA scales a vector, which is little enough to repay the wide tile and its sums in memory.
template <int kRows>
FOOTHILL_KERNEL void multiply_tile(const Multiplication& job, int64_t row, const int32_t* slice) {
  static_assert(kTileWidth == kCellWidth);
  const Cell cell = job.cell;
  const int64_t pitch = job.prepared_pitch;
  const uint8_t* x = job.prepared + row * pitch;
  float* sums = job.sums + row * kCellWidth;
  for (int64_t block = 0; block < cell.blocks;) {
    const int64_t group = cell.table_row(block);
    Tile<Floats, kRows> tile;
    do {
      job.prefetcher.advance<4>();
      tile.template accumulate<BFloat16Dot, kPairsPerBlock>([&](int r) { return x + r * pitch; },
                                                            slice);
      x += kBlock * 2;
    } while (++block < cell.blocks && cell.table_row(block) == group);
    std::array<Floats, kTileVectors> scales;
    unrolled<kTileVectors>(
        [&](auto v) { scales[v] = load(kFloats, cell.scales + group + v * kLanes); });
    tile.each([&](Floats dot, int r, int64_t column) {
      float* sum = sums + r * kCellWidth + column;
      store(hn::MulAdd(dot, scales[column / kLanes], load(kFloats, sum)), sum);
    });
  }
}

void multiply(const Multiplication& job) {
  const Panel<kTileWidth> panel{reinterpret_cast<int32_t*>(job.scratch),
                                job.cell.blocks * kPairsPerBlock};
  const PlaneDecoder decode(job.cell.type == ACL_INT4 ? kBFloat16Values<ACL_INT4>
                                                      : kBFloat16Values<ACL_FLOAT4_E2M1>);
  fill_with_pairs(job.cell, 0, decode, panel, job.prefetcher);
  for_each_tile<kTileRows>(
      job.rows, [&](int64_t row, auto rows) { multiply_tile<rows()>(job, row, panel.words); });
}

FOOTHILL_KERNEL void prepare(const ActivationRun& run, uint8_t* prepared) {
  for (int64_t byte = 0; byte < run.blocks * kBlock * 2; byte += sizeof(Bytes))
    store(in_pair_order(load(kBytes, run.values + byte)), prepared + byte);
}

}  // namespace

extern constinit const Product bf16_nibble_panels{
    .name = "bf16-pairs",
    .takes = [](const Operands& o) { return o.x == ACL_BF16 && is_nibble(o.weight) && !o.offsets; },
    .max_blocks = kPanelBlocks,
    .header_bytes = 0,
    .block_bytes = kBlock * 2,
    .prepare = prepare,
    .multiply = multiply,
};

}  // namespace fh::FOOTHILL_ISA
