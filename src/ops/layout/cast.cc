#include "ops/layout/cast.h"

#include <algorithm>
#include <cstring>

#include "runtime/threads.h"
#include "tensor/rows.h"
#include "tensor/rules.h"

namespace fh {
namespace {

constexpr TypeSet kCastTypes = {ACL_FLOAT,   ACL_FLOAT16, ACL_BF16,   ACL_DOUBLE,    ACL_INT8,
                                ACL_UINT8,   ACL_INT16,   ACL_UINT16, ACL_INT32,     ACL_UINT32,
                                ACL_INT64,   ACL_UINT64,  ACL_BOOL,   ACL_COMPLEX64, ACL_COMPLEX128,
                                kByteFloats, ACL_INT4,    kFp4Types};

constexpr int64_t kChunk = 1024, kWidestBytes = 16;

aclDataType real_part_of(aclDataType type) {
  return type == ACL_COMPLEX64 ? ACL_FLOAT : type == ACL_COMPLEX128 ? ACL_DOUBLE : type;
}

// Joins the last axes while both tensors step evenly through them, so that rows are long.
void lengthen_rows(Tensor& first, Tensor& second) {
  const auto joins = [](const Tensor& tensor) {
    return tensor.size(-1) == 1 || tensor.size(-2) == 1 ||
           tensor.stride(-2) == tensor.size(-1) * tensor.stride(-1);
  };
  while (first.rank() > 1 && joins(first) && joins(second)) {
    for (Tensor* tensor : {&first, &second}) {
      const int64_t size = tensor->size(-1), stride = tensor->stride(size == 1 ? -2 : -1);
      tensor->shape.pop_back();
      tensor->strides.pop_back();
      tensor->shape.back() *= size;
      tensor->strides.back() = stride;
    }
  }
}

class CastPlan final : public Plan {
 public:
  CastPlan(const Tensor& self, const Tensor& out) : from_(self), to_(out) {
    threads_ = out.has_disjoint_rows() ? threads_for(static_cast<double>(self.count()) / 2) : 1;
  }

  const char* method() const override { return "convert"; }

  void run(const Addresses& memory, uint8_t* /*workspace*/) const override {
    const int64_t chunks = ceil_div(from_.length(), kChunk);
    parallel_ranges(threads_, from_.count() * chunks, [&](int64_t begin, int64_t end, int) {
      alignas(kCacheLine) uint8_t gathered[kChunk * kWidestBytes], converted[kChunk * kWidestBytes];
      for (int64_t chunk = begin; chunk < end; ++chunk) {
        const int64_t row = chunk / chunks, first = chunk % chunks * kChunk,
                      count = std::min(kChunk, from_.length() - first);
        const uint8_t* values = from_.row(memory, row).part(first, count).read(gathered);
        to_.row(memory, row).part(first, count).write(converted, [&](uint8_t* to) {
          convert(values, to, count);
        });
      }
    });
  }

 private:
  void convert(const uint8_t* from, uint8_t* to, int64_t count) const {
    const aclDataType from_type = real_part_of(from_.dtype()), to_type = real_part_of(to_.dtype());
    const bool from_complex = from_type != from_.dtype(), to_complex = to_type != to_.dtype();
    if (from_complex == to_complex)
      return kernels_.convert(from_type, from, to_type, to, from_complex ? 2 * count : count);

    alignas(kCacheLine) uint8_t parts[kChunk * sizeof(double)];
    if (to_complex) {
      kernels_.convert(from_type, from, to_type, parts, count);
      std::memset(to, 0, bytes_of(to_.dtype(), count));
      copy_values(bits_of(to_type), count, parts, 0, 1, to, 0, 2);
    } else if (to_type == ACL_BOOL) {
      kernels_.convert(from_type, from, ACL_BOOL, parts, 2 * count);
      for (int64_t i = 0; i < count; ++i) to[i] = parts[2 * i] | parts[2 * i + 1];
    } else {
      copy_values(bits_of(from_type), count, from, 0, 2, parts, 0, 1);
      kernels_.convert(from_type, parts, to_type, to, count);
    }
  }

  Rows from_, to_;
};

}  // namespace

PlanPointer plan_cast(const Tensor& self, aclDataType dtype, const Tensor& out) {
  require_dtype(self, kCastTypes);
  require_nd(self);
  require_rank(self, 0, kMaxRank);
  require_dtype(out, {checked_dtype("dtype", dtype, kCastTypes)}, "as the argument dtype says");
  require_nd(out);
  require_shape(out, {self.shape}, "like self");
  if (is_nibble(self.dtype) || is_nibble(dtype))
    require_last_axis_multiple(self, 2, "since two 4-bit values share a byte");

  Tensor from = self, to = out;
  lengthen_rows(from, to);
  return std::make_shared<CastPlan>(from, to);
}

}  // namespace fh
