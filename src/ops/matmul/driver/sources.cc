#include "ops/matmul/driver/sources.h"

#include <algorithm>
#include <cstring>

namespace fh {

WeightSource::WeightSource(const BoundMatrix& weight, bool widens)
    : weight_(weight),
      bits_(weight.layout.bits()),
      widens_(widens),
      byte_rows_(weight.layout.has_byte_rows() &&
                 (weight.layout.nz || weight.layout.strip_width == 0)),
      has_runs_(byte_rows_ && (!weight.layout.nz ||
                               weight.layout.strip_width * weight.layout.bits() == kRunBytes * 8)) {
}

Block WeightSource::stored(const Region& region) const {
  if (weight_.layout.transposed) return {region.n, region.k, region.width, region.depth};
  return {region.k, region.n, region.depth, region.width};
}

void WeightSource::locate(const Kernels& kernels, const Region& region, uint8_t* spare,
                          Cell& cell) const {
  const Matrix& layout = weight_.layout;
  const Block block = stored(region);
  const bool whole = region.width == kCellWidth && region.depth % kBlock == 0;
  cell.blocks = ceil_div(region.depth, kBlock);
  if (whole && has_runs_ && !widens_) {
    // No division, unlike address(): this runs for every cell.
    const int64_t row_start = (weight_.start + block.row * layout.row_stride) * bits_ >> 3;
    cell.row_pitch = layout.row_stride * bits_ >> 3;
    cell.run_pitch = layout.nz ? layout.strip_stride * bits_ >> 3 : kRunBytes;
    cell.codes = weight_.base + row_start + block.column * bits_ / (8 * kRunBytes) * cell.run_pitch;
    return;
  }
  const Block padded = stored({0, cell.blocks * kBlock, 0, kCellWidth});
  cell.codes = spare;
  cell.row_pitch = widens_ ? padded.columns : padded.columns * bits_ >> 3;
  cell.run_pitch = kRunBytes;
  if (whole && !widens_ && layout.nz && layout.strip_width * bits_ == 64 &&
      cell.row_pitch == kRunBytes)
    return kernels.matmul.join_strips(weight_.address(block.row, block.column),
                                      layout.strip_stride * bits_ >> 3, block.rows, spare);
  if (!whole) std::memset(spare, 0, padded.rows * cell.row_pitch);
  weight_.read(block, spare, cell.row_pitch);
  for (int64_t row = 0; widens_ && row < block.rows; ++row) {
    uint8_t pairs[kDeepCellBlocks * kBlock / 2];
    std::memcpy(pairs, spare + row * cell.row_pitch, ceil_div(block.columns, 2));
    kernels.widen_int4(pairs, block.columns, spare + row * cell.row_pitch);
  }
}

const uint8_t* WeightSource::address(const Region& region) const {
  const Block block = stored(region);
  return weight_.address(block.row, block.column);
}

Prefetcher WeightSource::prefetcher(const Region& region, bool near, bool across_pages) const {
  if (!byte_rows_ || region.width <= 0) return {};
  const Matrix& layout = weight_.layout;
  const Block block = stored(region);
  const uint8_t* start = address(region);
  const auto bytes = [&](int64_t values) { return values * bits_ >> 3; };
  const int64_t run_bytes = bytes(layout.nz ? block.rows * layout.strip_width : block.columns),
                pitch = bytes(layout.nz ? layout.strip_stride : layout.row_stride),
                runs = layout.nz ? ceil_div(block.columns, layout.strip_width) : block.rows;
  if (across_pages && Prefetcher::fills_windows(run_bytes, pitch, runs))
    return Prefetcher::across_pages(start, runs * pitch);
  // Kernels ask for four lines at once.
  if (across_pages && run_bytes >= Prefetcher::kPage && runs % 4 == 0 && runs <= 16)
    return Prefetcher::across_rows(start, run_bytes, pitch, runs);
  return {start, run_bytes, pitch, runs, near};
}

ScaleSource::ScaleSource(const ScaleTable& table, const Addresses& memory, int64_t batch_offset)
    : table_(table), element_bytes_(table.bits() / 8) {
  if (table) data_ = memory[table.slot] + (table.offset + batch_offset) * element_bytes_;
}

const uint8_t* ScaleSource::address(int64_t group, int64_t column) const {
  return data_ + table_.index_of(group, column) * element_bytes_;
}

const float* ScaleSource::load(const Kernels& kernels, int64_t first_group, int64_t groups,
                               int64_t column, float* out) const {
  if (!table_) return nullptr;
  const int64_t columns = std::min(kCellWidth, table_.columns - column);
  if (table_.type != ACL_INT32) {
    kernels.matmul.load_scales(
        {table_.kernel_type(), address(0, column), table_.row_stride, table_.pair_stride,
         table_.column_stride, first_group, groups, table_.rows, columns},
        out);
    return out;
  }
  const int64_t pitch = table_.column_stride * element_bytes_;
  for (int64_t group = 0; group < groups; ++group) {
    const uint8_t* first = address(first_group + group, column);
    float* row = out + group * kCellWidth;
    for (int64_t i = 0; i < columns; ++i)
      row[i] = static_cast<float>(load_unaligned<int32_t>(first + i * pitch));
    std::fill(row + columns, row + kCellWidth, row[columns - 1]);
  }
  return out;
}

const int32_t* ScaleSource::load_integers(int64_t column, int32_t* out) const {
  for (int64_t i = 0; i < kCellWidth; ++i)
    out[i] = load_unaligned<int32_t>(address(0, std::min(column + i, table_.columns - 1)));
  return out;
}

void ScaleSource::load_folded_offsets(int64_t column, float* out) const {
  for (int64_t i = 0; i < kCellWidth; ++i) {
    out[i] = QuantParam::decode(
                 load_unaligned<uint64_t>(address(0, std::min(column + i, table_.columns - 1))))
                 .offset;
  }
}

Prefetcher ScaleSource::prefetcher(int64_t loaded, int64_t first_group, int64_t groups,
                                   int64_t column, int64_t columns) const {
  const int64_t last_group = first_group + groups - 1;
  if (!table_ || columns <= 0 || last_group <= loaded) return {};
  const int64_t column_pitch = table_.column_stride * element_bytes_;
  if (table_.column_stride <= 2) {
    const int64_t step = table_.pair_stride == 2 * table_.row_stride ? 1 : 2;
    return {address(first_group, column), columns * column_pitch,
            table_.pair_stride * step / 2 * element_bytes_, ceil_div(groups, step)};
  }
  const auto line_of = [&](int64_t group) { return group * element_bytes_ / kCacheLine; };
  if (!table_.has_adjacent_groups() || (loaded >= 0 && line_of(loaded) == line_of(last_group)))
    return {};
  return {address(first_group, column), groups * element_bytes_, column_pitch, columns};
}

}  // namespace fh
