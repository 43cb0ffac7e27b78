// Asks the cache for memory ahead of its use.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/integer.h"

namespace fh {

// `near` asks for the first-level cache, not the second.
[[gnu::always_inline]] inline void prefetch(const void* line, bool near) {
  near ? __builtin_prefetch(line, 0, 3) : __builtin_prefetch(line, 0, 2);
}

// Walks a rectangle of memory, asking the cache for it a line at a time.
// Kernels advance it as they compute, so that the next cells arrive without a burst.
class Prefetcher {
 public:
  static constexpr int64_t kPage = 4096, kWindow = 8 * kPage;

  Prefetcher() = default;
  // In address order.
  Prefetcher(const uint8_t* start, int64_t row_bytes, int64_t pitch, int64_t rows,
             bool near = false)
      : next_(start),
        row_end_(start + (pitch == row_bytes ? rows : 1) * row_bytes),
        pitch_(pitch),
        row_bytes_(row_bytes),
        rows_left_(pitch == row_bytes ? 0 : rows - 1),
        near_(near) {}

  // With a line from each row in turn.
  static Prefetcher across_rows(const uint8_t* start, int64_t row_bytes, int64_t pitch,
                                int64_t rows) {
    Prefetcher turned(start, rows * pitch, kCacheLine, ceil_div(row_bytes, kCacheLine));
    turned.step_ = pitch;
    return turned;
  }
  // A run of memory, to the nearest window, with a line from each page of a window in turn.
  static Prefetcher across_pages(const uint8_t* start, int64_t bytes) {
    Prefetcher pages = across_rows(start - reinterpret_cast<uintptr_t>(start) % kPage,
                                   (bytes + kWindow / 2) / kWindow * kPage, kPage, kWindow / kPage);
    pages.skip_ = kWindow - kPage;
    return pages;
  }
  // The same for a reader that follows closely. A window's pages arrive together, so it starts most
  // of one ahead.
  static Prefetcher ahead_across_pages(const uint8_t* start, int64_t bytes) {
    Prefetcher pages = across_pages(start, bytes);
    pages.advance(5 * kPage / kCacheLine);
    return pages;
  }
  // Whether a rectangle is one run of memory, and long enough to be fetched across pages.
  static bool fills_windows(int64_t row_bytes, int64_t pitch, int64_t rows) {
    return pitch == row_bytes && rows * row_bytes >= 2 * kWindow;
  }

  // Asks for kLines more, even if the row ends before them.
  template <int64_t kLines = 1>
  [[gnu::always_inline]] void advance() {
    if (has_row()) ask<kLines>();
  }
  // The same, but goes on in the next row, so that short rows do not make it fall behind.
  template <int64_t kLines>
  [[gnu::always_inline]] void advance_exactly() {
    if (!has_row()) return;
    if (next_ + (kLines - 1) * step_ < row_end_) [[likely]]
      return ask<kLines>();
    advance(kLines);
  }
  [[gnu::always_inline]] void advance(int64_t lines) {
    for (; lines > 0 && (next_ < row_end_ || rows_left_ > 0); --lines) advance();
  }
  int64_t lines() const {
    const auto lines_in = [&](int64_t bytes) {
      return step_ == kCacheLine ? ceil_div(bytes, kCacheLine) : ceil_div(bytes, step_);
    };
    return rows_left_ * lines_in(row_bytes_) + lines_in(std::max<int64_t>(row_end_ - next_, 0));
  }

 private:
  // Goes to the next row if this one has ended.
  [[gnu::always_inline]] bool has_row() {
    if (next_ >= row_end_) [[unlikely]] {
      if (rows_left_ <= 0) return false;
      --rows_left_;
      row_end_ += pitch_;
      if (reinterpret_cast<uintptr_t>(row_end_) % kPage == 0) row_end_ += skip_;
      next_ = row_end_ - row_bytes_;
    }
    return true;
  }
  template <int64_t kLines>
  [[gnu::always_inline]] void ask() {
    if (near_) {
      for (int64_t line = 0; line < kLines; ++line) prefetch(next_ + line * step_, true);
    } else {
      for (int64_t line = 0; line < kLines; ++line) prefetch(next_ + line * step_, false);
    }
    next_ += kLines * step_;
  }

  const uint8_t *next_ = nullptr, *row_end_ = nullptr;
  int64_t pitch_ = 0, row_bytes_ = 0, rows_left_ = 0;
  int64_t step_ = kCacheLine, skip_ = 0;  // To a row's next line, and to the next window.
  bool near_ = false;
};

}  // namespace fh
