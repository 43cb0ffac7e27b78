// The common case of the MX quantizers, in 16-bit lanes: 16-bit input to E2M1, to nearest even, in
// blocks of 32 whose peaks are ordinary. It gives the bits that mx_quantize.cc gives, with half
// the instructions.
#include <bit>
#include <utility>

#include "kernels/entries.h"
#include "kernels/simd/shuffles.h"

namespace fh::FOOTHILL_ISA {
namespace {

constexpr hn::ScalableTag<uint16_t> kUnsignedShorts;
constexpr hn::ScalableTag<int8_t> kSignedBytes;
constexpr int64_t kVectorBytes = sizeof(Shorts), kBlockBytes = kBlock * 2;
constexpr int64_t kMostBlocks = kMostHalves / kBlock, kGroupBlocks = kLevel0Size / kBlock;

template <aclDataType kType>
constexpr int kMantissa = kType == ACL_BF16 ? 7 : 10;

HWY_INLINE Shorts shorts(int value) { return hn::Set(kShorts, static_cast<int16_t>(value)); }
HWY_INLINE Shorts magnitude_of(Shorts v) { return hn::And(v, shorts(0x7FFF)); }

template <aclDataType kType>
HWY_INLINE std::array<Floats, 2> widen_both(Shorts v) {
  if constexpr (kType == ACL_BF16)
    return {as_floats(hn::ShiftLeft<16>(as_ints(v))),
            as_floats(hn::And(as_ints(v), splat(0xFFFF0000)))};
  const auto halves = hn::BitCast(kUnsignedShorts, v);
  return {Float16::widen(hn::LowerHalf(kHalves, halves)),
          Float16::widen(hn::UpperHalf(kHalves, halves))};
}

// The inverse of widen_both, for values that are not a NaN with a long payload.
template <aclDataType kType>
HWY_INLINE Shorts narrow_both(Floats first, Floats second) {
  if constexpr (kType == ACL_FLOAT16)
    return hn::BitCast(
        kShorts, hn::Combine(kUnsignedShorts, Float16::narrow(second), Float16::narrow(first)));
  const auto halves = [](Ints v) { return hn::BitCast(kUnsignedShorts, v); };
  const auto kept =
      hn::OddEven(halves(as_ints(second)), halves(shift_in_zeros<16>(as_ints(first))));
  const auto lost = hn::OddEven(halves(hn::ShiftLeft<16>(as_ints(second))), halves(as_ints(first)));
  // One less for an even value, so that only an odd one carries on a tie.
  const auto carry =
      hn::ShiftRight<15>(hn::SaturatedSub(lost, hn::AndNot(kept, hn::Set(kUnsignedShorts, 1))));
  return hn::BitCast(kShorts, hn::Add(kept, carry));
}

// Each block's peak magnitude, in the low half of a word.
HWY_INLINE void find_peaks(const uint8_t* x, int64_t blocks, int32_t* peaks) {
  Shorts lanes[kMostBlocks];
  for (int64_t block = 0; block < blocks; ++block) {
    Shorts peak = magnitude_of(load(kShorts, x + block * kBlockBytes));
    for (int64_t byte = kVectorBytes; byte < kBlockBytes; byte += kVectorBytes)
      peak = hn::Max(peak, magnitude_of(load(kShorts, x + block * kBlockBytes + byte)));
    lanes[block] = peak;
  }
  std::fill(lanes + blocks, lanes + round_up(blocks, kLanes), shorts(0));
  for (int64_t first = 0; first < blocks; first += kLanes) {
    Shorts peak = shorts(0);
    unrolled<kLanes / 4>([&](auto piece) {
      auto words = transpose_words(reinterpret_cast<const uint8_t*>(lanes + first) + piece * 16,
                                   kVectorBytes);
      unrolled<4>([&](auto w) { peak = hn::Max(peak, hn::BitCast(kShorts, words[w])); });
    });
    store(hn::Max(shift_in_zeros<16>(as_ints(peak)), hn::And(as_ints(peak), splat(0xFFFF))),
          peaks + first);
  }
}

// Replaces each peak by the bits of a quarter of its block's scale, in both halves of the word.
// False if a peak is not finite, or so small that this quarter is not a normal number.
template <aclDataType kType>
HWY_INLINE bool choose_scales(int32_t* peaks, int64_t blocks, uint8_t* exponents) {
  constexpr int kTopField = 0x7FFF >> kMantissa<kType>, kToE8m0 = 127 - kTopField / 2 - 2;
  bool ordinary = true;
  for_each_vector(blocks, [&](int64_t first, auto lanes) {
    const Ints peak = load(kInts, peaks + first), field = hn::ShiftRight<kMantissa<kType>>(peak);
    const auto zero = hn::Eq(peak, splat(0));
    ordinary &= hn::AllFalse(
        kInts, hn::AndNot(zero, hn::Or(hn::Lt(field, splat(5)), hn::Eq(field, splat(kTopField)))));
    store_codes<8>(hn::IfThenZeroElse(zero, hn::Add(field, splat(kToE8m0))), exponents, first,
                   lanes);
    const Ints quarter =
        hn::ShiftLeft<kMantissa<kType>>(hn::Max(hn::Sub(field, splat(4)), splat(0)));
    store(hn::Or(quarter, hn::ShiftLeft<16>(quarter)), peaks + first);
  });
  return ordinary;
}

// How many quarters of a binade a magnitude lies above a quarter of the scale; -1 if it does not.
// A tie whose lower code is even falls just short.
template <aclDataType kType>
HWY_INLINE Shorts steps_of(Shorts v, Shorts quarter) {
  const Shorts above =
      hn::BitCast(kShorts, hn::SaturatedSub(hn::BitCast(kUnsignedShorts, magnitude_of(v)),
                                            hn::BitCast(kUnsignedShorts, quarter)));
  const Shorts even = hn::VecFromMask(
      kShorts, hn::Eq(hn::And(above, shorts(1 << (kMantissa<kType> - 1))), shorts(0)));
  return hn::ShiftRight<kMantissa<kType> - 2>(hn::Add(above, even));
}

// The word of the block that holds this byte of x, in every lane.
HWY_INLINE Shorts of_block(const int32_t* words, uint64_t byte) {
  return hn::BitCast(kShorts, splat(words[byte / kBlockBytes]));
}

// Here the bytes for two vectors of values are in the order of saturate_to_bytes().

HWY_INLINE Bytes codes_of_steps(Shorts first, Shorts second) {
  // For steps 2 to 17. The boundaries 0.75, 1.25, 1.75, 2.5, 3.5 and 5 are 6, 9, 11, 13, 15 and 17.
  alignas(16) static constexpr ByteTable kCodes = {1, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7};
  const auto steps = hn::BitCast(kSignedBytes, saturate_to_bytes(first, second));
  const Bytes capped = hn::BitCast(kBytes, hn::Min(steps, hn::Set(kSignedBytes, 17)));
  return hn::TableLookupBytesOr0(load_table(kCodes), hn::SaturatedSub(capped, hn::Set(kBytes, 2)));
}

// Each piece starts with its low bytes, and ends with its high ones.
template <typename V>
HWY_INLINE Bytes sort_bytes(V shorts) {
  alignas(16) static constexpr ByteTable kOrder = {0, 2, 4, 6, 8, 10, 12, 14,
                                                   1, 3, 5, 7, 9, 11, 13, 15};
  return hn::TableLookupBytes(hn::BitCast(kBytes, shorts), load_table(kOrder));
}

HWY_INLINE void store_pairs(Bytes codes, uint8_t* to) {
  alignas(kCacheLine) static constexpr auto kOrder = [] {
    std::array<int32_t, kLanes> order{};
    for (int i = 0; i < kLanes / 2; ++i) order[i] = i % (kLanes / 4) * 4 + i / (kLanes / 4);
    return order;
  }();
  const auto both = hn::BitCast(kUnsignedShorts, codes);
  const Ints pairs = as_ints(sort_bytes(hn::Or(both, hn::ShiftRight<4>(both))));
  store(hn::LowerHalf(hn::TableLookupLanes(pairs, hn::SetTableIndices(kInts, kOrder.data()))), to);
}

// magnitudes_of(first, second, their place) gives the codes of two vectors, without their signs.
template <typename MagnitudesOf>
HWY_INLINE void encode(const uint8_t* x, int64_t blocks, const uint8_t* upcoming, uint8_t* codes,
                       const MagnitudesOf& magnitudes_of) {
  for (uint64_t byte = 0; byte < static_cast<uint64_t>(blocks * kBlockBytes);
       byte += 2 * kVectorBytes) {
    for (int64_t line = 0; line < 2 * kVectorBytes; line += kCacheLine)
      __builtin_prefetch(upcoming + byte + line, 0, 2);
    const Shorts first = load(kShorts, x + byte), second = load(kShorts, x + byte + kVectorBytes);
    const auto is_negative =
        hn::Lt(hn::BitCast(kSignedBytes, saturate_to_bytes(first, second)), hn::Zero(kSignedBytes));
    const Bytes signs =
        hn::BitCast(kBytes, hn::IfThenElseZero(is_negative, hn::Set(kSignedBytes, 8)));
    store_pairs(hn::Or(magnitudes_of(first, second, byte), signs), codes + byte / 4);
  }
}

// The least BFLOAT16 magnitudes that, divided by level0 and rounded, reach the steps at 1, 1.25,
// 1.5 and 1.75. Doubling a magnitude doubles its quotient, so these four serve every binade.
HWY_INLINE std::array<int, 4> step_starts(float level0) {
  // Each step's least float32 quotient; the first two lose their ties.
  static constexpr float kLeast[] = {0x1.010002p0F, 0x1.410002p0F, 0x1.7Fp0F, 0x1.BFp0F};
  const hn::Full128<float> floats;
  const hn::Full128<int32_t> ints;
  const auto least = hn::LoadU(floats, kLeast), divisor = hn::Set(floats, level0);
  // The product is off by far less than a BFLOAT16 step, so two trials settle it.
  auto start = hn::ShiftRight<16>(hn::BitCast(ints, hn::Mul(least, divisor)));
  const auto falls_short = [&](int ahead) {
    const auto trial = hn::BitCast(floats, hn::ShiftLeft<16>(hn::Add(start, hn::Set(ints, ahead))));
    return hn::BitCast(ints, hn::VecFromMask(floats, hn::Lt(quotient_of(trial, divisor), least)));
  };
  std::array<int, 4> starts;
  hn::StoreU(hn::Sub(hn::Sub(start, falls_short(0)), falls_short(1)), ints, starts.data());
  return starts;
}

// What step_starts() is where nothing is divided or rounded.
constexpr std::array<int, 4> kPlainStarts = {0x3F81, 0x3FA1, 0x3FC0, 0x3FE0};

// The codes of BFLOAT16 values, without dividing each. False if a boundary falls among the
// subnormals, where doubling is not an addition to the bits.
//
// Twice a value's bits, less twice those of the binade below its block's first step, has a binade
// in its high byte. That has at most two boundaries, which the low byte is compared with.
HWY_INLINE bool encode_undivided(const uint8_t* x, int64_t blocks, int32_t* quarters,
                                 const std::array<int, 4>& starts, const uint8_t* upcoming,
                                 uint8_t* codes) {
  constexpr int kOne = 0x3F80, kBinade = 1 << kMantissa<ACL_BF16>;

  bool normal = starts[0] >= 2 * kBinade;
  for (int64_t first = 0; first < blocks; first += kLanes) {
    const Ints quarter = hn::And(load(kInts, quarters + first), splat(0xFFFF));
    const Ints below = hn::IfThenElse(hn::Eq(quarter, splat(0)), splat(kBinade),
                                      hn::Add(quarter, splat(starts[0] - kOne - kBinade)));
    normal &= hn::AllFalse(kInts, hn::Lt(below, splat(kBinade)));
    store(hn::Or(hn::ShiftLeft<1>(below), hn::ShiftLeft<17>(below)), quarters + first);
  }
  if (!normal) return false;

  // For each binade: its highest code, and the steps within it that its boundaries are, or 0.
  alignas(16) static constexpr ByteTable kHighest = {0, 1, 2, 4, 6, 7}, kLower = {0, 0, 2, 1, 1, 1},
                                         kUpper = {0, 0, 0, 3, 3};
  const auto as_signed = [](Bytes v) {
    return hn::BitCast(kSignedBytes, hn::Xor(v, hn::Set(kBytes, 0x80)));
  };
  uint32_t rises = 0;
  for (int i = 1; i < 4; ++i) rises |= static_cast<uint32_t>(2 * (starts[i] - starts[0])) << 8 * i;
  const auto boundaries = [&](const ByteTable& steps) {
    return as_signed(hn::TableLookupBytes(hn::BitCast(kBytes, splat(rises)), load_table(steps)));
  };
  const auto lower = boundaries(kLower), upper = boundaries(kUpper);
  encode(x, blocks, upcoming, codes, [&](Shorts first, Shorts second, uint64_t byte) {
    const auto above = [&](Shorts v, uint64_t place) {
      return sort_bytes(hn::SaturatedSub(hn::BitCast(kUnsignedShorts, hn::Add(v, v)),
                                         hn::BitCast(kUnsignedShorts, of_block(quarters, place))));
    };
    auto bytes = interleave<uint64_t>(above(first, byte), above(second, byte + kVectorBytes));
    const auto binades = hn::BitCast(kSignedBytes, bytes[1]), within = as_signed(bytes[0]);
    const auto less_one_below = [&](auto table) {
      const auto is_below = hn::Lt(within, hn::TableLookupBytes(table, binades));
      return hn::BitCast(kBytes, hn::VecFromMask(kSignedBytes, is_below));
    };
    return hn::Add(
        hn::Add(hn::TableLookupBytes(load_table(kHighest), bytes[1]), less_one_below(lower)),
        less_one_below(upper));
  });
  return true;
}

// Takes whole vectors.
HWY_INLINE void raise_bfloat16(void* values, int64_t bytes) {
  for (auto *at = static_cast<uint8_t*>(values), *end = at + bytes; at < end; at += kVectorBytes) {
    auto both = widen_both<ACL_BF16>(load(kShorts, at));
    store(hn::Or(shift_in_zeros<16>(as_ints(raised(both[0]))), as_ints(raised(both[1]))), at);
  }
}

template <aclDataType kType>
FOOTHILL_KERNEL bool quantize_typed(const uint8_t* x, const uint8_t* smoothing, int64_t count,
                                    uint8_t* codes, float* level0, uint8_t* exponents) {
  const uint8_t* upcoming = x + std::max<int64_t>(count * 2, 4096);
  const int64_t blocks = count / kBlock;
  alignas(kCacheLine) uint8_t rounded[kMostHalves * 2];
  alignas(kCacheLine) int32_t peaks[kMostBlocks];
  if (smoothing != nullptr) {
    for (int64_t byte = 0; byte < count * 2; byte += kVectorBytes) {
      auto values = widen_both<kType>(load(kShorts, x + byte)),
           factors = widen_both<kType>(load(kShorts, smoothing + byte));
      store(narrow_both<kType>(hn::Mul(values[0], factors[0]), hn::Mul(values[1], factors[1])),
            rounded + byte);
    }
    x = rounded;
  }
  find_peaks(x, blocks, peaks);

  std::array<int, 4> starts[kMostHalves / kLevel0Size];
  for (int64_t group = 0; level0 != nullptr && group * kGroupBlocks < blocks; ++group) {
    const int64_t begin = group * kGroupBlocks, end = std::min(begin + kGroupBlocks, blocks);
    Ints peak = splat(0);
    for (int64_t first = begin; first < end; first += kLanes)
      peak = hn::Max(peak, load(kInts, peaks + first));
    float scale = level0[group] =
        hn::GetLane(widen_both<kType>(shorts(largest_lane(peak)))[0]) / largest_of(ACL_FLOAT4_E2M1);
    if (!(scale > 0 && scale < kInfinity)) return false;
    if (kType == ACL_BF16 && is_tiny(scale)) {
      if (x != rounded) std::memcpy(rounded, std::exchange(x, rounded), count * 2);
      raise_bfloat16(rounded + begin * kBlockBytes, (end - begin) * kBlockBytes);
      raise_bfloat16(peaks + begin, (end - begin) * sizeof(int32_t));
      scale *= kRaise;
    }
    const auto divide = [divisor = splat(scale)](const void* from, void* to) {
      auto values = widen_both<kType>(load(kShorts, from));
      store(narrow_both<kType>(quotient_of(values[0], divisor), quotient_of(values[1], divisor)),
            to);
    };
    // Division and rounding keep the order of magnitudes, so the peaks need not be found again.
    for (int64_t first = begin; first < end; first += kLanes) divide(peaks + first, peaks + first);
    if constexpr (kType == ACL_BF16) {
      starts[group] = step_starts(scale);
    } else {
      for (int64_t byte = begin * kBlockBytes; byte < end * kBlockBytes; byte += kVectorBytes)
        divide(x + byte, rounded + byte);
    }
  }
  if (!choose_scales<kType>(peaks, blocks, exponents)) return false;

  if constexpr (kType == ACL_BF16) {
    if (level0 == nullptr) return encode_undivided(x, blocks, peaks, kPlainStarts, upcoming, codes);
    for (int64_t first = 0; first < blocks; first += kGroupBlocks) {
      const int64_t byte = first * kBlockBytes;
      if (!encode_undivided(x + byte, std::min(kGroupBlocks, blocks - first), peaks + first,
                            starts[first / kGroupBlocks], upcoming + byte, codes + byte / 4))
        return false;
    }
    return true;
  }
  if (level0 != nullptr) x = rounded;
  encode(x, blocks, upcoming, codes, [&](Shorts first, Shorts second, uint64_t byte) {
    return codes_of_steps(steps_of<kType>(first, of_block(peaks, byte)),
                          steps_of<kType>(second, of_block(peaks, byte + kVectorBytes)));
  });
  return true;
}

// Each lane has a block, and so a scale, of its own.
template <aclDataType kType>
FOOTHILL_KERNEL bool quantize_columns(const MxColumns block) {
  alignas(kCacheLine) uint8_t quarters[kMostMxColumns * 2];
  const int64_t row_bytes = block.columns * 2;
  std::memset(quarters, 0, row_bytes);
  for (int64_t row = 0; row < block.rows; ++row) {
    for (int64_t byte = 0; byte < row_bytes; byte += kVectorBytes) {
      const Shorts v = load(kShorts, block.x + row * block.x_pitch + byte);
      store(hn::Max(load(kShorts, quarters + byte), magnitude_of(v)), quarters + byte);
    }
  }
  for (int64_t first = 0; first < block.columns; first += kLanes) {
    alignas(kCacheLine) int32_t peaks[kLanes];
    store(hn::PromoteTo(kInts, load(kHalves, quarters + first * 2)), peaks);
    if (!choose_scales<kType>(peaks, kLanes, block.exponents + first)) return false;
    store(hn::DemoteTo(kHalves, shift_in_zeros<16>(load(kInts, peaks))), quarters + first * 2);
  }
  for (int64_t row = 0; row < block.rows; ++row) {
    const uint8_t* x = block.x + row * block.x_pitch;
    encode(x, block.columns / kBlock, x + block.upcoming, block.codes + row * block.codes_pitch,
           [&](Shorts first, Shorts second, uint64_t byte) {
             return codes_of_steps(
                 steps_of<kType>(first, load(kShorts, quarters + byte)),
                 steps_of<kType>(second, load(kShorts, quarters + byte + kVectorBytes)));
           });
  }
  return true;
}

bool is_common(const MxRule& rule, aclDataType x_type, int64_t count) {
  return rule.type == ACL_FLOAT4_E2M1 && rule.mode == RoundMode::kRint && rule.divisor == 0 &&
         (x_type == ACL_BF16 || x_type == ACL_FLOAT16) && count % (2 * kBlock) == 0;
}

}  // namespace

bool try_mxfp4_halves(const MxRule& rule, aclDataType x_type, const uint8_t* x,
                      const uint8_t* smoothing, int64_t count, uint8_t* codes, float* level0,
                      uint8_t* exponents) {
  if (!is_common(rule, x_type, count) || rule.block_size != kBlock || count > kMostHalves)
    return false;
  return (x_type == ACL_BF16
              ? quantize_typed<ACL_BF16>
              : quantize_typed<ACL_FLOAT16>)(x, smoothing, count, codes, level0, exponents);
}

bool try_mx_columns(const MxRule& rule, aclDataType x_type, const MxColumns& block) {
  return is_common(rule, x_type, block.columns) &&
         (x_type == ACL_BF16 ? quantize_columns<ACL_BF16> : quantize_columns<ACL_FLOAT16>)(block);
}

}  // namespace fh::FOOTHILL_ISA
