// The MX quantizers: a power of two for each block, then codes.
#include <bit>

#include "kernels/entries.h"
#include "kernels/simd/shuffles.h"

namespace fh::FOOTHILL_ISA {
namespace {

constexpr int64_t kChunk = 1024;
constexpr int kBlockVectors = kBlock / kLanes;

// The E8M0 byte of each lane's peak, which is given as float bits.
HWY_INLINE Ints exponent_of_peak(const MxRule& rule, Ints peak) {
  const auto not_finite = hn::Gt(peak, splat(0x7F7FFFFF));
  if (rule.divisor == 0) {
    const Ints floor =
        hn::Sub(hn::ShiftRight<23>(peak), splat(minifloat_of(rule.type).largest_exponent()));
    return hn::IfThenElse(not_finite, splat(0xFF), hn::Max(floor, splat(0)));
  }
  const Ints ratio = as_ints(
      quotient_of(as_floats(hn::Max(peak, as_ints(splat(rule.least_peak)))), splat(rule.divisor)));
  const Ints field = hn::ShiftRight<23>(ratio);
  const Ints slack = hn::IfThenElseZero(hn::Eq(field, splat(0)),
                                        splat(rule.raises_subnormals ? 0x400000 : 0x7FFFFF));
  const Ints raised =
      hn::Sub(field, hn::VecFromMask(kInts, hn::Gt(hn::And(ratio, splat(0x7FFFFF)), slack)));
  return hn::IfThenElse(not_finite, splat(0xFF), hn::Min(raised, splat(254)));
}

// 1 / 2^(byte - 127), and NaN for byte 255, which makes every code 0.
HWY_INLINE Floats inverse_of(Ints exponents) {
  return widen_e8m0(hn::And(hn::Sub(splat(254), exponents), splat(0xFF)));
}

// Values of whole blocks, padded with zeros, and the peak of each lane of each 32.
struct Chunk {
  alignas(kCacheLine) float values[kChunk];
  Ints peaks[kChunk / kBlock];
  int64_t count;

  int64_t units() const { return ceil_div(count, kBlock); }

