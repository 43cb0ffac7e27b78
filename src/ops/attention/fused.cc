#include "ops/attention/fused.h"

#include <algorithm>

#include "tensor/rules.h"

namespace fh::attention {
namespace {

// A name with two parts gives the operands' layout, and then the result's.
constexpr std::string_view kLayouts[] = {
    "BSH",       "BSND",     "BNSD",      "TND",      "NTD",       "TND_NTD",  "NTD_TND",
    "BNSD_BSND", "BSH_BNSD", "BSND_BNSD", "BSH_NBSD", "BSND_NBSD", "BNSD_NBSD"};

std::string_view layout_of(const FusedArguments& given) {
  return given.layout != nullptr ? given.layout : "BSH";
}

ByHead cache_by_head(const Tensor& cache, int64_t heads, int64_t page) {
  require_rank(cache, 3, 5);
  const bool is_tiled = cache.rank() == 5;
  const int64_t tile = tile_width_of(cache);
  if (page <= 0 || cache.size(-2) != page || (cache.rank() > 3 && cache.size(1) != heads) ||
      (is_tiled && cache.size(-1) != tile)) {
    refuse(
        "{0} has shape {1}, and blockSize is {2}; it must be [blocks, blockSize, {3} * head size], "
        "[blocks, {3}, blockSize, head size], or in tiles [blocks, {3}, head size / {4}, "
        "blockSize, {4}]",
        cache.name, cache.shape, page, heads, tile);
  }
  return checked_by_head(cache, is_tiled ? "BNKSC" : cache.rank() == 4 ? "BNSD" : "BSH", heads);
}

class Checker {
 public:
  explicit Checker(const FusedArguments& given)
      : given_(given), key_heads_(given.key_heads != 0 ? given.key_heads : given.heads) {
    const std::string_view both = layout_of(given);
    if (std::ranges::find(kLayouts, both) == std::end(kLayouts))
      refuse("inputLayout is \"{}\"; it must be {}", both, choices(kLayouts));
    layout_ = both.substr(0, both.find('_'));
    out_layout_ = both.substr(both.find('_') + 1);
    problem_.is_packed = layout_.find('T') != std::string_view::npos;
    require(given.heads > 0, "numHeads is {}; it must be above 0", given.heads);
    require(key_heads_ > 0, "numKeyValueHeads is {}; it must not be negative", key_heads_);
    require(given.inner_precise >= 0 && given.inner_precise <= 3,
            "innerPrecise is {}; it must be 0 to 3", given.inner_precise);
    problem_.scale = static_cast<float>(given.scale);
  }

  Problem problem() && {
    add_operands();
    add_rotary_parts();
    add_sequences();
    add_sight();
    add_antiquant(problem_, given_.key, given_.value, given_.both);
    add_terms();
    add_results();
    return std::move(problem_);
  }

 private:
  ByHead like_key(const Tensor& tensor) const {
    return given_.table ? cache_by_head(tensor, key_heads_, given_.block_size)
                        : checked_by_head(tensor, layout_, key_heads_);
  }
  // One query for each sequence of a padded batch has no length, and no sparse mode.
  bool is_lone() const { return !problem_.is_packed && problem_.query.token.size == 1; }
  int64_t count() const { return std::ssize(problem_.sequences); }

  void add_operands() {
    require_dtype(given_.query, kHalfTypes);
    const ByHead& query = problem_.query = checked_by_head(given_.query, layout_, given_.heads);
    if (given_.table) problem_.table = checked_table(*given_.table);
    const int64_t members = std::ssize(given_.keys);
    require(members == 1 || (members == query.block.size && !given_.table),
            "key has {} tensors; it must have one, or without a block table one for each sequence "
            "of a padded batch",
            members);
    require(std::ssize(given_.values) == members, "value has {} tensors; it must have the key's {}",
            given_.values.size(), members);
    require_dtype(given_.keys[0], {query.type, ACL_INT8});
    for (int64_t i = 0; i < members; ++i) {
      for (const Tensor* each : {&given_.keys[i], &given_.values[i]})
        require_dtype(*each, {given_.keys[0].dtype}, "like the first key");
      const ByHead& key = problem_.keys.tensors.emplace_back(like_key(given_.keys[i]));
      const ByHead& value = problem_.values.tensors.emplace_back(like_key(given_.values[i]));
      require_matching(query, key, value);
      require(
          members == 1 ||
              (key.block.size == 1 && value.column.size == problem_.values.of(0).column.size),
          "{} has shape {}; in a list it must hold one sequence, with the first one's head size",
          value.name, given_.values[i].shape);
    }
  }

