#include "ops/cache/latent.h"

#include "ops/cache/cached_rows.h"
#include "ops/common/elements.h"
#include "ops/common/head_norm.h"
#include "ops/common/lacking.h"
#include "ops/rotary/rotary.h"
#include "tensor/rules.h"

namespace fh {
namespace {

constexpr int64_t kNormedWidth = 512;

// What `index` holds.
enum class LatentIndex { kRowOfSequence, kSlot, kFirstSlotOfBlock };

struct LatentMode {
  LatentIndex index;
  bool is_tiled;
};

LatentMode checked_latent_mode(const char* name) {
  using enum LatentIndex;
  static constexpr LatentMode kModes[] = {
      {kRowOfSequence, false},    {kSlot, false},           {kSlot, false}, {kSlot, true},
      {kFirstSlotOfBlock, false}, {kFirstSlotOfBlock, true}};
  return kModes[checked_word("cacheMode", name,
                             {"Norm", "PA", "PA_BNSD", "PA_NZ", "PA_BLK_BNSD", "PA_BLK_NZ"})];
}

// One of the two results of each token, on its way to its cache.
class LatentResult {
 public:
  LatentResult(const Tensor& cache, int64_t width, const OptionalTensor& scale,
               const OptionalTensor& out, ScratchLayout& scratch)
      : cache_({{cache.dtype, ACL_FORMAT_ND, {1, width}, {width, 1}}, "", kIntermediateSlot},
               cache),
        scale_(scale, scratch),
        out_(out, scratch),
        width_(width),
        values_(scratch.reserve(2 * width)),
        codes_(scratch.reserve(width)) {}

  uint8_t* values(uint8_t* share) const { return share + values_; }

  void deliver(const Kernels& kernels, const Addresses& memory, uint8_t* share, aclDataType type,
               int64_t token, int64_t slot) const {
    uint8_t* row = values(share);
    if (out_.rows()) out_.copy(row, memory, token, share);
    if (slot < 0) return;
    if (const float* scales = scale_.read(kernels, memory, 0, share)) {
      kernels.narrowing_affine({.type = type, .x = row, .scales = scales}, width_, ACL_INT8,
                               {share + codes_});
      row = share + codes_;
    }
    cache_.write(memory.with_intermediate(row), std::array{TokenSlot{0, slot}});
  }

 private:
  CachedRows cache_;
  FloatRows scale_;
  DenseRows out_;
  int64_t width_, values_, codes_;
};

class LatentCachePlan final : public Plan {
 public:
  // The caches have block and row as their first axes.
  LatentCachePlan(const LatentCacheArguments& job, LatentIndex index)
      : kv_(job.kv, scratch_),
        cos_(job.cos, scratch_),
        sin_(job.sin, scratch_),
        norm_(job.gamma, {}, job.epsilon, scratch_),
        rope_(job.rope_cache, kLatentRopeWidth, job.rope_scale, job.rope_out, scratch_),
        latent_(job.latent_cache, kNormedWidth, job.latent_scale, job.latent_out, scratch_),
        index_(job.index),
        kind_(index),
        length_(job.kv.size(2)),
        tokens_per_angle_(job.cos.size(2) == 1 ? length_ : 1),
        blocks_(job.latent_cache.size(0)),
        block_size_(job.latent_cache.size(1)) {
    if (are_disjoint(job.rope_cache, job.latent_cache, job.rope_out, job.latent_out))
      threads_ = threads_for(static_cast<double>(job.kv.count()));
  }

  const char* method() const override { return "latent-cache"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const std::vector<int64_t> slots = slots_of_tokens(memory);
    const aclDataType type = kv_.rows().dtype();
    const Rotation rotation{type,
                            false,
                            kLatentRopeWidth / 2,
                            Pairing::kNeighbours,
                            Pairing::kHalves,
                            Pairing::kHalves};
    share_out_by_slot(threads_, slots, [&](std::span<const TokenSlot> batch, int thread) {
      uint8_t* share = scratch_.share(workspace, thread);
      const auto norm = norm_.bound_to(kernels_, memory, share);
      for (const auto& [token, slot] : batch) {
        const uint8_t* kv = kv_.read(memory, token, share);
        const int64_t angle = token / tokens_per_angle_;
        norm(type, kv, latent_.values(share));
        kernels_.rotate(rotation, {1, kLatentRopeWidth, kv + bytes_of(type, kNormedWidth),
                                   cos_.read(memory, angle, share), sin_.read(memory, angle, share),
                                   rope_.values(share)});
        for (const LatentResult* result : {&latent_, &rope_})
          result->deliver(kernels_, memory, share, type, token, slot);
      }
    });
  }

