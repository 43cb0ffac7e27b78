#include "ops/quantize/dequantize_run.h"

#include <algorithm>

#include "runtime/threads.h"
#include "tensor/block.h"

namespace fh {
namespace {

constexpr int64_t kBandColumns = 1024, kPitch = kBandColumns * 4 + kCacheLine;

struct alignas(kCacheLine) DequantizeBuffers {
  uint8_t codes[kTileRows * kPitch], converted[kPitch];
  float values[kBandColumns], factors[2][kBandColumns];
};

class DecodePlan final : public Plan {
 public:
  explicit DecodePlan(DecodeJob job)
      : job_(std::move(job)),
        from_batches_(job_.from.batches(job_.to.batch_shape)),
        to_batches_(job_.to.batches(job_.to.batch_shape)) {
    for (const BlockScales& scales : job_.scales)
      scale_batches_.push_back(scales.table.batches(job_.to.batch_shape));
    scratch_.reserve(sizeof(DequantizeBuffers));
    threads_ =
        job_.to_rows_are_disjoint
            ? threads_for(static_cast<double>(to_batches_.count() * job_.to.rows * job_.to.columns))
            : 1;
  }

  const char* method() const override { return job_.scales.empty() ? "unpack" : "dequantize"; }
  std::vector<const Matrix*> matrices() const override { return {&job_.from}; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const int64_t down = ceil_div(job_.to.rows, kTileRows),
                  across = ceil_div(job_.to.columns, kBandColumns);
    parallel_ranges(
        threads_, to_batches_.count() * down * across, [&](int64_t begin, int64_t end, int thread) {
          for (int64_t band = begin; band < end; ++band) {
            const int64_t row = band / across % down * kTileRows,
                          column = band % across * kBandColumns;
            decode_band(memory, band / across / down,
                        {row, column, std::min(kTileRows, job_.to.rows - row),
                         std::min(kBandColumns, job_.to.columns - column)},
                        *reinterpret_cast<DequantizeBuffers*>(scratch_.share(workspace, thread)));
          }
        });
  }

 private:
  void decode_band(const Addresses& memory, int64_t batch, const Block& band,
                   DequantizeBuffers& buffers) const {
    const BoundMatrix to(job_.to, memory, to_batches_(batch));
    BoundMatrix(job_.from, memory, from_batches_(batch)).read(band, buffers.codes, kPitch);
    for (int64_t i = 0; i < band.rows; ++i) {
      const Block row{band.row + i, band.column, 1, band.columns};
      const uint8_t* values = buffers.codes + i * kPitch;
      if (!job_.scales.empty()) {
        kernels_.convert(job_.from.type, values, ACL_FLOAT, buffers.values, band.columns);
        values = reinterpret_cast<const uint8_t*>(buffers.values);
      }
      for (size_t level = 0; level < job_.scales.size(); ++level) {
        // A band lies within one block of rows.
        if (i == 0 || !job_.scales[level].along_rows)
          fill_factors(memory, level, batch, row, buffers.factors[level]);
        kernels_.load_row({ACL_FLOAT, values, buffers.factors[level]}, band.columns,
                          buffers.values);
      }
      const bool direct = job_.to.column_stride == 1;
      kernels_.convert(job_.scales.empty() ? job_.from.type : ACL_FLOAT, values, job_.to.type,
                       direct ? to.address(row.row, row.column) : buffers.converted, band.columns);
      if (!direct) to.write(row, buffers.converted, kPitch);
    }
  }

  void fill_factors(const Addresses& memory, size_t level, int64_t batch, const Block& row,
                    float* factors) const {
    const BlockScales& scales = job_.scales[level];
    const ScaleTable& table = scales.table;
    const int64_t start = table.offset + scale_batches_[level](batch), size = scales.block_size;
    const auto scale = [&](int64_t group, int64_t across) {
      const int64_t index = start + table.index_of(group, across);
      return table.type == ACL_FLOAT ? load_unaligned<float>(memory[table.slot] + index * 4)
                                     : decode_e8m0(memory[table.slot][index]);
    };
    if (scales.along_rows) {
      for (int64_t i = 0, group = row.row / size; i < row.columns; ++i)
        factors[i] = scale(group, row.column + i);
      return;
    }
    // Blocks are multiples of 32, and so are the band's start and the buffer.
    for (int64_t i = 0; i < row.columns; i += kBlock)
      std::fill_n(factors + i, kBlock, scale((row.column + i) / size, row.row));
  }

  DecodeJob job_;
  Indexer from_batches_, to_batches_;
  std::vector<Indexer> scale_batches_;
};

}  // namespace

PlanPointer make_decode_plan(DecodeJob job) { return std::make_shared<DecodePlan>(std::move(job)); }

}  // namespace fh
