#include "reference/quantizers.h"

#include <algorithm>
#include <cmath>

namespace reference {
namespace {

float peak_of(const Data& x, int64_t begin, int64_t end) {
  float peak = 0;
  for (int64_t i = begin; i < end && !std::isnan(peak); ++i) {
    if (!(std::abs(x[i]) <= peak)) peak = static_cast<float>(std::abs(x[i]));
  }
  return peak;
}

}  // namespace

uint64_t MxQuantizer::exponent_for(float peak) const {
  if (!std::isfinite(peak)) return 255;
  if (algorithm == 0)
    return peak == 0 ? 0 : std::max(std::ilogb(peak) - std::ilogb(largest(type)) + 127, 0);
  const float ratio = std::max(peak, static_cast<float>(low_bound)) /
                      static_cast<float>(type_max != 0 ? type_max : largest(type));
  if (ratio < 0x1p-126) return algorithm == 1 && ratio > 0x1p-127 ? 1 : 0;
  return std::min(static_cast<int>(std::ceil(std::log2(static_cast<double>(ratio)))) + 127, 254);
}

MxQuantizer::Result MxQuantizer::quantize_rows(const Data& x) const {
  const int64_t k = x.size(-1), pairs = (k + 2 * block_size - 1) / (2 * block_size);
  Shape scale_shape = x.shape;
  scale_shape.at(scale_shape.size() - 1) = pairs;
  scale_shape.push_back(2);
  Result result{Data(type, x.shape), Data(ACL_FLOAT8_E8M0, scale_shape)};
  for (int64_t row = 0; row < x.count() / k; ++row) {
    for (int64_t block = 0; block * block_size < k; ++block) {
      const int64_t begin = row * k + block * block_size,
                    end = std::min(begin + block_size, (row + 1) * k);
      const uint64_t exponent = exponent_for(peak_of(x, begin, end));
      result.exponents.codes[row * pairs * 2 + block] = exponent;
      for (int64_t i = begin; i < end; ++i)
        result.codes.codes[i] = reference::quantize(
            type, static_cast<float>(x[i] / decode(ACL_FLOAT8_E8M0, exponent)), rounding);
    }
  }
  return result;
}

MxQuantizer::Result MxQuantizer::quantize(const Data& x, int64_t axis) const {
  const Result rows = quantize_rows(x.with_axes_swapped(axis, -1));
  return {rows.codes.with_axes_swapped(axis, -1),
          rows.exponents.with_axes_swapped(axis < 0 ? axis - 1 : axis, -2)};
}

MxQuantizer::Result MxQuantizer::quantize_dual_level(const Data& x, const Data& smoothing) const {
  const int64_t k = x.size(-1), groups = (k + 511) / 512;
  Shape level0_shape = x.shape;
  level0_shape.back() = groups;
  Data t = x, level0(ACL_FLOAT, level0_shape);
  for (int64_t i = 0; smoothing && i < x.count(); ++i)
    t.codes[i] = cast(x.type, static_cast<float>(x[i] * smoothing.cyclic(i)));
  for (int64_t group = 0; group < level0.count(); ++group) {
    const int64_t row = group / groups, begin = row * k + group % groups * 512,
                  end = std::min(begin + 512, (row + 1) * k);
    const float scale = peak_of(t, begin, end) / 6;
    level0.codes[group] = cast(ACL_FLOAT, scale);
    for (int64_t i = begin; scale != 0 && i < end; ++i)
      t.codes[i] = cast(x.type, static_cast<float>(t[i]) / scale);
  }
  Result result = quantize_rows(t);
  result.level0 = level0;
  return result;
}

}  // namespace reference
