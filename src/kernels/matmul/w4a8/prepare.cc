// Writes rows of INT8 activations in the form that w4a8.h describes.
#include "kernels/matmul/w4a8/w4a8.h"

namespace fh::FOOTHILL_ISA::w4a8 {

FOOTHILL_KERNEL void prepare(const ActivationRun& run, uint8_t* prepared) {
  const hn::CappedTag<int8_t, kBlock> tag;
  const auto split = hn::Set(tag, kSplit);
  auto* blocks = reinterpret_cast<Block*>(prepared);
  int32_t sum = 0;
  for (int64_t block = 0; block < run.blocks; ++block) {
    bool fits = true;
    for (size_t i = 0; i < kBlock; i += sizeof split) {
      const auto x = load(tag, run.values + block * kBlock + i);
      const auto most = hn::SaturatedSub(x, split), rest = hn::Sub(hn::Sub(x, split), most);
      store(most, blocks[block].values + i);
      store(rest, blocks[run.blocks + block].values + i);
      fits &= hn::AllTrue(tag, hn::Eq(rest, hn::Zero(tag)));
      sum += sum_of_bytes(x);
    }
    blocks[block].has_rest = fits ? 0 : 1;
    blocks[block].sum = sum -= kSplit * kBlock;
  }
}

FOOTHILL_KERNEL void prepare_quads(const ActivationRun& run, uint8_t* prepared) {
  alignas(16) static constexpr ByteTable kOrder = {0, 2,  4,  6,  1, 3,  5,  7,
                                                   8, 10, 12, 14, 9, 11, 13, 15};
  const hn::CappedTag<uint8_t, kBlock> tag;
  const auto order = hn::LoadDup128(tag, kOrder.data());
  auto* blocks = reinterpret_cast<QuadBlock*>(prepared);
  int32_t sum = 0;
  for (int64_t block = 0; block < run.blocks; ++block) {
    blocks[block].before = static_cast<float>(kLift * sum);
    for (size_t i = 0; i < kBlock; i += sizeof order) {
      const auto x = load(tag, run.values + block * kBlock + i);
      store(hn::TableLookupBytes(x, order), blocks[block].values + i);
      sum += sum_of_bytes(x);
    }
    sum -= kSplit * kBlock;
    blocks[block].anchored_after = kAnchor + static_cast<float>(kLift * sum);
  }
}

}  // namespace fh::FOOTHILL_ISA::w4a8