  // Calls get(first, lanes) for each vector.
  template <typename Get>
  HWY_INLINE void fill(int64_t length, const Get& get) {
    count = length;
    const auto fill_unit = [&](int64_t unit, const auto& get_vector) {
      Ints peak = splat(0);
      unrolled<kBlockVectors>([&](auto v) {
        const Floats value = get_vector(unit * kBlock + v * kLanes);
        store(value, values + unit * kBlock + v * kLanes);
        peak = v == 0 ? magnitude_bits(value) : hn::Max(peak, magnitude_bits(value));
      });
      peaks[unit] = peak;
    };
    for (int64_t unit = 0; unit < count / kBlock; ++unit)
      fill_unit(unit, [&](int64_t i) { return get(i, Whole()); });
    if (count % kBlock == 0) return;
    fill_unit(count / kBlock, [&](int64_t i) {
      const int64_t lanes = std::min(count - i, kLanes);
      return lanes > 0 ? as_floats(keep(as_ints(get(i, lanes)), lanes)) : splat(0.0F);
    });
  }
};

HWY_INLINE void raise_all(float* values, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) store(raised(load(kFloats, values + i)), values + i);
}

// Leaves each value times its block's inverse as it is.
HWY_INLINE void raise_tiny_blocks(Chunk& chunk, float* inverses) {
  for (int64_t unit = 0; unit < chunk.units(); ++unit) {
    if (!(inverses[unit] > kHugeMultiplier)) continue;
    inverses[unit] /= kRaise;
    raise_all(chunk.values + unit * kBlock, kBlock);
  }
}

FOOTHILL_KERNEL void encode_chunk(const MxRule& rule, Chunk& chunk, uint8_t* codes,
                                  uint8_t* exponents) {
  const int64_t per_block = rule.block_size / kBlock, blocks = ceil_div(chunk.units(), per_block);
  for (int64_t unit = 0; per_block > 1 && unit < chunk.units(); ++unit) {
    Ints& peak = chunk.peaks[unit / per_block];
    peak = unit % per_block == 0 ? chunk.peaks[unit] : hn::Max(peak, chunk.peaks[unit]);
  }
  std::fill(chunk.peaks + blocks, chunk.peaks + round_up(blocks, kLanes), as_ints(splat(1.0F)));

  float inverses[kChunk / kBlock];
  bool any_tiny = false;
  for_each_vector(blocks, [&](int64_t first, auto lanes) {
    Ints peak = splat(0);
    unrolled<kLanes / 4>([&](auto piece) {
      auto words = transpose_words(
          reinterpret_cast<const uint8_t*>(chunk.peaks + first) + piece * 16, sizeof(Ints));
      peak = hn::Max(peak, hn::Max(hn::Max(words[0], words[1]), hn::Max(words[2], words[3])));
    });
    const Ints bytes = exponent_of_peak(rule, peak);
    store_codes<8>(bytes, exponents, first, lanes);
    const Floats inverse = inverse_of(bytes);
    store(inverse, inverses + first);
    const auto huge = hn::RebindMask(kInts, hn::Gt(inverse, splat(kHugeMultiplier)));
    any_tiny |= !hn::AllFalse(kInts, hn::And(huge, hn::Gt(peak, splat(0))));
  });
  for (int64_t unit = chunk.units(); per_block > 1 && unit-- > 0;)
    inverses[unit] = inverses[unit / per_block];
  if (HWY_UNLIKELY(any_tiny)) raise_tiny_blocks(chunk, inverses);

  const auto inverse_at = [&](int64_t i) {
    return splat(inverses[static_cast<uint64_t>(i) / kBlock]);
  };
  with_minifloat_encoder(rule.type, rule.mode, Overflow::kSaturate, [&](const auto& encode) {
    encode_run(encode, chunk.count, codes, [&](int64_t i, auto) {
      return hn::Mul(load(kFloats, chunk.values + i), inverse_at(i));
    });
  });
}

// Loads a vector, and asks for the memory a few chunks on.
template <aclDataType kType, typename Lanes>
HWY_INLINE Floats stream_floats(const uint8_t* x, int64_t first, Lanes lanes) {
  constexpr int64_t kLookahead = 4096;
  if (first % (kCacheLine * 8 / bits_of(kType)) == 0)
    __builtin_prefetch(x + bytes_of(kType, first) + kLookahead, 0, 2);
  return load_floats<kType>(x, first, lanes);
}

template <aclDataType kType>
FOOTHILL_KERNEL void load_chunk(const uint8_t* x, int64_t count, Chunk& chunk) {
  chunk.fill(count, [&](int64_t i, auto lanes) { return stream_floats<kType>(x, i, lanes); });
}

// A NaN here came from 16 bits or from arithmetic, so its low half is zero and cannot carry.
template <aclDataType kType>
HWY_INLINE Floats round_to(Floats v) {
  if constexpr (kType == ACL_FLOAT16) return Float16::widen(Float16::narrow(v));
  const Ints odd = hn::And(hn::ShiftRight<16>(as_ints(v)), splat(1));
  return as_floats(hn::And(hn::Add(hn::Add(as_ints(v), odd), splat(0x7FFF)), splat(0xFFFF0000)));
}

template <aclDataType kType>
FOOTHILL_KERNEL float divide_by_level0(const uint8_t* x, const uint8_t* smoothing, int64_t count,
                                       Chunk& chunk) {
  if (smoothing != nullptr) {
    chunk.fill(count, [&](int64_t i, auto lanes) {
      return round_to<kType>(
          hn::Mul(stream_floats<kType>(x, i, lanes), load_floats<kType>(smoothing, i, lanes)));
    });
  } else {
    load_chunk<kType>(x, count, chunk);
  }
  Ints peak = splat(0);
  for (int64_t unit = 0; unit < chunk.units(); ++unit) peak = hn::Max(peak, chunk.peaks[unit]);
  const float level0 = std::bit_cast<float>(largest_lane(peak)) / largest_of(ACL_FLOAT4_E2M1);
  if (level0 == 0 || level0 != level0) return level0;
  if (is_tiny(level0)) raise_all(chunk.values, round_up(count, kBlock));
  const Floats divisor = splat(is_tiny(level0) ? level0 * kRaise : level0);
  chunk.fill(count, [&](int64_t i, auto) {
    return round_to<kType>(quotient_of(load(kFloats, chunk.values + i), divisor));
  });
  return level0;
}

}  // namespace

