// Any of attention's tensors, whatever its layout, by block, token, head and column.
#pragma once

#include <string_view>

#include "kernels/attention.h"
#include "tensor/tensor.h"

namespace fh::attention {

// A block is a sequence of a batch, or a page of a cache. An axis that a tensor lacks has size 1,
// and such an axis has stride 0, so it serves every index.
struct ByHead {
  struct Axis {
    int64_t size = 1, stride = 0;  // In bytes, as is every offset here.
  };

  const char* name = "";
  aclDataType type = ACL_DT_UNDEFINED;
  size_t slot = 0;
  int64_t offset = 0;
  Axis block, token, head, column;
  // In a tiled tensor, `tile.size` columns lie together, and the next ones `tile.stride` further.
  Axis tile{INT64_MAX, 0};
  int64_t columns_before_head = 0;  // If the tiles run on from one head into the next.

  explicit operator bool() const { return type != ACL_DT_UNDEFINED; }
  Shape shape() const { return {block.size, token.size, head.size, column.size}; }
  bool varies_by_token() const { return block.size > 1 || token.size > 1; }

  uint8_t* row(const Addresses& memory, int64_t of_block, int64_t of_token, int64_t of_head) const {
    return memory[slot] +
           (offset + of_block * block.stride + of_token * token.stride + of_head * head.stride);
  }
  // From the start of head 0's row.
  int64_t offset_of(int64_t of_head, int64_t of_column) const;
  // How many columns from there on lie side by side, or are all one value.
  int64_t run_at(int64_t of_head, int64_t of_column) const;
};

// `axes` has a letter for each of the tensor's: B for blocks, S or T for tokens, N for heads, D for
// columns, and H for heads times columns. Tiles are K by C columns. Any other axis has size 1.
ByHead by_head(const Tensor& tensor, std::string_view axes, int64_t heads = 1);

// The same for an argument, whose rank, format and heads it checks.
ByHead checked_by_head(const Tensor& tensor, std::string_view axes, int64_t heads);

// The same for an argument that must have the blocks and tokens of `model`, and these other sizes.
ByHead checked_like(const Tensor& tensor, const TypeSet& types, std::string_view axes,
                    const ByHead& model, int64_t heads, int64_t width);

// The columns in a tile of a cache.
inline int64_t tile_width_of(const Tensor& cache) { return cache.bits() == 8 ? 32 : 16; }

}  // namespace fh::attention
