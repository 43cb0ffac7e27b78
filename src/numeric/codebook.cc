#include "numeric/codebook.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "numeric/dtype.h"

namespace fh {
namespace {

float value_of(aclDataType type, uint32_t code) {
  switch (type) {
    case ACL_INT8: return static_cast<int8_t>(code);
    case ACL_INT4: return kValues<ACL_INT4>[code];
    case ACL_HIFLOAT8: return hifloat8::decode(code);
    case ACL_FLOAT8_E8M0: return decode_e8m0(code);
    default: return minifloat_of(type).decode(code);
  }
}

}  // namespace

const Codebook& Codebook::of(aclDataType type) {
  static constexpr std::array kCoded = {ACL_INT4,        ACL_INT8,          ACL_FLOAT4_E2M1,
                                        ACL_FLOAT4_E1M2, ACL_FLOAT8_E4M3FN, ACL_FLOAT8_E5M2,
                                        ACL_HIFLOAT8,    ACL_FLOAT8_E8M0};
  static const auto books = std::apply(
      [](auto... each) { return std::array<Codebook, sizeof...(each)>{Codebook(each)...}; },
      kCoded);
  return books.at(std::find(kCoded.begin(), kCoded.end(), type) - kCoded.begin());
}

Codebook::Codebook(aclDataType type) : only_positive_(type == ACL_FLOAT8_E8M0) {
  for (uint32_t code = 0; code < 256; ++code) values_[code] = value_of(type, code);
  positive_ = ladder(type, false);
  if (!only_positive_) negative_ = ladder(type, true);
  if (only_positive_) nan_code_ = 0xFF;
  if (type == ACL_HIFLOAT8) nan_code_ = hifloat8::kNanCode;
  if (type == ACL_FLOAT8_E4M3FN || type == ACL_FLOAT8_E5M2) nan_code_ = minifloat_of(type).nan_code;
}

Codebook::Ladder Codebook::ladder(aclDataType type, bool negative) const {
  Ladder result;
  auto& [steps, finite] = result;
  const int codes = 1 << bits_of(type);
  // Without a -0, small negative values round to the only zero.
  if (negative && values_[codes / 2] != 0) steps[finite++] = {0, 0};
  for (int code = 0; code < codes; ++code) {
    if (std::isfinite(values_[code]) && std::signbit(values_[code]) == negative)
      steps[finite++] = {std::abs(values_[code]), static_cast<uint8_t>(code)};
  }
  std::sort(steps.begin(), steps.begin() + finite,
            [](const Step& a, const Step& b) { return a.magnitude < b.magnitude; });

  const Step top = steps[finite - 1];
  const double next = type == ACL_FLOAT8_E8M0 ? 2 * top.magnitude
                      : type == ACL_HIFLOAT8  ? 1.5 * top.magnitude
                                              : 2 * top.magnitude - steps[finite - 2].magnitude;
  const bool overflows = type != ACL_INT8 && !is_nibble(type);
  steps[finite] = {next, static_cast<uint8_t>(top.code + (overflows ? 1 : 0))};
  return result;
}

uint8_t Codebook::encode(double value, RoundMode mode, bool saturate) const {
  if (std::isnan(value) || (only_positive_ && value <= 0)) return nan_code_;
  const bool negative = std::signbit(value);
  const auto& [steps, finite] = negative ? negative_ : positive_;
  const double magnitude = std::abs(value);

  // A search without branches, which random data would mispredict.
  const Step* below = steps.data();
  for (int span = finite; span > 1; span -= span / 2)
    below += below[span / 2].magnitude <= magnitude ? span / 2 : 0;
  if (saturate && below == &steps[finite - 1]) return below->code;

  const double middle = (below[0].magnitude + below[1].magnitude) / 2;
  bool rises = std::isinf(magnitude);
  if (mode == RoundMode::kRint || mode == RoundMode::kRound) {
    rises = magnitude > middle ||
            (magnitude == middle && (mode == RoundMode::kRound || below->code % 2 != 0));
  } else if (mode == (negative ? RoundMode::kFloor : RoundMode::kCeil)) {
    rises = magnitude > below->magnitude;
  }
  return below[rises ? 1 : 0].code;
}

}  // namespace fh
