#include "ops/cache/cached_rows.h"

#include <numeric>

#include "base/error.h"

namespace fh {
namespace {

// With as many of the axes from `first` on as their strides allow merged into the last.
Tensor with_longest_runs(const Tensor& tensor, int64_t first) {
  const OptionalTensor merged = with_axes_merged(tensor, first, tensor.rank());
  return merged ? *merged : with_longest_runs(tensor, first + 1);
}

}  // namespace

CachedRows::CachedRows(const Tensor& rows, const Tensor& cache) : bits_(rows.bits()) {
  const Tensor of_rows = with_longest_runs(rows, 1), of_cache = with_longest_runs(cache, 2);
  piece_ = std::max<int64_t>(std::gcd(of_rows.size(-1), of_cache.size(-1)), 1);
  const auto side = [&](const Tensor& tensor, size_t token_axes) {
    const Tensor starts = tensor.with_last_axis_split(piece_).without_last_axis();
    const std::span<const int64_t> shape = starts.shape, strides = starts.strides;
    return Side{tensor.slot,
                tensor.offset,
                tensor.stride(-1),
                {shape.first(token_axes), strides.first(token_axes)},
                {shape.subspan(token_axes), strides.subspan(token_axes)}};
  };
  rows_ = side(of_rows, 1);
  cache_ = side(of_cache, 2);
}

void CachedRows::write(const Addresses& memory, int64_t token, int64_t slot) const {
  copy(memory, rows_, token, cache_, slot);
}

void CachedRows::read(const Addresses& memory, int64_t slot, int64_t token) const {
  if (slot >= 0) return copy(memory, cache_, slot, rows_, token);
  static constexpr std::array<uint8_t, 4> kZero{};
  const int64_t first = rows_.offset + rows_.tokens(token);
  for (int64_t i = 0; i < rows_.pieces.count(); ++i)
    copy_values(bits_, piece_, kZero.data(), 0, 0, memory[rows_.slot], first + rows_.pieces(i),
                rows_.stride);
}

void CachedRows::copy(const Addresses& memory, const Side& from, int64_t source, const Side& to,
                      int64_t target) const {
  constexpr int64_t kTileRowBytes = 32;
  const int64_t size = bits_ / 8, pieces = from.pieces.count();
  if (pieces == 0) return;
  const uint8_t* in = memory[from.slot] + (from.offset + from.tokens(source)) * size;
  uint8_t* out = memory[to.slot] + (to.offset + to.tokens(target)) * size;
  // A call for each row of a tile would take several times as long as the copy.
  if (from.stride == 1 && to.stride == 1 && piece_ * size == kTileRowBytes) {
    for (int64_t i = 0; i < pieces; ++i)
      store_unaligned(out + to.pieces(i) * size, load_unaligned<std::array<uint8_t, kTileRowBytes>>(
                                                     in + from.pieces(i) * size));
    return;
  }
  for (int64_t i = 0; i < pieces; ++i)
    copy_values(bits_, piece_, in, from.pieces(i), from.stride, out, to.pieces(i), to.stride);
}

void require_slots_below(const char* name, std::span<const int64_t> slots, int64_t end) {
  for (size_t i = 0; i < slots.size(); ++i)
    require(slots[i] < end, "{}[{}] is {}; it must be below {}, the slots that the cache has", name,
            i, slots[i], end);
}

}  // namespace fh
