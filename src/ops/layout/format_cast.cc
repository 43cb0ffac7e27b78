#include "ops/layout/format_cast.h"

#include "ops/layout/retile.h"
#include "tensor/rules.h"

namespace fh {
namespace {

constexpr TypeSet kMovableTypes = {ACL_FLOAT, ACL_FLOAT16, ACL_BF16,    ACL_INT8, ACL_UINT8,
                                   ACL_INT32, ACL_UINT32,  kByteFloats, ACL_INT4, kFp4Types};

// The convolutions' layouts: NC1HWC0, FRACTAL_Z, NDC1HWC0 and FRACTAL_Z_3D.
void require_known_layout(const char* subject, int format) {
  if (format != 3 && format != 4 && format != 32 && format != 33) return;
  fail(ACLNN_ERR_INNER_FIND_KERNEL_ERROR,
       "{} {}, which is not implemented in Foothill; it has FRACTAL_NZ (29) and ND (2)", subject,
       static_cast<aclFormat>(format));
}

void check_source(const Tensor& source) {
  require_dtype(source, kMovableTypes);
  require_known_layout("srcTensor has format", source.format);
  require_nd_or_nz(source);
  require_rank(source, 2, kMaxRank);
  require_not_empty(source);
}

}  // namespace

StorageChoice choose_storage(const Tensor& source, int format, int additional_dtype) {
  check_source(source);
  require_known_layout("dstFormat is", format);
  require(format == ACL_FORMAT_ND || format == ACL_FORMAT_FRACTAL_NZ,
          "dstFormat is {}; it must be FRACTAL_NZ (29) or ND (2)", static_cast<aclFormat>(format));
  const aclDataType partner =
      additional_dtype == ACL_DT_UNDEFINED
          ? source.dtype
          : checked_dtype("additionalDtype", additional_dtype, kMovableTypes);
  if (format == ACL_FORMAT_ND) return {source.shape, ACL_FORMAT_ND};

  const int64_t width = 256 / bits_of(partner);
  require(!is_nibble(source.dtype) || width >= 16,
          "additionalDtype is {}; for a {} srcTensor it must have at most 16 bits, or be -1",
          partner, source.dtype);
  // Frameworks expect the plain tag for a 32-bit source with a 16-bit partner too.
  const bool plain_tag = bits_of(partner) == source.bits() || (source.bits() == 32 && width == 16);
  return {nz_storage(source.shape, width),
          plain_tag ? ACL_FORMAT_FRACTAL_NZ : nz_format_for(width)};
}

PlanPointer plan_format_cast(const Tensor& source, const Tensor& target) {
  check_source(source);
  require_known_layout("dstTensor has format", target.format);
  require_dtype(target, {source.dtype}, "like srcTensor");
  require_shape(target, {source.shape}, "like srcTensor");
  // Tiles fix which axis is the rows; an ND side follows by its strides.
  const Tensor& tiled = source.is_nz() ? source : target;
  const Reading reading{source.dtype, tiled.is_nz() && is_stored_transposed(tiled)};
  const bool disjoint = target.has_disjoint_rows() &&
                        (target.is_nz() || !reading.transposed || !is_nibble(target.dtype));
  return plan_retile(matrix_of(source, reading), matrix_of(target, reading), disjoint);
}

}  // namespace fh
