#include "ops/layout/trans_matmul_weight.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "ops/layout/retile.h"
#include "tensor/rules.h"

namespace fh {
namespace {

constexpr TypeSet kTiledTypes = {ACL_FLOAT16, ACL_BF16, ACL_INT8, ACL_FLOAT};
constexpr int64_t kHighestRank = 6;

int64_t tile_width_of(aclDataType dtype) { return dtype == ACL_INT8 ? 32 : 16; }

// Tiles a copy, held in the workspace, back into the weight's own memory.
class InPlacePlan final : public Plan {
 public:
  explicit InPlacePlan(const Tensor& weight)
      : start_(bytes_of(weight.dtype, weight.offset)),
        bytes_(bytes_of(weight.dtype, weight.count())) {
    Tensor copy = weight;
    copy.slot = 1;
    copy.offset = 0;
    retile_ = plan_retile(matrix_of(copy), matrix_of(tiled_weight(weight)), true);
    scratch_.reserve(bytes_);
  }

  const char* method() const override { return retile_->method(); }
  std::vector<const Matrix*> matrices() const override { return retile_->matrices(); }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const std::array<void*, 2> addresses{memory[0], scratch_.share(workspace, 0)};
    std::memcpy(addresses[1], memory[0] + start_, bytes_);
    retile_->run(Addresses(addresses), workspace);
  }

 private:
  int64_t start_, bytes_;
  PlanPointer retile_;
};

}  // namespace

int64_t tiled_weight_size(const Shape& shape, aclDataType dtype, int64_t highest_rank) {
  require(std::all_of(shape.begin(), shape.end(), [](int64_t size) { return size > 0; }),
          "tensorShape is {}; every size must be at least 1", shape);
  const Tensor weight{
      {checked_dtype("dataType", dtype, kTiledTypes), ACL_FORMAT_ND, shape, Shape(shape.size())},
      "tensorShape"};
  require_rank(weight, 2, highest_rank);
  require_addressable(weight);
  return product(nz_storage(shape, tile_width_of(dtype)));
}

Tensor tiled_weight(const Tensor& weight) {
  Tensor tiled = weight;
  tiled.format = ACL_FORMAT_FRACTAL_NZ;
  tiled.strides = row_major_strides(weight.shape);
  tiled.storage = nz_storage(weight.shape, tile_width_of(weight.dtype));
  return tiled;
}

PlanPointer plan_trans_matmul_weight(const Tensor& weight) {
  require_dtype(weight, kTiledTypes);
  require_nd(weight);
  require_rank(weight, 2, kHighestRank);
  require_not_empty(weight);
  require(weight.is_dense(),
          "mmWeightRef has shape {} and strides {}; to be tiled in place they must be {}",
          weight.shape, weight.strides, row_major_strides(weight.shape));
  return std::make_shared<InPlacePlan>(weight);
}

}  // namespace fh
