#include "ops/attention/atb.h"

#include <algorithm>

#include "tensor/rules.h"

namespace fh::attention {
namespace {

// No argument says whether a cache is tiled, so one that looks plain is.
ByHead atb_cache(const Tensor& cache, int64_t heads, int64_t width) {
  require_rank(cache, 4, 4);
  require_nd(cache);
  const int64_t tile = tile_width_of(cache);
  const bool is_plain = cache.size(2) == heads && cache.size(3) == width;
  require(
      is_plain
          ? cache.size(1) > 0
          : cache.size(1) * tile == heads * width && cache.size(2) > 0 && cache.size(3) == tile,
      "{0} has shape {1}; it must be [blocks, block size, {2}, {3}], or in tiles [blocks, {4} / "
      "{5}, block size, {5}]",
      cache.name, cache.shape, heads, width, heads * width, tile);
  if (is_plain) return by_head(cache, "BSND");
  ByHead view = by_head(cache, "BKSC");
  view.head.size = heads;
  view.column.size = width;
  if (width % tile == 0)
    view.head.stride = width / tile * view.tile.stride;
  else
    view.columns_before_head = width;
  return view;
}

void add_pages(Problem& problem, const AtbArguments& given) {
  const Tensor& table = given.table.value();
  const int64_t count = problem.query.token.size;
  const ByHead key = atb_cache(given.key, given.key_heads, problem.query.column.size);
  problem.keys.tensors = {key};
  problem.values.tensors = {atb_cache(given.value, given.key_heads, problem.out.column.size)};
  problem.table = checked_table(table);
  require(table.size(0) == count, "{} has shape {}; it must have a row for each of the {} queries",
          table.name, table.shape, count);
  require(std::ssize(given.lengths.values) == count,
          "{} is {}; it must have a length for each of the {} queries", given.lengths.name,
          given.lengths.values, count);
  problem.sequences = sequences_of(Shape(count, 1), true,
                                   paged_lengths(problem.table, key, given.lengths, count), false);
}

// Each sequence takes the top-left corner. FLOAT16 is added, and any other type hides.
void add_mask(Problem& problem, const Tensor& mask, int64_t longest) {
  require_dtype(mask, {kFloatTypes, ACL_BOOL, ACL_INT8, ACL_UINT8});
  require_nd(mask);
  require(mask.rank() == 2 || (mask.rank() == 4 && mask.size(0) == 1 && mask.size(3) == 16),
          "{} has shape {}; it must be [rows, columns], or in tiles [1, columns / 16, rows, 16]",
          mask.name, mask.shape);
  const ByHead view = by_head(mask, mask.rank() == 2 ? "SD" : "1KSC");
  require(view.token.size >= longest && view.column.size >= longest,
          "{} has shape {}; it must have at least {} rows and columns", mask.name, mask.shape,
          longest);
  (mask.dtype == ACL_FLOAT16 ? problem.bias : problem.mask) = view;
}

void add_prefill(Problem& problem, const AtbArguments& given) {
  problem.keys.tensors = {checked_by_head(given.key, "TND", given.key_heads)};
  problem.values.tensors = {checked_by_head(given.value, "TND", given.key_heads)};
  require(given.value.size(2) == given.out.size(2),
          "{} has shape {}; it must end in {}, as {} does", given.out.name, given.out.shape,
          given.value.size(2), given.value.name);
  const Shape& lengths = given.lengths.values;
  const int64_t tokens = std::min(given.query.size(0), given.key.size(0));
  int64_t left = tokens, longest = 0;
  for (const int64_t length : lengths) {
    require(length >= 0 && length <= left,
            "{} is {}; it must hold plain lengths that sum to at most {}", given.lengths.name,
            lengths, tokens);
    left -= length;
    longest = std::max(longest, length);
  }
  problem.sequences = sequences_of(lengths, true, lengths, true);
  if (given.mask) add_mask(problem, *given.mask, longest);
}

}  // namespace

Problem problem_of(const AtbArguments& given) {
  require(given.heads > 0, "numHeads is {}; it must be above 0", given.heads);
  require(given.key_heads > 0 && given.heads % given.key_heads == 0,
          "numKvHeads is {}; it must divide numHeads, which is {}", given.key_heads, given.heads);
  require_dtype(given.query, kHalfTypes);
  for (const Tensor* each : {&given.key, &given.value, &given.out})
    require_dtype(*each, {given.query.dtype}, "like the query");
  Problem problem{.query = checked_by_head(given.query, "TND", given.heads),
                  .out = checked_by_head(given.out, "TND", given.heads),
                  .is_packed = true,
                  .outputs_are_disjoint = are_disjoint(given.out),
                  .scale = static_cast<float>(given.scale)};
  require(given.out.size(0) == given.query.size(0),
          "{} has shape {}; it must have query's {} tokens", given.out.name, given.out.shape,
          given.query.size(0));
  given.table ? add_pages(problem, given) : add_prefill(problem, given);
  require_matching(problem.query, problem.keys.of(0), problem.values.of(0));
  return problem;
}

}  // namespace fh::attention
