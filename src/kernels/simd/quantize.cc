#include "kernels/simd/codecs.h"
#include "kernels/simd/entries.h"

namespace fh::FOOTHILL_ISA {

FOOTHILL_KERNEL void quantize(const Quantization& how, const float* values, int64_t count,
                              uint8_t* codes) {
  const PerColumn divisor = how.divisor, offset = how.offset;
  const Floats multiplier = splat(how.multiplier);
  const bool divides = divisor.values != nullptr || divisor.value != 1;
  with_encoder(
      how.type, how.mode, Overflow::kSaturate, [&]<typename Encoder>(const Encoder& encode) {
        if (!divides && offset.values == nullptr &&
            std::bit_cast<uint32_t>(offset.value) == 0x80000000) {
          return for_each_vector(count, [&](int64_t i, auto lanes) {
            store_codes<Encoder::kBits>(
                encode(hn::Mul(load(kFloats, values + i, lanes), multiplier)), codes, i, lanes);
          });
        }
        for_each_vector(count, [&](int64_t i, auto lanes) {
          const auto column = [&](const PerColumn& table) {
            return table.values != nullptr ? load(kFloats, table.values + i, lanes)
                                           : splat(table.value);
          };
          Floats v = load(kFloats, values + i, lanes);
          if (divides) v = hn::Div(v, column(divisor));
          store_codes<Encoder::kBits>(encode(hn::Add(hn::Mul(v, multiplier), column(offset))),
                                      codes, i, lanes);
        });
      });
}

}  // namespace fh::FOOTHILL_ISA
