#include "ops/cache/cached_rows.h"

#include <numeric>

#include "base/error.h"
#include "ops/common/float_rows.h"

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
  if (rows_.stride == 1 && cache_.stride == 1 &&
      should_bypass_cache(rows.count() / piece_, piece_ * bits_ / 8))
    bypassing_ = &active_tier().kernels;
}

void CachedRows::write(const Addresses& memory, std::span<const TokenSlot> batch) const {
  copy(memory, batch, true);
}

void CachedRows::read(const Addresses& memory, std::span<const TokenSlot> batch) const {
  copy(memory, batch, false);
  static constexpr std::array<uint8_t, 4> kZero{};
  for (const auto& [token, slot] : batch) {
    for (int64_t i = 0; slot < 0 && i < rows_.pieces.count(); ++i)
      copy_values(bits_, piece_, kZero.data(), 0, 0, memory[rows_.slot],
                  rows_.offset + rows_.tokens(token) + rows_.pieces(i), rows_.stride);
  }
}

void CachedRows::copy(const Addresses& memory, std::span<const TokenSlot> batch,
                      bool writes) const {
  const Side &from = writes ? rows_ : cache_, &to = writes ? cache_ : rows_;
  const int64_t size = bits_ / 8, pieces = from.pieces.count();
  if (pieces == 0) return;
  std::array<uint8_t*, kCacheBatch> sources, targets;
  size_t count = 0;
  for (const auto& [token, slot] : batch) {
    if (slot < 0) continue;
    sources[count] = memory[from.slot] + (from.offset + from.tokens(writes ? token : slot)) * size;
    targets[count++] = memory[to.slot] + (to.offset + to.tokens(writes ? slot : token)) * size;
  }
  // A call for each row of a tile would take several times as long as the copy.
  using TileRow = std::array<uint8_t, 32>;
  const bool are_tile_rows = from.stride == 1 && to.stride == 1 && piece_ * size == sizeof(TileRow);
  if (!are_tile_rows) {
    for (size_t j = 0; j < count; ++j) {
      for (int64_t i = 0; i < pieces; ++i) {
        const int64_t in = from.pieces(i), out = to.pieces(i);
        if (bypassing_ != nullptr) {
          bypassing_->copy_past_cache(sources[j] + in * size, piece_ * size,
                                      targets[j] + out * size);
        } else {
          copy_values(bits_, piece_, sources[j], in, from.stride, targets[j], out, to.stride);
        }
      }
    }
    return;
  }
  // A few lines of each token at a time, so that both sides use the whole of each cache line.
  constexpr int64_t kTogether = 4;
  for (int64_t first = 0; first < pieces; first += kTogether) {
    std::array<int64_t, 2 * kTogether> in, out;
    for (int64_t i = 0; i < 2 * kTogether; ++i) {
      const int64_t piece = std::min(first + i, pieces - 1);
      in[i] = from.pieces(piece) * size, out[i] = to.pieces(piece) * size;
    }
    for (size_t j = 0; j < count; ++j) {
      const uint8_t* source = sources[j];
      uint8_t* target = targets[j];
      for (int64_t i = 0; i < kTogether; ++i) {
        __builtin_prefetch(source + in[kTogether + i]);
        __builtin_prefetch(target + out[kTogether + i], 1);
        store_unaligned(target + out[i], load_unaligned<TileRow>(source + in[i]));
      }
    }
  }
}

void require_slots_below(const char* name, std::span<const int64_t> slots, int64_t end) {
  for (size_t i = 0; i < slots.size(); ++i)
    require(slots[i] < end, "{}[{}] is {}; it must be below {}, the slots that the cache has", name,
            i, slots[i], end);
}

}  // namespace fh
