// Writes rows of MXFP4 activations as signed bytes, with the anchors that carry their scales.
#include "kernels/matmul/fp4/steps.h"

namespace fh::FOOTHILL_ISA::fp4 {
namespace {

// An anchor is 1.5 * 2^23 times a quarter of the scale, as both sides are doubled. Its exponent
// field is then the scale's plus this, and must lie in 1..254: one short of the scales' range.
constexpr int kAnchorRise = 21;

// The exponent of a row's headroom.
HWY_INLINE int headroom_of(const ActivationRun& run) {
  constexpr int kMostHeadroom = 20;
  // Raised, tiny scales stay too small to overflow with any of the weight's.
  constexpr int kTiny = 64, kTinyHeadroom = -48;
  int highest = 0;
  for (int64_t block = 0; block < run.blocks; ++block)
    highest = std::max(highest, run.exponents[block] % 0xFF);
  return highest < kTiny ? kTinyHeadroom
                         : std::clamp(highest + kAnchorRise - 254, 0, kMostHeadroom);
}

}  // namespace

FOOTHILL_KERNEL void prepare(const ActivationRun& run, uint8_t* prepared) {
  const int headroom = headroom_of(run);
  const hn::Full128<uint8_t> bytes;
  const hn::Full128<uint64_t> sums;
  const auto table = hn::Load(bytes, kLiftedE2M1.data());
  auto& row = *reinterpret_cast<PreparedRow*>(prepared);
  row.outer_scale = run.outer_scales[0];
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

FOOTHILL_KERNEL void prepare_steps(const ActivationRun& run, uint8_t* prepared) {
  const int headroom = headroom_of(run);
  auto& header = *reinterpret_cast<StepsHeader*>(prepared);
  header.headroom = power_of_two(headroom);
  header.outer_scale = run.outer_scales[0];
  auto* step = reinterpret_cast<PreparedStep*>(&header + 1);
  const Ints lifts = as_ints(hn::Set(kBytes, kE2M1Lift));
  for (int64_t block = 0; block < run.blocks; block += kStepBlocks, ++step) {
    const Ints exponents = exponents_of_step(run.exponents + block);
    const Ints field = hn::Add(exponents, splat(kAnchorRise - headroom));
    // The highest scale of all doubles its values instead.
    const auto doubles = hn::Gt(field, splat(254));
    Ints lifted = splat(0);
    const uint8_t* codes = run.values + block * kBlock / 2;
    decode_step(codes, Adjacent(), load_table(kSignedE2M1), [&](auto j, Ints v) {
      v = as_ints(
          hn::Add(hn::BitCast(kBytes, v), hn::BitCast(kBytes, hn::IfThenElseZero(doubles, v))));
      store(v, step->values[j]);
      lifted = ByteDot::add(lifted, lifts, v);
    });
    const Ints anchor = hn::Or(hn::ShiftLeft<23>(hn::Min(field, splat(254))), splat(1 << 22));
    store(hn::Sub(anchor, ByteDot::finish(lifted)), step->start);
    store(hn::Or(anchor, hn::VecFromMask(kInts, hn::Eq(exponents, splat(0xFF)))), step->anchor);
  }
}

void prepare_groups_of_steps(const ActivationRun& run, uint8_t* prepared) {
  ActivationRun group = run;
  for (int64_t left = run.blocks; left > 0; left -= kGroupBlocks, prepared += kGroupBytes) {
    group.blocks = std::min(left, kGroupBlocks);
    prepare_steps(group, prepared);
    group.values += kLevel0Size / 2;
    group.exponents += kGroupBlocks;
    ++group.outer_scales;
  }
}

}  // namespace fh::FOOTHILL_ISA::fp4