  void add_rotary_parts() {
    if (!are_both(given_.query_rope, given_.key_rope, "queryRopeOptional", "keyRopeOptional"))
      return;
    const ByHead &query = problem_.query, &key = problem_.keys.of(0);
    require(given_.keys.size() == 1, "key has {} tensors; with rotary parts it must have one",
            given_.keys.size());
    for (const Tensor* each : {&given_.keys[0], &*given_.query_rope, &*given_.key_rope})
      require_dtype(*each, {query.type}, "like the query, with rotary parts");
    problem_.query_rope = checked_by_head(*given_.query_rope, layout_, given_.heads);
    problem_.key_rope = like_key(*given_.key_rope);
    for (const auto& [rope, whole] :
         {std::pair(&problem_.query_rope, &query), std::pair(&problem_.key_rope, &key)}) {
      const Shape wanted = joined(without_last(whole->shape()), {kRotaryWidth});
      require(rope->shape() == wanted, "{} is {} by block, token, head and column; it must be {}",
              rope->name, rope->shape(), wanted);
    }
    require(
        query.column.size == 128 || (query.column.size == kLatentWidth && key_heads_ == 1),
        "query has a head size of {}; with rotary parts it must be 128, or 512 with one key head",
        query.column.size);
  }

  Shape key_lengths(int64_t sequences) const {
    const Lengths& given = given_.key_lengths;
    const ByHead &key = problem_.keys.of(0), &table = problem_.table;
    if (table) return paged_lengths(table, key, given, sequences);
    if (given_.keys.size() == 1) return lengths_in(key, problem_.is_packed, given);
    Shape lengths = plain_lengths(given, sequences, kUnbounded);
    for (int64_t i = 0; i < sequences; ++i) {
      const ByHead& own = problem_.keys.of(i);
      if (given.values.empty()) lengths[i] = own.token.size;
      require(lengths[i] <= own.token.size, "{} is {}; for {} it must be at most {}", given.name,
              given.values, own.name, own.token.size);
    }
    return lengths;
  }

  void add_sequences() {
    const Shape queries =
        lengths_in(problem_.query, problem_.is_packed,
                   is_lone() ? Lengths{given_.query_lengths.name} : given_.query_lengths);
    problem_.sequences = sequences_of(queries, problem_.is_packed, key_lengths(std::ssize(queries)),
                                      problem_.is_packed && !given_.table);
  }

  // A mask or a shift has a value for each query and key.
  ByHead by_query_and_key(const Tensor& tensor, std::string_view axes, bool is_exact) const {
    require_nd(tensor);
    int64_t queries = 0, keys = 0;
    for (const Sequence& each : problem_.sequences)
      queries = std::max(queries, each.queries), keys = std::max(keys, each.keys);
    if (is_exact) queries = problem_.query.token.size, keys = problem_.keys.of(0).token.size;
    const ByHead view = by_head(tensor, axes);
    const auto covers = [&](int64_t size, int64_t needed) {
      return is_exact ? size == needed : size >= needed;
    };
    require((view.block.size == 1 || view.block.size == count()) &&
                (view.head.size == 1 || view.head.size == given_.heads) &&
                covers(view.token.size, queries) && covers(view.column.size, keys),
            "{} has shape {}; it must broadcast to [{}, {}, {}, {}]{}", tensor.name, tensor.shape,
            count(), given_.heads, queries, keys,
            is_exact ? "" : ", or have more queries and keys than that");
    return view;
  }

