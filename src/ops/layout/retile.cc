#include "ops/layout/retile.h"

#include <algorithm>
#include <cstring>

#include "runtime/threads.h"
#include "tensor/block.h"

namespace fh {
namespace {

// A band is one row of tiles, so it is written to each strip as one run of memory.
constexpr int64_t kBandBytes = 2048;
constexpr int64_t kGatherBytes = 1024;

class RetilePlan final : public Plan {
 public:
  RetilePlan(Matrix from, Matrix to, bool to_rows_are_disjoint)
      : from_(std::move(from)),
        to_(std::move(to)),
        from_batches_(from_.batches(from_.batch_shape)),
        to_batches_(to_.batches(from_.batch_shape)),
        band_columns_(kBandBytes * 8 / to_.bits()),
        bands_across_(ceil_div(to_.columns, band_columns_)),
        bands_down_(ceil_div(to_.rows, kTileRows)) {
    const auto bytes =
        static_cast<double>(bytes_of(from_.type, to_batches_.count() * from_.rows * from_.columns));
    threads_ = to_rows_are_disjoint ? threads_for(bytes / 8) : 1;
  }

  const char* method() const override { return packs() ? "pack" : "copy"; }
  std::vector<const Matrix*> matrices() const override { return {&from_, &to_}; }

  std::string doubts(const Addresses& memory) const override {
    int64_t count = 0;
    std::string first;
    for (int64_t row = 0; packs() && row < from_batches_.count() * from_.rows; ++row) {
      const BoundMatrix from(from_, memory, from_batches_(row / from_.rows));
      for (int64_t column = 0; column < from_.columns; ++column) {
        const uint8_t* word = from.address(row % from_.rows, column);
        const double value = from_.type == ACL_INT32
                                 ? static_cast<double>(load_unaligned<int32_t>(word))
                                 : load_unaligned<float>(word);
        const auto& values = from_.type == ACL_INT32 ? kValues<ACL_INT4> : kValues<ACL_FLOAT4_E2M1>;
        if (std::find(values.begin(), values.begin() + 16, value) != values.begin() + 16) continue;
        if (count++ == 0) first = fmt::format("{} at row {}, column {}", value, row, column);
      }
    }
    if (count == 0) return {};
    return fmt::format(
        "weight has {} values that packing will change, the first {}; each must be {}", count,
        first,
        from_.type == ACL_INT32 ? "-8 to 7" : "0, 0.5, 1, 1.5, 2, 3, 4 or 6, of either sign");
  }

  void run(const Addresses& memory, uint8_t* /*workspace*/) const override {
    parallel_ranges(threads_, to_batches_.count() * bands_down_ * bands_across_,
                    [&](int64_t begin, int64_t end, int) {
                      for (int64_t band = begin; band < end; ++band) {
                        const int64_t batch = band / bands_across_ / bands_down_;
                        move_band({from_, memory, from_batches_(batch)},
                                  {to_, memory, to_batches_(batch)},
                                  band / bands_across_ % bands_down_ * kTileRows,
                                  band % bands_across_ * band_columns_);
                      }
                    });
  }

 private:
  bool packs() const { return from_.bits() != to_.bits(); }

  void move_band(const BoundMatrix& from, const BoundMatrix& to, int64_t row,
                 int64_t column) const {
    const auto band_within = [&](int64_t rows, int64_t columns) {
      return Block{row, column, std::min(kTileRows, rows - row),
                   std::min(band_columns_, columns - column)};
    };
    const Block data = band_within(to_.rows, to_.columns),
                padded = band_within(to_.padded_rows(), to_.padded_columns());
    if (to_.strip_width == 0 && to_.has_byte_rows()) {
      fill(from, data, to.address(row, column), to_.row_stride * to_.bits() / 8, {});
      return;
    }
    // The extra line keeps the band's rows out of each other's cache sets.
    constexpr int64_t kPitch = kBandBytes + kCacheLine;
    alignas(kCacheLine) uint8_t band[kTileRows * kPitch];
    if (padded.rows != data.rows || padded.columns != data.columns) {
      for (int64_t i = 0; i < padded.rows; ++i)
        std::memset(band + i * kPitch, 0, bytes_of(to_.type, padded.columns));
    }
    Prefetcher strips;
    if (to_.nz)
      strips = {to.address(row, column), bytes_of(to_.type, kTileRows * to_.strip_width),
                bytes_of(to_.type, to_.strip_stride), padded.columns / to_.strip_width};
    fill(from, data, band, kPitch, strips);
    to.write(padded, band, kPitch);
  }

  // While it packs, the lines that the band will be written to are fetched.
  void fill(const BoundMatrix& from, const Block& block, uint8_t* dense, int64_t pitch,
            Prefetcher target) const {
    if (!packs()) return from.read(block, dense, pitch);
    if (from_.strip_width == 0 && from_.column_stride == 1) {
      constexpr int64_t kStep = 512;
      for (int64_t i = 0; i < block.rows; ++i) {
        const uint8_t* words = from.address(block.row + i, block.column);
        for (int64_t done = 0; done < block.columns; done += kStep) {
          target.advance<kStep / 2 / kCacheLine>();
          kernels_.pack_nibbles(from_.type, words + done * 4, std::min(kStep, block.columns - done),
                                dense + i * pitch + done / 2);
        }
      }
      return;
    }
    alignas(kCacheLine) uint8_t words[kTileRows * kGatherBytes];
    for (int64_t done = 0; done < block.columns; done += kGatherBytes / 4) {
      const int64_t columns = std::min(kGatherBytes / 4, block.columns - done);
      from.read({block.row, block.column + done, block.rows, columns}, words, kGatherBytes);
      for (int64_t i = 0; i < block.rows; ++i)
        kernels_.pack_nibbles(from_.type, words + i * kGatherBytes, columns,
                              dense + i * pitch + done / 2);
    }
  }

  Matrix from_, to_;
  Indexer from_batches_, to_batches_;
  int64_t band_columns_, bands_across_, bands_down_;
};

}  // namespace

PlanPointer plan_retile(Matrix from, Matrix to, bool to_rows_are_disjoint) {
  return std::make_shared<RetilePlan>(std::move(from), std::move(to), to_rows_are_disjoint);
}

}  // namespace fh
