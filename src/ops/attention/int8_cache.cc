#include "ops/attention/int8_cache.h"

#include <algorithm>

#include "tensor/rules.h"

namespace fh::attention {
namespace {

enum Mode { kPerChannel, kPerToken, kPerHead, kPerTokenAndHead, kPerSlot, kPerSlotAndHead };

// The axes that each mode's tables may have, as by_head() names them.
std::vector<std::string_view> forms_of(int64_t mode) {
  switch (mode) {
    case kPerChannel: return {"1", "N1D", "ND", "H", "1N1D", "1ND", "1H"};
    case kPerToken: return {"BS", "1BS"};
    case kPerHead: return {"N"};
    case kPerSlot: return {"BS"};
    default: return {"BNS"};
  }
}

Antiquant half_of(const Antiquant& both, int64_t half) {
  Antiquant own = both;
  for (OptionalTensor* table : {&own.scale, &own.offset}) {
    if (!*table) continue;
    Tensor& tensor = **table;
    require(tensor.rank() > 0 && tensor.size(0) == 2,
            "{} has shape {}; it must have a first axis of 2, for keys and values", tensor.name,
            tensor.shape);
    tensor.offset += half * tensor.stride(0);
    tensor.shape[0] = 1;
    if (tensor.rank() == 1) continue;
    tensor.shape.erase(tensor.shape.begin());
    tensor.strides.erase(tensor.strides.begin());
  }
  return own;
}

void add_tables(const Problem& problem, const Antiquant& given, bool is_half, Cached& cached) {
  const Tensor& scale = given.scale.value();
  const ByHead& cache = cached.of(0);
  const bool is_by_page = given.mode >= kPerSlot;
  const aclDataType type =
      given.mode == kPerChannel || given.mode == kPerHead ? problem.query.type : ACL_FLOAT;
  require_dtype(scale, {type}, "in this mode");
  require_nd(scale);
  int64_t tokens = scale.rank() > 0 ? scale.size(-1) : 0;
  for (const Sequence& sequence : problem.sequences) tokens = std::max(tokens, sequence.keys);
  const auto size_of = [&](char axis) {
    return axis == 'B'   ? (is_by_page ? cache.block.size : std::ssize(problem.sequences))
           : axis == 'S' ? (is_by_page ? cache.token.size : tokens)
           : axis == 'N' ? cache.head.size
           : axis == 'D' ? cache.column.size
           : axis == 'H' ? cache.head.size * cache.column.size
                         : 1;
  };
  std::vector<Shape> shapes;
  for (const std::string_view axes : forms_of(given.mode)) {
    std::ranges::transform(axes, std::back_inserter(shapes.emplace_back()), size_of);
    if (shapes.back() != scale.shape) continue;
    cached.scale = by_head(scale, axes, cache.head.size);
    cached.tables_are_by_page = is_by_page;
    if (!given.offset) return;
    require_plain(*given.offset, {type}, {scale.shape}, "like its scale");
    cached.offset = by_head(*given.offset, axes, cache.head.size);
    return;
  }
  refuse("{}{} has shape {}; it must be {} in mode {}", is_half ? "each half of " : "", scale.name,
         scale.shape, choices(shapes), given.mode);
}

}  // namespace

void add_antiquant(Problem& problem, Antiquant key, Antiquant value, const Antiquant& both) {
  const ByHead& cache = problem.keys.of(0);
  if (cache.type != ACL_INT8) {
    for (const Antiquant* each : std::initializer_list<const Antiquant*>{&key, &value, &both}) {
      require_absent(each->scale, "unless key is INT8");
      require_absent(each->offset, "unless key is INT8");
      require(each->mode == 0, "{}Mode is {}; it must be 0 unless key is INT8", each->name,
              each->mode);
    }
    return;
  }
  const bool is_stacked = !key.scale && !key.offset && !value.scale && !value.offset && both.scale;
  if (is_stacked) {
    require(both.mode == kPerChannel || both.mode == kPerToken,
            "antiquantMode is {}; it must be 0 or 1", both.mode);
    key = half_of(both, 0);
    value = half_of(both, 1);
  }
  require(key.scale && value.scale, "{}ScaleOptional is null; it must be given for an INT8 key",
          key.scale ? value.name : key.name);
  require(key.offset.has_value() == value.offset.has_value(),
          "{}OffsetOptional is null; both offsets must be given, or neither",
          key.offset ? value.name : key.name);
  if (cache.tile.size != INT64_MAX) require_absent(key.offset, "for a tiled cache");
  const int64_t last = problem.table ? kPerSlotAndHead : kPerTokenAndHead;
  require(key.mode >= 0 && key.mode <= last,
          "keyAntiquantMode is {}; it must be 0 to 3, or up to 5 with a block table", key.mode);
  require(value.mode == key.mode || (key.mode == kPerChannel && value.mode == kPerToken),
          "valueAntiquantMode is {}; it must be the key's, {}, or 1 if that is 0", value.mode,
          key.mode);
  add_tables(problem, key, is_stacked, problem.keys);
  add_tables(problem, value, is_stacked, problem.values);
}

}  // namespace fh::attention
