#include "ops/attention/by_head.h"

#include <algorithm>

#include "tensor/rules.h"

namespace fh::attention {

int64_t ByHead::offset_of(int64_t of_head, int64_t of_column) const {
  const int64_t place = of_column + of_head * columns_before_head;
  if (place < tile.size) return of_head * head.stride + place * column.stride;
  return of_head * head.stride + place / tile.size * tile.stride +
         place % tile.size * column.stride;
}

int64_t ByHead::run_at(int64_t of_head, int64_t of_column) const {
  if (column.stride > bytes_of(type, 1)) return 1;
  const int64_t place = of_column + of_head * columns_before_head;
  return tile.size - (place < tile.size ? place : place % tile.size);
}

ByHead by_head(const Tensor& tensor, std::string_view axes, int64_t heads) {
  const int64_t bytes = bytes_of(tensor.dtype, 1);
  ByHead view{tensor.name, tensor.dtype, tensor.slot, tensor.offset * bytes};
  const auto axis_of = [](int64_t size, int64_t stride) {
    return ByHead::Axis{size, size > 1 ? stride : 0};
  };
  for (int64_t i = 0; i < tensor.rank(); ++i) {
    const ByHead::Axis axis = axis_of(tensor.size(i), tensor.stride(i) * bytes);
    switch (axes[i]) {
      case 'B': view.block = axis; break;
      case 'S':
      case 'T': view.token = axis; break;
      case 'N': view.head = axis; break;
      case 'D': view.column = axis; break;
      case 'H':
        view.column = axis_of(axis.size / heads, axis.stride);
        view.head = axis_of(heads, axis.size / heads * axis.stride);
        break;
      case 'K': view.tile = axis; break;
      case 'C':
        view.column = {view.tile.size * axis.size, axis.stride};
        view.tile.size = axis.size;
        break;
      default: break;
    }
  }
  return view;
}

ByHead checked_by_head(const Tensor& tensor, std::string_view axes, int64_t heads) {
  constexpr int64_t kWidestHead = 1 << 16;
  require_nd(tensor);
  require_rank(tensor, std::ssize(axes), std::ssize(axes));
  require(axes.back() != 'H' || tensor.size(-1) % heads == 0,
          "{} has shape {}; it must end in a multiple of its {} heads", tensor.name, tensor.shape,
          heads);
  const ByHead view = by_head(tensor, axes, heads);
  require(view.head.size == heads, "{} has shape {}; it must have {} heads in {}", tensor.name,
          tensor.shape, heads, axes);
  require(view.column.size > 0 && view.column.size <= kWidestHead,
          "{} has shape {}; its head size must be 1 to {}", tensor.name, tensor.shape, kWidestHead);
  return view;
}

ByHead checked_like(const Tensor& tensor, const TypeSet& types, std::string_view axes,
                    const ByHead& model, int64_t heads, int64_t width) {
  Shape shape;
  for (const char axis : axes) {
    shape.push_back(axis == 'B'   ? model.block.size
                    : axis == 'N' ? heads
                    : axis == 'D' ? width
                    : axis == 'H' ? heads * width
                    : axis == '1' ? 1
                                  : model.token.size);
  }
  require_plain(tensor, types, {shape});
  return by_head(tensor, axes, heads);
}

}  // namespace fh::attention
