#include "ops/layout/codes.h"

#include <algorithm>
#include <cstring>

#include "numeric/codebook.h"
#include "runtime/threads.h"
#include "tensor/rows.h"
#include "tensor/rules.h"

namespace fh {
namespace {

constexpr int64_t kCodesChunk = 1024;

const Codebook& checked_codebook(aclDataType type) {
  return Codebook::of(checked_dtype("valueType", type, kLowBitTypes));
}

// Calls convert(kernels, from, to, count) on dense chunks.
template <typename Convert>
class ChunkPlan final : public Plan {
 public:
  ChunkPlan(const Tensor& from, const Tensor& to, Convert convert)
      : from_(from), to_(to), convert_(convert) {
    threads_ = to.has_disjoint_rows() ? threads_for(static_cast<double>(to.count()) * 4) : 1;
  }

  const char* method() const override { return "codebook"; }

  void run(const Addresses& memory, uint8_t* /*workspace*/) const override {
    const int64_t chunks = ceil_div(from_.length(), kCodesChunk);
    parallel_ranges(threads_, from_.count() * chunks, [&](int64_t begin, int64_t end, int) {
      uint8_t gathered[kCodesChunk * sizeof(double)], converted[kCodesChunk * sizeof(float)];
      for (int64_t chunk = begin; chunk < end; ++chunk) {
        const int64_t row = chunk / chunks, first = chunk % chunks * kCodesChunk,
                      count = std::min(kCodesChunk, from_.length() - first);
        const uint8_t* from = from_.row(memory, row).part(first, count).read(gathered);
        to_.row(memory, row).part(first, count).write(converted, [&](uint8_t* to) {
          convert_(kernels_, from, to, count);
        });
      }
    });
  }

 private:
  Rows from_, to_;
  Convert convert_;
};

template <typename Convert>
PlanPointer plan_chunks(const Tensor& from, const Tensor& to, Convert convert) {
  require_nd(from);
  require_rank(from, 0, kMaxRank);
  return std::make_shared<ChunkPlan<Convert>>(from, to, convert);
}

}  // namespace

PlanPointer plan_encode(const Tensor& x, aclDataType type, const char* round_mode, bool saturate,
                        const Tensor& codes) {
  require_dtype(x, {ACL_FLOAT, ACL_DOUBLE, ACL_FLOAT16, ACL_BF16});
  require_plain(codes, {ACL_UINT8}, {x.shape}, "like x");
  const Codebook* book = &checked_codebook(type);
  using Mode = RoundMode;
  const char* usual = type == ACL_HIFLOAT8 ? "round" : type == ACL_FLOAT8_E8M0 ? "trunc" : "rint";
  const Mode mode = checked_round_mode(
      "roundModeOptional", round_mode != nullptr ? round_mode : usual,
      {Mode::kRint, Mode::kRound, Mode::kFloor, Mode::kCeil, Mode::kTrunc}, type);
  const aclDataType x_type = x.dtype;
  return plan_chunks(x, codes,
                     [=](const Kernels& kernels, const uint8_t* from, uint8_t* to, int64_t count) {
                       double values[kCodesChunk];
                       kernels.convert(x_type, from, ACL_DOUBLE, values, count);
                       for (int64_t i = 0; i < count; ++i)
                         to[i] = book->encode(values[i], mode, saturate);
                     });
}

PlanPointer plan_decode(const Tensor& codes, aclDataType type, const Tensor& out) {
  require_dtype(codes, {ACL_UINT8});
  require_plain(out, {ACL_FLOAT}, {codes.shape}, "like codes");
  const Codebook* book = &checked_codebook(type);
  return plan_chunks(codes, out,
                     [=](const Kernels&, const uint8_t* from, uint8_t* to, int64_t count) {
                       for (int64_t i = 0; i < count; ++i) {
                         const float value = book->decode(from[i]);
                         std::memcpy(to + i * sizeof value, &value, sizeof value);
                       }
                     });
}

}  // namespace fh
