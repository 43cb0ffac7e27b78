// Intel's matrix unit. It is in assembly, since g++'s intrinsics do not say what memory they use.
#pragma once

#include <utility>

#include "kernels/simd/vector.h"

namespace fh::FOOTHILL_ISA {

// Up to 32 rows by 32 columns of 32-bit sums, as two by two of the unit's registers. With an odd
// number of rows, the upper and the lower two share the middle one.
class MatrixUnit {
 public:
  static constexpr int64_t kRows = 32, kWidth = 32, kStepBytes = 64;

  MatrixUnit() = default;
  MatrixUnit(const MatrixUnit&) = delete;
  MatrixUnit& operator=(const MatrixUnit&) = delete;
  // Else the system would save 8 KB more each time that it switches threads.
  ~MatrixUnit() { asm volatile("tilerelease"); }

  // Calls use(first row, rows) over all rows, with the unit shaped for them.
  template <typename Use>
  HWY_INLINE void for_each_tile(int64_t rows, const Use& use) {
    // An even height, so that only the last tile can need another shape.
    const int64_t height = round_up(ceil_div(rows, ceil_div(rows, kRows)), 2);
    for (int64_t row = 0; row < rows; row += height) {
      shape(std::min(height, rows - row));
      use(row, std::min(height, rows - row));
    }
  }

  static HWY_INLINE void clear() {
    unrolled<4>([](auto sums) { asm volatile("tilezero %%tmm%c0" : : "i"(sums())); });
  }

  // Rows of sums are `pitch` bytes apart.
  HWY_INLINE void load_sums(const void* from, int64_t pitch) const {
    unrolled<4>(
        [&](auto i) { load<i>(static_cast<const uint8_t*>(from) + start(i, pitch), pitch); });
  }
  HWY_INLINE void store_sums(void* to, int64_t pitch) const {
    unrolled<4>([&](auto i) { store<i>(static_cast<uint8_t*>(to) + start(i, pitch), pitch); });
  }

  // Adds rows of signed bytes times a slice, which has kWidth quads for each four of them.
  HWY_INLINE void multiply(const uint8_t* x, int64_t pitch, const int32_t* slice,
                           int64_t steps) const {
    for (; steps > 0; --steps, x += kStepBytes, slice += kStepBytes / 4 * kWidth) {
      load<4>(x, pitch);
      load<6>(slice, 4 * kWidth);
      add<0>();
      load<7>(slice + kWidth / 2, 4 * kWidth);
      add<1>();
      load<5>(x + lower_row_ * pitch, pitch);
      add<2>();
      add<3>();
    }
  }

 private:
  struct alignas(kCacheLine) Configuration {
    uint8_t palette = 1, reserved[15]{};
    uint16_t row_bytes[16]{};
    uint8_t rows[16]{};
  };

  // Registers 0 to 3 are sums, 4 and 5 are rows of x, and 6 and 7 are weights.
  HWY_INLINE void shape(int64_t rows) {
    const int64_t half = ceil_div(rows, 2);
    lower_row_ = rows - half;
    if (half == std::exchange(half_, half)) return;
    Configuration configuration;
    for (int i = 0; i < 8; ++i) {
      configuration.row_bytes[i] = kStepBytes;
      configuration.rows[i] = i < 6 ? half : kStepBytes / 4;
    }
    asm volatile("ldtilecfg %0" : : "m"(configuration));
  }

  HWY_INLINE int64_t start(int sums, int64_t pitch) const {
    return sums / 2 * lower_row_ * pitch + sums % 2 * kStepBytes;
  }

  template <int kRegister>
  static HWY_INLINE void load(const void* from, int64_t pitch) {
    asm volatile("tileloadd (%1, %2), %%tmm%c0"
                 :
                 : "i"(kRegister), "r"(from), "r"(pitch)
                 : "memory");
  }

  template <int kRegister>
  static HWY_INLINE void store(void* to, int64_t pitch) {
    asm volatile("tilestored %%tmm%c0, (%1, %2)"
                 :
                 : "i"(kRegister), "r"(to), "r"(pitch)
                 : "memory");
  }

  template <int kSums>
  static HWY_INLINE void add() {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0"
                 :
                 : "i"(kSums), "i"(4 + kSums / 2), "i"(6 + kSums % 2));
  }

  int64_t half_ = 0, lower_row_ = 0;
};

}  // namespace fh::FOOTHILL_ISA
