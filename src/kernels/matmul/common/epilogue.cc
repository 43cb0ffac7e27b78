#include "kernels/entries.h"
#include "kernels/simd/codecs.h"

namespace fh::FOOTHILL_ISA {

FOOTHILL_KERNEL void finish(const Epilogue& epilogue, const float* sums, int64_t rows, uint8_t* out,
                            int64_t pitch) {
  const Epilogue how = epilogue;
  for_type<kResultTypes>(how.type, [&](auto tag) {
    for (int64_t row = 0; row < rows; ++row, out += pitch) {
      for (int64_t i = 0; i < kCellWidth; i += kLanes) {
        Ints bits = load(kInts, sums + row * kCellWidth + i);
        if (how.integer_bias != nullptr) bits = hn::Add(bits, load(kInts, how.integer_bias + i));
        Floats v = how.integer_sums ? to_floats(bits) : as_floats(bits);
        if (how.column_scales != nullptr) v = hn::Mul(v, load(kFloats, how.column_scales + i));
        if (how.row_scales != nullptr) v = hn::Mul(v, splat(how.row_scales[row]));
        if (how.bias != nullptr) v = hn::Add(v, load(kFloats, how.bias + i));
        if constexpr (tag() == ACL_INT32) {
          store(bits, out + i * 4);
        } else if constexpr (tag() == ACL_INT8) {
          v = hn::Add(hn::Mul(v, load(kFloats, how.quant_scale + i)),
                      load(kFloats, how.quant_offset + i));
          store_codes<8>(IntegerEncoder<8>()(v), out, i, Whole());
        } else {
          store_floats<tag()>(v, out, i);
        }
      }
    }
  });
}

}  // namespace fh::FOOTHILL_ISA
