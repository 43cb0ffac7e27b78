// Storages whose bytes are NZ tiles, as on a chip. Their sizes and views still count plain bytes.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include "memory.h"

namespace foothill {

// A stack of matrices. Each is cut into strips of columns, and a strip's rows lie together.
struct Tiles {
  static constexpr int64_t kRows = 16;

  int64_t matrices, rows, row_bytes, strip_bytes, format;
  char* start = nullptr;

  int64_t plain_bytes() const { return matrices * rows * row_bytes; }
  int64_t strip_pitch() const { return (rows + kRows - 1) / kRows * kRows * strip_bytes; }
  int64_t matrix_pitch() const {
    return (row_bytes + strip_bytes - 1) / strip_bytes * strip_pitch();
  }

  // Both move the rows that the plain bytes from `first` up to `end` lie in.
  void read(char* plain, int64_t first, int64_t end) const {
    each_piece(first, end, [&](char* piece, int64_t place, size_t size) {
      std::memcpy(plain + place, piece, size);
    });
  }
  void write(const char* plain, int64_t first, int64_t end) const {
    each_piece(first, end, [&](char* piece, int64_t place, size_t size) {
      std::memcpy(piece, plain + place, size);
    });
  }

 private:
  template <typename Move>
  void each_piece(int64_t first, int64_t end, const Move& move) const {
    const int64_t end_row = (end + row_bytes - 1) / row_bytes;
    for (int64_t row = first / row_bytes, count = 0; row < end_row; row += count) {
      count = std::min({kRows, end_row - row, rows - row % rows});
      char* strip = start + row / rows * matrix_pitch() + row % rows * strip_bytes;
      for (int64_t column = 0; column < row_bytes; column += strip_bytes, strip += strip_pitch()) {
        for (int64_t i = 0; i < count; ++i) {
          move(strip + i * strip_bytes, (row + i) * row_bytes + column,
               std::min(strip_bytes, row_bytes - column));
        }
      }
    }
  }
};

// By address, so that a storage that DLPack made of the same bytes finds them too.
inline auto* const tiled_blocks = new Blocks<Tiles>;

// A tiled storage is not resizable, so that torch cannot copy its bytes as if they were plain.
inline std::optional<Tiles> tiles_of(const c10::Storage& storage) {
  return storage.resizable() ? std::nullopt : tiled_blocks->find(storage.data());
}

// In place, for a storage that has just been made.
inline void tile(const c10::Storage& storage, Tiles tiles) {
  const c10::DeviceGuard guard(storage.device());
  const size_t size = tiles.matrices * tiles.matrix_pitch();
  auto block = std::make_unique<c10::DataPtr>(allocator->allocate(size));
  tiles.start = static_cast<char*>(block->get());
  prefer_huge_pages(tiles.start, size);
  if (std::cmp_not_equal(size, tiles.plain_bytes())) std::memset(tiles.start, 0, size);
  tiles.write(static_cast<const char*>(storage.data()), 0, tiles.plain_bytes());
  tiled_blocks->insert(tiles.start, size, tiles);
  const auto release = [](void* context) {
    const std::unique_ptr<c10::DataPtr> owned(static_cast<c10::DataPtr*>(context));
    tiled_blocks->erase(owned->get());
  };
  storage.set_data_ptr_noswap({tiles.start, block.release(), release, storage.device()});
  storage.unsafeGetStorageImpl()->set_resizable(false);
}

// From its first element to the end of its last.
inline int64_t spanned_bytes(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return 0;
  const at::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  int64_t count = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) count += (sizes[axis] - 1) * strides[axis];
  return count * tensor.element_size();
}

// Room for the plain values of tiles. Only the rows that a tensor touches are ever moved.
class PlainCopy {
 public:
  PlainCopy(const c10::Storage& storage, const Tiles& tiles)
      : tiles_(tiles),
        bytes_(c10::GetCPUAllocator()->allocate(tiles.plain_bytes())),
        offset_(static_cast<const char*>(storage.data()) - tiles.start) {}

  // Where the storage's first byte is.
  void* data() const { return plain() + offset_; }
  void read(const at::Tensor& tensor) const { tiles_.read(plain(), first(tensor), end(tensor)); }
  void write(const at::Tensor& tensor) const { tiles_.write(plain(), first(tensor), end(tensor)); }

 private:
  char* plain() const { return static_cast<char*>(bytes_.get()); }
  int64_t first(const at::Tensor& tensor) const {
    return tensor.numel() == 0 ? 0 : offset_ + tensor.storage_offset() * tensor.element_size();
  }
  int64_t end(const at::Tensor& tensor) const {
    if (tensor.numel() == 0) return 0;
    const int64_t bytes = first(tensor) + spanned_bytes(tensor);
    TORCH_CHECK(bytes <= tiles_.plain_bytes(), "a tensor reaches byte ", bytes,
                " of an NZ storage whose values have ", tiles_.plain_bytes());
    return bytes;
  }

  Tiles tiles_;
  c10::DataPtr bytes_;
  int64_t offset_;
};

// In place, as a chip does before a resize. Only the storage that owns the bytes can do it.
inline void untile(const c10::Storage& storage) {
  const std::optional<Tiles> tiles = tiles_of(storage);
  if (!tiles || storage.allocator() != allocator) return;
  const c10::DataPtr plain = c10::GetCPUAllocator()->allocate(tiles->plain_bytes());
  tiles->read(static_cast<char*>(plain.get()), 0, tiles->plain_bytes());
  std::memcpy(tiles->start, plain.get(), tiles->plain_bytes());
  tiled_blocks->erase(tiles->start);
  storage.unsafeGetStorageImpl()->set_resizable(true);
}

}  // namespace foothill
