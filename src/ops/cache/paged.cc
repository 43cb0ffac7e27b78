#include "ops/cache/paged.h"

#include "ops/cache/cached_rows.h"
#include "ops/common/elements.h"
#include "ops/common/lacking.h"
#include "tensor/rules.h"

namespace fh {
namespace {

constexpr TypeSet kCachedTypes{kFloatTypes, ACL_INT8,   kByteFloats, ACL_UINT8,
                               ACL_INT16,   ACL_UINT16, ACL_INT32,   ACL_UINT32};

// Checks a cache for the rows, and gives it block and row as its first axes.
Tensor cache_by_slot(const Tensor& cache, const Tensor& rows, bool is_tiled) {
  require_dtype(rows, kCachedTypes);
  require_nd(rows);
  require_rank(rows, 3, 3);
  require_dtype(cache, {rows.dtype}, "like the rows that it holds");
  require_nd(cache);
  require_rank(cache, 4, is_tiled ? 5 : 4);
  const int64_t heads = rows.size(1), width = rows.size(2), tile = cache_tile_width(rows.dtype);
  const bool fits =
      !is_tiled ? cache.size(2) == heads && cache.size(3) == width
      : cache.rank() == 4
          ? cache.size(3) == tile && cache.size(1) * tile == heads * width
          : cache.size(4) == tile && cache.size(1) == heads && cache.size(2) * tile == width;
  require(fits,
          "{0} has shape {1}; it must be [blocks, block size, {2}, {3}] in cacheMode \"Norm\", and "
          "[blocks, {4} / {5}, block size, {5}] or [blocks, {2}, {3} / {5}, block size, {5}] in "
          "\"PA_NZ\"",
          cache.name, cache.shape, heads, width, heads * width, tile);
  if (!is_tiled) return cache;
  return (cache.rank() == 5 ? cache.with_axes_swapped(2, 3) : cache).with_axes_swapped(1, 2);
}

// The keys and the values, and their caches by slot.
struct CachePair {
  CachePair(const Tensor& key_rows, const Tensor& key_cache, const Tensor& value_rows,
            const Tensor& value_cache, bool is_tiled)
      : key(key_rows),
        value(value_rows),
        keys(cache_by_slot(key_cache, key, is_tiled)),
        values(cache_by_slot(value_cache, value, is_tiled)) {
    require_shape(value, {{key.size(0), key.size(1), value.size(2)}},
                  "(the key's tokens and heads)");
    require(values.size(0) == keys.size(0) && values.size(1) == keys.size(1),
            "{} has shape {}; it must have the {} blocks of {} tokens that {} has", values.name,
            value_cache.shape, keys.size(0), keys.size(1), keys.name);
  }

  int threads() const {
    return threads_for(static_cast<double>(key.count() + value.count()) * key.bits() / 64);
  }

  const Tensor &key, &value;
  Tensor keys, values;
};

class CacheScatterPlan final : public Plan {
 public:
  CacheScatterPlan(const CachePair& pair, const Tensor& slots)
      : keys_(pair.key, pair.keys),
        values_(pair.value, pair.values),
        slots_(slots),
        capacity_(pair.keys.size(0) * pair.keys.size(1)) {
    if (pair.threads() > 1 && are_disjoint(pair.keys, pair.values)) threads_ = pair.threads();
  }

  const char* method() const override { return "scatter"; }

  void run(const Addresses& memory, uint8_t* /*workspace*/) const override {
    const std::vector<int64_t> slots = slots_.integers(memory);
    require_slots_below(slots_.name(), slots, capacity_);
    share_out_by_slot(threads_, slots, [&](std::span<const TokenSlot> batch, int /*thread*/) {
      keys_.write(memory, batch);
      values_.write(memory, batch);
    });
  }

 private:
  CachedRows keys_, values_;
  Elements slots_;
  int64_t capacity_;
};

class CacheGatherPlan final : public Plan {
 public:
  CacheGatherPlan(const CachePair& pair, const CacheGatherArguments& arguments)
      : keys_(pair.key, pair.keys),
        values_(pair.value, pair.values),
        table_(arguments.table),
        lengths_(arguments.lengths),
        starts_(arguments.starts),
        are_totals_(arguments.are_totals),
        tokens_(pair.key.size(0)),
        blocks_(pair.keys.size(0)),
        block_size_(pair.keys.size(1)),
        table_width_(arguments.table.size(1)) {
    if (are_disjoint(pair.key, pair.value)) threads_ = pair.threads();
  }

  const char* method() const override { return "gather"; }

