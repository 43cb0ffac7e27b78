// Widens a cell's scales or offsets, whichever way their table is stored.
#include "kernels/entries.h"
#include "kernels/simd/shuffles.h"

namespace fh::FOOTHILL_ISA {
namespace {

// Value kIndex of each lane's word.
template <aclDataType kType, int kIndex>
HWY_INLINE Floats value_in_word(Ints words) {
  constexpr int kBits = bits_of(kType);
  if constexpr (kType == ACL_FLOAT) {
    return as_floats(words);
  } else if constexpr (kType == ACL_BF16) {
    return as_floats(kIndex == 0 ? hn::ShiftLeft<16>(words) : hn::And(words, splat(0xFFFF0000)));
  } else {
    const Ints codes = hn::And(shift_in_zeros<kIndex * kBits>(words), splat((1 << kBits) - 1));
    if constexpr (kType == ACL_FLOAT16) return Float16::widen(hn::DemoteTo(kHalves, codes));
    return widen_e8m0(codes);
  }
}

// Whether no E8M0 code is 0 or 255, which alone are more than a float's exponent field.
HWY_INLINE bool are_plain_exponents(Four words) {
  const auto raised = [&](int w) {
    return hn::Add(hn::BitCast(kBytes, words[w]), hn::Set(kBytes, 1));
  };
  const Bytes least = hn::Min(hn::Min(raised(0), raised(1)), hn::Min(raised(2), raised(3)));
  return hn::AllFalse(kBytes, hn::Eq(hn::And(least, hn::Set(kBytes, 0xFE)), hn::Zero(kBytes)));
}

template <int kIndex>
HWY_INLINE Ints plain_exponent_in_word(Ints words) {
  if constexpr (kIndex == 3) {
    return hn::And(hn::ShiftRight<1>(words), splat(0x7F800000));
  } else {
    return hn::And(hn::ShiftLeft<23 - 8 * kIndex>(words), splat(0x7F800000));
  }
}

// A column's groups lie side by side, so 16 bytes of each of kLanes columns are transposed at once.
template <aclDataType kType>
HWY_INLINE void load_transposed(const ScaleWindow& window, float* out) {
  constexpr int kSize = bits_of(kType) / 8, kPerWord = 4 / kSize, kPerLoad = 4 * kPerWord;
  const int64_t pitch = window.column_stride * kSize;
  for (int64_t done = 0; done < window.groups; done += kPerLoad) {
    // Near the table's end the load starts early rather than running over.
    const int64_t first = std::min(window.first_group + done, window.total_groups - kPerLoad);
    const int64_t first_row = first - window.first_group;
    const bool all_wanted = first_row >= 0 && first_row + kPerLoad <= window.groups;
    for (int64_t column = 0; column < kCellWidth; column += kLanes) {
      auto words = transpose_words(window.data + column * pitch + first * kSize, pitch);
      const auto put = [&](auto i) {
        store(value_in_word<kType, i % kPerWord>(words[i / kPerWord]),
              out + (first_row + i) * kCellWidth + column);
      };
      if (kType == ACL_FLOAT8_E8M0 && all_wanted && are_plain_exponents(words)) {
        unrolled<16>([&](auto i) {
          store(plain_exponent_in_word<i % 4>(words[i / 4]),
                out + (first_row + i) * kCellWidth + column);
        });
      } else if (all_wanted) {
        unrolled<kPerLoad>(put);
      } else {
        unrolled<kPerLoad>([&](auto i) {
          if (first_row + i >= 0 && first_row + i < window.groups) put(i);
        });
      }
    }
  }
}

template <aclDataType kType>
FOOTHILL_KERNEL void load_typed(const ScaleWindow window, float* out) {
  constexpr int64_t kSize = bits_of(kType) / 8;
  const bool whole = window.columns == kCellWidth;
  if constexpr (kSize <= 4) {
    if (whole && window.column_stride != 1 && window.has_adjacent_groups() &&
        window.total_groups * kSize >= 16)
      return load_transposed<kType>(window, out);
  }
  for (int64_t group = 0; group < window.groups; ++group, out += kCellWidth) {
    const uint8_t* row = window.data + window.offset_of(window.first_group + group) * kSize;
    if (kSize == 1 && whole && window.column_stride == 2 && window.group_stride == 1) {
      // A column's pair of bytes lies side by side.
      const int second = static_cast<int>((window.first_group + group) & 1);
      for (int64_t i = 0; i < kCellWidth; i += kLanes) {
        store(widen_e8m0(hn::And(
                  hn::ShiftRightSame(hn::PromoteTo(kInts, load(kHalves, row - second + 2 * i)),
                                     8 * second),
                  splat(0xFF))),
              out + i);
      }
      continue;
    }
    uint8_t gathered[kCellWidth * kSize];
    if (!whole || window.column_stride != 1) {
      // Two loops, since g++ makes slow gather instructions of one that clamps the column.
      for (int64_t column = 0; column < window.columns; ++column)
        std::memcpy(gathered + column * kSize, row + column * window.column_stride * kSize, kSize);
      for (int64_t column = window.columns; column < kCellWidth; ++column)
        std::memcpy(gathered + column * kSize, gathered + (window.columns - 1) * kSize, kSize);
      row = gathered;
    }
    unrolled<kCellWidth / kLanes>([&](auto v) {
      if constexpr (kType == ACL_UINT64) {
        store(load_word_scales(row, v * kLanes), out + v * kLanes);
      } else {
        store(load_floats<kType>(row, v * kLanes), out + v * kLanes);
      }
    });
  }
}

}  // namespace

void load_scales(const ScaleWindow& window, float* out) {
  for_type<kScaleTypes>(window.type, [&](auto tag) { load_typed<tag()>(window, out); });
}

}  // namespace fh::FOOTHILL_ISA