  void add_sight() {
    const int64_t mode = given_.sparse_mode;
    const bool has_mode = !is_lone() || given_.query_rope;
    require(mode >= 0 && mode <= 4, "sparseMode is {}; it must be 0 to 4", mode);
    if (!given_.mask) {
      return require(mode == 0 || !has_mode,
                     "attenMaskOptional is null; it must be given in sparseMode {}", mode);
    }
    const Tensor& mask = *given_.mask;
    require_dtype(mask, {ACL_BOOL, ACL_INT8, ACL_UINT8});
    require_rank(mask, 2, 4);
    const std::string_view axes = mask.rank() == 4 ? "BNSD" : mask.rank() == 3 ? "BSD" : "SD";
    const bool is_square = mask.size(-2) == kTemplate && mask.size(-1) == kTemplate;
    if (!has_mode) {
      if (mode < 2 || !is_square)
        problem_.mask = by_query_and_key(mask, mask.rank() == 2 ? "BD" : axes, false);
      return;
    }
    if (mode >= 2) {
      require_nd(mask);
      require(is_square && mask.count() == kTemplate * kTemplate,
              "{} has shape {}; it must be triu(ones(2048, 2048), diagonal=1) in sparseMode {}",
              mask.name, mask.shape, mode);
      problem_.triangle = by_head(mask, axes);
    } else {
      problem_.mask = by_query_and_key(
          mask, axes,
          !problem_.is_packed && !given_.table && !is_lone() && given_.keys.size() == 1);
    }
    for (Sequence& each : problem_.sequences) {
      const int64_t shift = mode >= 3 ? each.keys - each.queries : 0;
      if (mode == 2 || mode == 3) each.after = shift;
      if (mode != 0 && mode != 4) continue;
      each.before = std::clamp(given_.before, -kUnbounded, kUnbounded) - shift;
      each.after = std::clamp(given_.after, -kUnbounded, kUnbounded) + shift;
    }
  }

  void add_terms() {
    if (given_.shift) {
      require_dtype(*given_.shift, {problem_.query.type}, "like the query");
      require_rank(*given_.shift, 4, 4);
      require(given_.shift->size(1) == given_.heads,
              "{} has shape {}; it must have {} heads in BNSS", given_.shift->name,
              given_.shift->shape, given_.heads);
      problem_.bias = by_query_and_key(*given_.shift, "BNSD", false);
    }
    if (given_.sinks) {
      require_plain(*given_.sinks, {ACL_BF16}, {{given_.heads}}, "(one for each head)");
      problem_.sinks = by_head(*given_.sinks, "N");
    }
  }

  ByHead checked_result(const Tensor& result, aclDataType type, std::string_view axes,
                        int64_t width) const {
    return checked_like(result, {type}, axes, problem_.query, given_.heads, width);
  }

  void add_results() {
    problem_.out = checked_result(given_.out, problem_.query.type, out_layout_,
                                  problem_.values.of(0).column.size);
    const OptionalTensor& log_sums = given_.log_sums;
    problem_.outputs_are_disjoint = are_disjoint(given_.out, log_sums);
    if (!given_.wants_log_sums) {
      if (log_sums && log_sums->dtype == ACL_FLOAT && log_sums->shape == Shape{1})
        problem_.unused_log_sum = by_head(*log_sums, "1");
      return;
    }
    if (!log_sums)
      fail(ACLNN_ERR_PARAM_NULLPTR, "softmaxLse is null; it is required with softmaxLseFlag");
    problem_.log_sums =
        checked_result(*log_sums, ACL_FLOAT, problem_.is_packed ? "TND" : "BNSD", 1);
  }

  const FusedArguments& given_;
  int64_t key_heads_;
  std::string_view layout_, out_layout_;
  Problem problem_;
};

}  // namespace

std::string lacking_in(const FusedArguments& given) {
  const std::string_view layout = layout_of(given);
  const Tensor& key = given.keys[0];
  if (layout == "NSD" || layout == "SH") return fmt::format("inputLayout is \"{}\"; that", layout);
  if (given.query.dtype == ACL_INT8 || kByteFloats.contains(given.query.dtype))
    return fmt::format("query has dtype {}; a quantized query", given.query.dtype);
  if (TypeSet{kByteFloats, kFp4Types, ACL_INT4, ACL_INT32, ACL_UINT8}.contains(key.dtype))
    return fmt::format("key has dtype {}; a cache of FP8, HiFloat8 or 4-bit values", key.dtype);
  if (given.sparse_mode >= 5 && given.sparse_mode <= 9)
    return fmt::format("sparseMode is {}; that", given.sparse_mode);
  if (given.shift && layout.find('T') != std::string_view::npos)
    return fmt::format("{} is given in {}; that", given.shift->name, layout);
  return {};
}

Problem problem_of(const FusedArguments& given) { return Checker(given).problem(); }

}  // namespace fh::attention
