#include "numeric/codebook.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "numeric/dtype.h"

namespace fh {

const Codebook& Codebook::of(aclDataType type) {
  static const auto* const books = [] {
    auto* all = new std::vector<Codebook>();
    for (const aclDataType each : kLowBitTypes) all->push_back(Codebook(each));
    return all;
  }();
  return books->at(std::find(kLowBitTypes.begin(), kLowBitTypes.end(), type) -
                   kLowBitTypes.begin());
}

Codebook::Codebook(aclDataType type) : only_positive_(traits_of(type).coding == Coding::kExponent) {
  for (uint32_t code = 0; code < 256; ++code) values_[code] = value_of(type, code);
  positive_ = ladder(type, false);
  if (!only_positive_) negative_ = ladder(type, true);
  switch (traits_of(type).coding) {
    case Coding::kMinifloat: nan_code_ = minifloat_of(type).nan_code; break;
    case Coding::kHiFloat8: nan_code_ = hifloat8::kNanCode; break;
    case Coding::kExponent: nan_code_ = 0xFF; break;
    case Coding::kInteger:
    case Coding::kNone: break;
  }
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
