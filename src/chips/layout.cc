// What the chips ask of the operators that change a type or a layout.
#include "chips/rules.h"
#include "tensor/matrix.h"

namespace fh {

ChipRules packer_rules() {
  const auto tile_width = [](const Facts& call, const Tensor& packed) {
    const Tensor& weight = call["weight"];
    return matrix_of(with_view_in_values(packed, weight.size(-1)),
                     {weight.dtype == ACL_INT32 ? ACL_INT4 : ACL_FLOAT4_E2M1})
        .strip_width;
  };
  return {
      dtypes(kAtlas, "weight", {ACL_INT32}),
      contiguous(kAll, kEveryTensor),
      on_tensor(kAtlas, "weightInt4Pack", "be ND, or in tiles 64 values wide",
                [=](const Facts& call, const Tensor& packed) {
                  return !packed.is_nz() || tile_width(call, packed) == 64;
                }),
      on_tensor(
          k950, "weightInt4Pack", "be ND, or in tiles 16 values wide; 32 if weight is INT32 or NZ",
          [=](const Facts& call, const Tensor& packed) {
            const int64_t width = tile_width(call, packed);
            return !packed.is_nz() || width == 16 ||
                   (width == 32 && (call["weight"].dtype == ACL_INT32 || call["weight"].is_nz()));
          }),
      on_tensor(k950, "weight", "have a last axis that is a multiple of 8 for tiles 32 values wide",
                [=](const Facts& call, const Tensor& weight) {
                  return tile_width(call, call["weightInt4Pack"]) != 32 || weight.size(-1) % 8 == 0;
                }),
      on_tensor(
          kAll, "weightInt4Pack",
          "have the storage shape of its tiles if it is NZ, and else its view's or a flat one",
          [](const Facts&, const Tensor& packed) {
            if (packed.is_nz()) return std::ssize(packed.storage) == packed.rank() + 2;
            return packed.storage.size() == 1 || packed.storage == packed.shape;
          }),
  };
}

}  // namespace fh
