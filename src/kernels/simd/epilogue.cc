#include "kernels/simd/codecs.h"
#include "kernels/simd/entries.h"

namespace fh::FOOTHILL_ISA {

FOOTHILL_KERNEL void finish(const Epilogue& epilogue, const float* sums, int64_t rows, uint8_t* out,
                            int64_t pitch) {
  const Epilogue how = epilogue;
  with_type<ACL_BF16, ACL_FLOAT16, ACL_FLOAT, ACL_INT8>(how.type, [&](auto tag) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < kCellWidth; i += kLanes) {
        Floats v = load(kFloats, sums + row * kCellWidth + i);
        if (how.bias != nullptr) v = hn::Add(v, load(kFloats, how.bias + i));
        if constexpr (tag() == ACL_INT8) {
          v = hn::Add(hn::Mul(v, load(kFloats, how.quant_scale + i)),
                      load(kFloats, how.quant_offset + i));
          store_codes<8>(IntegerEncoder<8>()(v), out + row * pitch, i, Whole());
        } else {
          store_floats<tag()>(v, out + row * pitch, i);
        }
      }
    }
  });
}

}  // namespace fh::FOOTHILL_ISA