  void run(const Addresses& memory, uint8_t* /*workspace*/) const override {
    const std::vector<TokenSlot> slots = slots_of_tokens(memory);
    parallel_for(threads_, ceil_div(std::ssize(slots), kCacheBatch), [&](int64_t task, int) {
      const auto rest = std::span(slots).subspan(task * kCacheBatch);
      for (const CachedRows* rows : {&keys_, &values_})
        rows->read(memory, rest.first(std::min<size_t>(rest.size(), kCacheBatch)));
    });
  }

 private:
  // -1 for the tokens of a block that the cache does not have.
  std::vector<TokenSlot> slots_of_tokens(const Addresses& memory) const {
    const std::vector<int64_t> given = lengths_.integers(memory);
    if (are_totals_)
      require(given[0] == 0, "seqLens[0] is {}; running totals must start with 0", given[0]);
    std::vector<TokenSlot> slots;
    for (int64_t entry = are_totals_ ? 1 : 0, i = 0; entry < std::ssize(given); ++entry, ++i) {
      const int64_t taken = std::ssize(slots), least = are_totals_ ? taken : 0;
      require(given[entry] >= least && given[entry] - least <= tokens_ - taken,
              "seqLens[{}] is {}; it must be {} to {}, since keyRef has {} tokens", entry,
              given[entry], least, least + tokens_ - taken, tokens_);
      const int64_t length = given[entry] - least, used = ceil_div(length, block_size_);
      const int64_t start = starts_ ? starts_.integer(memory, i) : 0, first = start / block_size_;
      require(length == 0 || (start >= 0 && first <= table_width_ - used),
              "sequence {} has {} tokens at offset {}; they must lie within the {} blocks of {} "
              "that blockTables has room for",
              i, length, start, table_width_, block_size_);
      for (int64_t place = 0; place < used; ++place) {
        const int64_t block = table_.integer(memory, i * table_width_ + first + place);
        for (int64_t row = 0; row < std::min(block_size_, length - place * block_size_); ++row)
          slots.push_back(
              {std::ssize(slots), block >= 0 && block < blocks_ ? block * block_size_ + row : -1});
      }
    }
    return slots;
  }

  CachedRows keys_, values_;
  Elements table_, lengths_, starts_;
  bool are_totals_;
  int64_t tokens_, blocks_, block_size_, table_width_;
};

}  // namespace

PlanPointer plan_cache_scatter(const CacheScatterArguments& arguments) {
  const Tensor& key = arguments.key;
  for (const OptionalTensor& each : arguments.compression) {
    if (each) return lacking("{} is given; that", each->name);
  }
  if (key.rank() == 4) return lacking("key has shape {}; the form with four axes", key.shape);
  if (const char* mode = arguments.scatter_mode; mode != nullptr && std::strcmp(mode, "None") != 0)
    return lacking("scatterModeOptional is \"{}\"; any but \"None\"", mode);
  if (!arguments.strides.empty() && arguments.strides != Shape{1, 1})
    return lacking("stridesOptional is {}; any but [1, 1]", arguments.strides);
  if (!arguments.offsets.empty() && arguments.offsets != Shape{0, 0})
    return lacking("offsetsOptional is {}; any but [0, 0]", arguments.offsets);
  const CachePair pair(
      key, arguments.key_cache, arguments.value, arguments.value_cache,
      checked_word("cacheModeOptional", arguments.cache_mode, {"Norm", "PA_NZ"}) == 1);
  require_plain(arguments.slots, kIndexTypes, {{key.size(0)}}, "(one for each token of key)");
  return std::make_shared<CacheScatterPlan>(pair, arguments.slots);
}

PlanPointer plan_cache_gather(const CacheGatherArguments& arguments) {
  const CachePair pair(arguments.key, arguments.key_cache, arguments.value, arguments.value_cache,
                       checked_word("cacheMode", arguments.cache_mode, {"Norm", "PA_NZ"}) == 1);
  require(pair.keys.size(1) > 0, "keyCache has shape {}; its block size must be at least 1",
          arguments.key_cache.shape);
  const auto require_entries = [](const Tensor& list, int64_t rank, int64_t least) {
    require_dtype(list, kIndexTypes);
    require_nd(list);
    require_rank(list, rank, rank);
    require(list.size(0) >= least, "{} has shape {}; its first axis must be at least {}", list.name,
            list.shape, least);
  };
  const int64_t leading_zeros = arguments.are_totals ? 1 : 0;
  require_entries(arguments.lengths, 1, leading_zeros);
  const int64_t sequences = arguments.lengths.size(0) - leading_zeros;
  require_entries(arguments.table, 2, sequences);
  if (arguments.starts) require_entries(*arguments.starts, 1, sequences);
  return std::make_shared<CacheGatherPlan>(pair, arguments);
}

}  // namespace fh