 private:
  std::vector<int64_t> slots_of_tokens(const Addresses& memory) const {
    std::vector<int64_t> given = index_.integers(memory);
    require_slots_below("index", given,
                        (kind_ == LatentIndex::kRowOfSequence ? 1 : blocks_) * block_size_);
    if (kind_ == LatentIndex::kSlot) return given;
    std::vector<int64_t> slots(kv_.rows().count(), -1);
    for (int64_t token = 0; token < std::ssize(slots); ++token) {
      const int64_t sequence = token / length_, position = token % length_;
      if (kind_ == LatentIndex::kRowOfSequence) {
        if (given[token] >= 0) slots[token] = sequence * block_size_ + given[token];
        continue;
      }
      const int64_t entry = sequence * ceil_div(length_, block_size_) + position / block_size_;
      if (given[entry] < 0) continue;
      require(given[entry] % block_size_ == 0,
              "index[{}] is {}; it must be the first slot of a block, and so a multiple of {}",
              entry, given[entry], block_size_);
      slots[token] = given[entry] + position % block_size_;
    }
    return slots;
  }

  DenseRows kv_, cos_, sin_;
  HeadNorm norm_;
  LatentResult rope_, latent_;
  Elements index_;
  LatentIndex kind_;
  int64_t length_, tokens_per_angle_, blocks_, block_size_;
};

// The shape stays [blocks, block size, 1, width], whatever lies in a block's memory.
Tensor as_latent_tiles(Tensor cache) {
  const int64_t rows = cache.size(1), width = cache.size(3), tile = cache_tile_width(cache.dtype);
  require(cache.stride(3) == 1 && (rows == 1 || cache.stride(1) == width),
          "{} has strides {}; it must be dense within a block in a tiled cacheMode", cache.name,
          cache.strides);
  cache.shape = {cache.size(0), rows, width / tile, tile};
  cache.strides = {cache.stride(0), tile, rows * tile, 1};
  return cache;
}

}  // namespace

PlanPointer plan_latent_cache(const LatentCacheArguments& arguments) {
  const Tensor& kv = arguments.kv;
  for (const OptionalTensor& offset : arguments.offsets) {
    if (offset) return lacking("{} is given; that", offset->name);
  }
  if (arguments.latent_cache.dtype == ACL_FLOAT8_E4M3FN) {
    return lacking("{} is FLOAT8_E4M3FN; that", arguments.latent_cache.name);
  }
  const LatentMode mode = checked_latent_mode(arguments.cache_mode);
  const bool is_paged = mode.index != LatentIndex::kRowOfSequence;
  require(is_paged || !arguments.returns_rows,
          "isOutputKv is true; it must be false in cacheMode \"Norm\"");
  require_rank(kv, 4, 4);
  const int64_t batch = kv.size(0), length = kv.size(2);
  require_plain(kv, kHalfTypes, {{batch, 1, length, kNormedWidth + kLatentRopeWidth}});
  require_plain(arguments.gamma, {kv.dtype}, {{kNormedWidth}});
  require_latent_angles(arguments.cos, arguments.sin, kv);
  require(
      arguments.rope_scale.has_value() == arguments.latent_scale.has_value(),
      "only one of kRopeScaleOptional and ckvScaleOptional is given; it must be both or neither");

  const Tensor& model = arguments.latent_cache;
  require_rank(model, 4, 4);
  const int64_t rows = model.size(is_paged ? 1 : 2);
  require(rows > 0, "ckvCacheRef has shape {}; it must have room for a token", model.shape);
  const Shape leading = is_paged ? Shape{model.size(0), rows, 1} : Shape{batch, 1, rows};
  LatentCacheArguments job = arguments;
  const auto prepare = [&](Tensor& cache, const OptionalTensor& scale, OptionalTensor& out,
                           const char* out_name, int64_t width) {
    if (scale) require_plain(*scale, {ACL_FLOAT}, {{width}});
    require_dtype(cache, {scale ? ACL_INT8 : kv.dtype}, scale ? "with scales" : "without scales");
    require_plain(cache, {cache.dtype}, {joined(leading, {width})});
    if (!is_paged) cache = cache.with_axes_swapped(1, 2);
    if (mode.is_tiled) cache = as_latent_tiles(cache);
    if (!arguments.returns_rows) return out.reset();
    if (!out) fail(ACLNN_ERR_PARAM_NULLPTR, "{} is null; it is required with isOutputKv", out_name);
    require_plain(*out, {kv.dtype}, {{batch, 1, length, width}});
  };
  prepare(job.latent_cache, job.latent_scale, job.latent_out, "ckvOut", kNormedWidth);
  prepare(job.rope_cache, job.rope_scale, job.rope_out, "kRopeOut", kLatentRopeWidth);
  const int64_t entries = mode.index == LatentIndex::kSlot ? length : ceil_div(length, rows);
  require_plain(job.index, {ACL_INT64}, {is_paged ? Shape{batch * entries} : Shape{batch, length}});
  return std::make_shared<LatentCachePlan>(job, mode.index);
}

}  // namespace fh