void mx_quantize(const MxRule& rule, aclDataType x_type, const uint8_t* x, int64_t count,
                 uint8_t* codes, uint8_t* exponents) {
  const int64_t step = kChunk / rule.block_size * rule.block_size;
  Chunk chunk;
  for (int64_t first = 0; first < count; first += step) {
    const int64_t length = std::min(step, count - first);
    const uint8_t* from = x + bytes_of(x_type, first);
    uint8_t *to = codes + bytes_of(rule.type, first), *scales = exponents + first / rule.block_size;
    if (try_mxfp4_halves(rule, x_type, from, nullptr, length, to, nullptr, scales)) continue;
    for_type<kFloatTypes>(x_type, [&](auto tag) { load_chunk<tag()>(from, length, chunk); });
    encode_chunk(rule, chunk, to, scales);
  }
}

void dual_level_quantize(const MxRule& rule, aclDataType x_type, const uint8_t* x,
                         const uint8_t* smoothing, int64_t count, uint8_t* codes, float* level0,
                         uint8_t* exponents) {
  // Several groups at once hide the wait for each one's scales.
  if (try_mxfp4_halves(rule, x_type, x, smoothing, count, codes, level0, exponents)) return;
  Chunk chunk;
  for (int64_t first = 0; first < count; first += kLevel0Size, ++level0) {
    const int64_t length = std::min(kLevel0Size, count - first);
    const uint8_t* factors = smoothing != nullptr ? smoothing + first * 2 : nullptr;
    if (try_mxfp4_halves(rule, x_type, x + first * 2, factors, length, codes + first / 2, level0,
                         exponents + first / kBlock))
      continue;
    for_type<kHalfTypes>(x_type, [&](auto type) {
      *level0 = divide_by_level0<type()>(x + first * 2, factors, length, chunk);
    });
    if (*level0 == *level0) {
      encode_chunk(rule, chunk, codes + first / 2, exponents + first / kBlock);
    } else {
      // Every quotient would be NaN.
      std::memset(codes + first / 2, 0, bytes_of(rule.type, length));
      std::memset(exponents + first / kBlock, 0xFF, ceil_div(length, kBlock));
    }
  }
}

FOOTHILL_KERNEL void raise_peaks(aclDataType x_type, const uint8_t* x, int64_t count,
                                 float* peaks) {
  for_type<kFloatTypes>(x_type, [&](auto tag) {
    for_each_vector(count, [&](int64_t i, auto lanes) {
      store(
          hn::Max(load(kInts, peaks + i, lanes), magnitude_bits(stream_floats<tag()>(x, i, lanes))),
          peaks + i, lanes);
    });
  });
}

FOOTHILL_KERNEL void mx_exponents(const MxRule& rule, float* peaks, int64_t count,
                                  uint8_t* exponents) {
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Ints bytes = exponent_of_peak(rule, load(kInts, peaks + i, lanes));
    store_codes<8>(bytes, exponents, i, lanes);
    store(inverse_of(bytes), peaks + i, lanes);
  });
}

}  // namespace fh::FOOTHILL_ISA
