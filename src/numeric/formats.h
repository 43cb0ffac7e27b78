// The ways to code a number, with exact scalar decoding. dtype.h gives each type its own.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>

namespace fh {

enum class RoundMode { kRint, kRound, kFloor, kCeil, kTrunc };

constexpr bool is_nearest(RoundMode mode) {
  return mode == RoundMode::kRint || mode == RoundMode::kRound;
}

// The values that share an E8M0 scale, and those that share the dual-level format's float scale.
inline constexpr int64_t kBlock = 32, kLevel0Size = 512;

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// Exact for -149..127, subnormals included.
constexpr float power_of_two(int exponent) {
  return std::bit_cast<float>(exponent >= -126 ? (exponent + 127) << 23 : 1 << (exponent + 149));
}

// Sign, exponent and mantissa with subnormals, in the manner of IEEE 754.
struct Minifloat {
  int bits;
  int mantissa_bits;
  int bias;
  uint32_t largest_code;
  uint32_t overflow_code;  // What a plain cast makes of a larger magnitude.
  uint32_t nan_code;
  bool has_infinity;

  constexpr uint32_t sign_bit() const { return 1U << (bits - 1); }

  constexpr float decode(uint32_t code) const {
    const uint32_t magnitude = code & (sign_bit() - 1);
    const int field = static_cast<int>(magnitude >> mantissa_bits);
    const uint32_t one = 1U << mantissa_bits;
    const auto units = static_cast<float>((magnitude & (one - 1)) + (field > 0 ? one : 0));
    float value = units * power_of_two((field > 0 ? field : 1) - bias - mantissa_bits);
    if (magnitude > largest_code)
      value = has_infinity && magnitude == overflow_code ? kInfinity : kNan;
    return (code & sign_bit()) != 0 ? -value : value;
  }

  constexpr float largest() const { return decode(largest_code); }
  constexpr int largest_exponent() const {
    return static_cast<int>(largest_code >> mantissa_bits) - bias;
  }
};

inline constexpr Minifloat kFloat16{16, 10, 15, 0x7BFF, 0x7C00, 0x7E00, true};

// HIFLOAT8 trades mantissa bits for range as the exponent moves away from 0.
namespace hifloat8 {

inline constexpr float kLargest = 32768;
inline constexpr uint32_t kInfinityCode = 0x6F, kNanCode = 0x80;

// For exponents of magnitude 0..15. Below 2^-15 codes 1..7 are bare powers of two.
constexpr int mantissa_bits(int magnitude) { return magnitude < 4 ? 3 : magnitude < 8 ? 2 : 1; }

// The code of 2^exponent.
constexpr int first_code(int exponent) {
  const int magnitude = exponent < 0 ? -exponent : exponent;
  if (magnitude == 0) return 0x08;
  const int lead = static_cast<int>(std::bit_floor(static_cast<unsigned>(magnitude)));
  const int prefix = lead == 8 ? 0x60 : lead * 0x10;
  return prefix + ((magnitude - lead + (exponent < 0 ? lead : 0)) << mantissa_bits(magnitude));
}

constexpr float decode(uint32_t code) {
  if (code == kNanCode) return kNan;
  const int low = static_cast<int>(code & 0x7F);
  float value = low == 0 ? 0 : power_of_two(low - 23);
  for (int exponent = -15; exponent <= 15; ++exponent) {
    const int bits = mantissa_bits(exponent < 0 ? -exponent : exponent);
    const int fraction = low - first_code(exponent);
    if (fraction >= 0 && fraction < 1 << bits) {
      value = static_cast<float>((1 << bits) + fraction) * power_of_two(exponent - bits);
    }
  }
  if (low == kInfinityCode) value = kInfinity;
  return code > 0x7F ? -value : value;
}

}  // namespace hifloat8

constexpr float decode_e8m0(uint32_t code) {
  return code == 0xFF ? kNan : power_of_two(static_cast<int>(code) - 127);
}

constexpr float decode_bfloat16(uint32_t code) { return std::bit_cast<float>(code << 16); }

// The 64-bit word that carries a matmul's output scale and offset.
struct QuantParam {
  float scale;
  float offset;

  static constexpr uint32_t kScaleBits = 0xFFFFE000;
  static constexpr int kOffsetShift = 37;

  static constexpr QuantParam decode(uint64_t word) {
    const int offset = static_cast<int>(((word >> kOffsetShift) & 0x1FF) ^ 0x100) - 0x100;
    return {std::bit_cast<float>(static_cast<uint32_t>(word) & kScaleBits),
            static_cast<float>(offset)};
  }

  // The scale keeps ten fraction bits: cut, or rounded to nearest even.
  uint64_t encode(bool round) const {
    auto bits = std::bit_cast<uint32_t>(scale);
    if (round) bits += 0xFFF + (bits >> 13 & 1);
    const auto field = static_cast<uint64_t>(static_cast<int>(fit_offset(offset)) & 0x1FF);
    return (bits & kScaleBits) | field << kOffsetShift | uint64_t{1} << 46;
  }

  // The integer that the word's nine bits can hold; NaN gives 0.
  static float fit_offset(float offset) {
    if (offset != offset) return 0;
    return __builtin_rintf(offset < -256 ? -256 : offset > 255 ? 255 : offset);
  }
};

}  // namespace fh
