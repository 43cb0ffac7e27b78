#include "ops/rotary/rotary.h"

#include <numeric>

#include "ops/common/lacking.h"
#include "ops/rotary/rotary_run.h"
#include "tensor/rules.h"

namespace fh {
namespace {

// As aclnnRotaryPositionEmbedding numbers them.
enum class RotaryMode { kHalf, kInterleave, kQuarter, kInterleaveHalf };

void require_rotary_operand(const Tensor& x, const TypeSet& types, int64_t lowest_rank,
                            int64_t highest_rank) {
  require_dtype(x, types);
  require_nd(x);
  require_rank(x, lowest_rank, highest_rank);
}

void require_pairs_within(const Tensor& table, int64_t head_size) {
  const int64_t width = table.size(-1);
  require(width > 0 && width % 2 == 0 && width <= head_size,
          "{} has shape {}; it must end in an even size from 2 to the head size, {}", table.name,
          table.shape, head_size);
}

// The table, with a row for each row of x.
Tensor spread_over(Tensor table, const Tensor& x) {
  const Shape given = table.shape;
  while (table.rank() < x.rank()) table = table.with_leading_axis();
  for (int64_t axis = 0; axis < x.rank() - 1; ++axis) {
    require(table.rank() == x.rank() && (table.size(axis) == 1 || table.size(axis) == x.size(axis)),
            "{} has shape {}; it must broadcast to {}, the shape of {}", table.name, given, x.shape,
            x.name);
    if (table.size(axis) == 1) table.strides[axis] = 0;
    table.shape[axis] = x.size(axis);
  }
  return table;
}

// For tables that have a value for each of a head's.
RotaryJob job_in_mode(RotaryMode mode, std::vector<RotaryPart> parts) {
  for (RotaryPart& part : parts) {
    part.cos = spread_over(part.cos, part.x);
    part.sin = spread_over(part.sin, part.x);
    if (mode == RotaryMode::kQuarter)
      require_last_axis_multiple(part.cos, 4, "in the mode \"quarter\"");
    const int64_t last = part.x.rank() - 1, width = part.cos.size(-1);
    // The kernel takes its heads along the last axis but one, which should be a long one.
    int64_t heads = last - 1;
    while (heads > 0 && part.x.size(heads) == 1) --heads;
    for (Tensor* each : {&part.x, &part.out, &part.cos, &part.sin}) {
      *each = each->with_axes_swapped(heads, last - 1).columns(0, width);
      if (mode == RotaryMode::kQuarter)
        *each = each->with_last_axis_split(width / 2).with_axes_swapped(last - 1, last);
    }
  }
  const Pairing of_out = mode == RotaryMode::kInterleave ? Pairing::kNeighbours : Pairing::kHalves;
  const Pairing of_x = mode == RotaryMode::kInterleaveHalf ? Pairing::kNeighbours : of_out;
  return {std::move(parts), of_x, of_out, of_out};
}

// For tables that have a value for each pair.
RotaryJob job_by_pairs(bool pairs_halves, const OptionalTensor& positions) {
  const Pairing pairing = pairs_halves ? Pairing::kHalves : Pairing::kNeighbours;
  return {{}, pairing, Pairing::kShared, pairing, positions};
}

// From [tokens, heads * head_size], or with those two axes apart.
Tensor as_heads(const Tensor& x, int64_t tokens, int64_t head_size) {
  require(head_size > 0 && head_size <= kMaxElements, "headSize is {}; it must be 1 to 2^48",
          head_size);
  const int64_t values = product(std::span(x.shape).subspan(1));
  require(x.size(0) == tokens && values % head_size == 0,
          "{} has shape {}; it must have a row for each of {} tokens, with whole heads of {}",
          x.name, x.shape, tokens, head_size);
  if (x.rank() == 3 && x.size(2) == head_size) return x;
  const OptionalTensor rows = with_axes_merged(x, 1, x.rank());
  if (!rows) lack("{} with strides {}, which its heads do not cross evenly,", x.name, x.strides);
  return rows->with_last_axis_split(head_size);
}

// The cosines and the sines, which follow them in each row.
std::pair<Tensor, Tensor> halves_of_table(const Tensor& table, int64_t head_size) {
  require_pairs_within(table, head_size);
  const int64_t pairs = table.size(1) / 2;
  return {table.columns(0, pairs), table.columns(pairs, pairs)};
}

void add_sections(RotaryJob& job, const RopeWithCacheArguments& arguments) {
  const Tensor& positions = arguments.positions;
  const Shape& sections = arguments.sections;
  require(arguments.cache_mode == 0 || arguments.cache_mode == 1,
          "cacheMode is {}; it must be 0 (default) or 1 (interleave)", arguments.cache_mode);
  const auto are_at_most = [&](int64_t limit) {
    return std::all_of(sections.begin(), sections.end(),
                       [&](int64_t length) { return length >= 0 && length <= limit; });
  };
  if (positions.rank() == 1)
    return require(are_at_most(0), "mropeSection is {}; it must be zeros if positions has one axis",
                   sections);
  const int64_t count = positions.size(0), pairs = arguments.table.size(1) / 2;
  job.interleaves_sections = arguments.cache_mode == 1;
  require(count == 3 || (count == 4 && !job.interleaves_sections),
          "positions has shape {}; it must have 3 rows, or 4 in the default cacheMode",
          positions.shape);
  require(std::ssize(sections) == count && are_at_most(pairs) &&
              std::accumulate(sections.begin(), sections.end(), int64_t{0}) == pairs,
          "mropeSection is {}; it must have {} lengths that sum to {}", sections, count, pairs);
  job.sections = sections;
}

}  // namespace

PlanPointer plan_rotary_embedding(const RotaryEmbeddingArguments& arguments) {
  const auto& [x, cos, sin, number, matrix, out] = arguments;
  require_rotary_operand(x, kFloatTypes, 3, 4);
  const int64_t width = x.size(-1);
  require_pairs_within(x, width);
  for (const Tensor* table : {&cos, &sin}) {
    require_rotary_operand(*table, {x.dtype}, 3, 4);
    require(table->size(-1) == width, "{} has shape {}; it must end in the head size, {}",
            table->name, table->shape, width);
  }
  require_plain(out, {x.dtype}, {x.shape}, "like x");
  require(number >= 0 && number <= 3,
          "mode is {}; it must be 0 (half), 1 (interleave), 2 (quarter) or 3 (interleave-half)",
          number);
  if (matrix) {
    require_plain(*matrix, kFloatTypes, {{width, width}});
    return plan_rotation_by_matrix({x, out, spread_over(cos, x), spread_over(sin, x)}, *matrix);
  }
  auto mode = static_cast<RotaryMode>(number);
  // ggml sends 2 for halves to the chips that have no quarters.
  if (mode == RotaryMode::kQuarter && active_chip().family != k950) mode = RotaryMode::kHalf;
  return plan_rotary_job(job_in_mode(mode, {{x, out, cos, sin}}));
}

PlanPointer plan_apply_rotary(const ApplyRotaryArguments& arguments) {
  const auto& [query, key, cos, sin, layout, mode_name] = arguments;
  static constexpr std::string_view kLayouts[] = {"BSND", "SBND", "BNSD", "TND"};
  require(layout >= 1 && layout <= 4,
          "layout is {}; it must be 1 (BSND), 2 (SBND), 3 (BNSD) or 4 (TND)", layout);
  const auto mode = static_cast<RotaryMode>(
      checked_word("rotaryMode", mode_name, {"half", "interleave", "quarter"}));
  const int64_t rank = std::ssize(kLayouts[layout - 1]), heads = kLayouts[layout - 1].find('N');
  require_rotary_operand(query, kFloatTypes, rank, rank);
  for (const Tensor* other : {&key, &cos})
    require_rotary_operand(*other, {query.dtype}, rank, rank);
  Shape of_key = query.shape;
  of_key[heads] = key.size(heads);
  require_shape(key, {of_key}, "(queryRef's, but for the heads)");
  require(cos.size(heads) == 1, "cos has shape {}; it must have one head, on axis {}", cos.shape,
          heads);
  require_pairs_within(cos, query.size(-1));
  require_plain(sin, {query.dtype}, {cos.shape}, "like cos");
  return plan_rotary_job(job_in_mode(mode, {{query, query, cos, sin}, {key, key, cos, sin}}));
}

void require_latent_angles(const Tensor& cos, const Tensor& sin, const Tensor& x) {
  require_plain(cos, {x.dtype},
                {{x.size(0), 1, x.size(2), kLatentRopeWidth}, {x.size(0), 1, 1, kLatentRopeWidth}});
  require_plain(sin, {x.dtype}, {cos.shape}, "like cos");
}

PlanPointer plan_interleave_rope(const InterleaveRopeArguments& arguments) {
  const auto& [x, cos, sin, out] = arguments;
  require_rotary_operand(x, kHalfTypes, 4, 4);
  require(x.size(3) == kLatentRopeWidth, "x has shape {}; it must end in {}", x.shape,
          kLatentRopeWidth);
  require_latent_angles(cos, sin, x);
  require_plain(out, {x.dtype}, {x.shape}, "like x");
  return plan_rotary_job(job_in_mode(RotaryMode::kInterleaveHalf, {{x, out, cos, sin}}));
}

PlanPointer plan_rope_with_cache(const RopeWithCacheArguments& arguments) {
  const Tensor &positions = arguments.positions, &query = arguments.query;
  require_rotary_operand(positions, kIndexTypes, 1, 2);
  require_dtype(query, kFloatTypes);
  require_rotary_operand(arguments.table, {query.dtype}, 2, 2);
  RotaryJob job = job_by_pairs(arguments.pairs_halves, positions);
  const auto add = [&](const Tensor& x, const Tensor& out) {
    require_rotary_operand(x, {query.dtype}, 2, 2);
    require_plain(out, {query.dtype}, {x.shape}, "like its input");
    const Tensor heads = as_heads(x, positions.size(-1), arguments.head_size);
    const auto [cos, sin] = halves_of_table(arguments.table, arguments.head_size);
    job.parts.push_back({heads, as_heads(out, x.size(0), arguments.head_size), cos, sin});
  };
  add(query, arguments.query_out);
  add(arguments.key, arguments.key_out);
  add_sections(job, arguments);
  return plan_rotary_job(job);
}

PlanPointer plan_rope_in_place(const RopeInPlaceArguments& arguments) {
  const auto& [positions, query, key, table, own_sin, head_size, pairs_halves] = arguments;
  if (positions) require_rotary_operand(*positions, kIndexTypes, 1, 1);
  require_dtype(query, kFloatTypes);
  require_rotary_operand(table, {query.dtype, ACL_FLOAT}, 2, 2);
  if (own_sin) {
    require_plain(*own_sin, {table.dtype}, {table.shape}, "like cosSinCache");
    require(2 * table.size(1) <= head_size,
            "sinOptional has shape {}; it must end in at most half of headSize, {}", table.shape,
            head_size);
  }
  RotaryJob job = job_by_pairs(pairs_halves, positions);
  for (const Tensor* x : {&query, &key}) {
    require_rotary_operand(*x, {query.dtype}, 2, 3);
    const Tensor heads = as_heads(*x, (positions ? *positions : table).size(0), head_size);
    auto [cos, sin] = own_sin ? std::pair(table, *own_sin) : halves_of_table(table, head_size);
    for (Tensor* each : {&cos, &sin}) {
      if (!positions) *each = spread_over(each->with_leading_axis().with_axes_swapped(0, 1), heads);
    }
    job.parts.push_back({heads, heads, cos, sin});
  }
  return plan_rotary_job(job);
}

PlanPointer plan_split_norm_rope(const SplitNormRopeArguments& arguments) {
  const Tensor &qkv = arguments.qkv, &table = arguments.table;
  require_rotary_operand(qkv, kFloatTypes, 2, 2);
  require_plain(arguments.positions, kIndexTypes, {{qkv.size(0)}}, "(one for each row of qkv)");
  require_rotary_operand(table, {qkv.dtype, ACL_FLOAT}, 2, 2);
  require_rank(arguments.query_gamma, 1, 1);
  const int64_t head_size = arguments.query_gamma.size(0);
  const std::pair<Tensor, Tensor> angles = halves_of_table(table, head_size);
  RotaryJob job = job_by_pairs(true, arguments.positions);
  job.epsilon = arguments.epsilon;
  int64_t taken = 0;
  // The value has no norm, and is copied as a head without pairs.
  const auto add = [&](const Tensor& out, const OptionalTensor& gamma, const OptionalTensor& beta) {
    require_rotary_operand(out, {qkv.dtype}, 2, 2);
    for (const OptionalTensor& each : {gamma, beta}) {
      if (each) require_plain(*each, kFloatTypes, {{head_size}}, "like queryGamma");
    }
    const Tensor heads = as_heads(out, qkv.size(0), head_size);
    require(out.size(1) <= qkv.size(1) - taken,
            "{} has shape {}; it must fit in the {} columns that qkv has left", out.name, out.shape,
            qkv.size(1) - taken);
    const Tensor x = qkv.columns(taken, out.size(1));
    const int64_t pairs = gamma ? angles.first.size(1) : 0;
    job.parts.push_back({as_heads(x, qkv.size(0), head_size), heads, angles.first.columns(0, pairs),
                         angles.second.columns(0, pairs), gamma, beta});
    taken += out.size(1);
  };
  add(arguments.query_out, arguments.query_gamma, arguments.query_beta);
  add(arguments.key_out, arguments.key_gamma, arguments.key_beta);
  add(arguments.value_out, {}, {});
  require_shape(qkv, {{qkv.size(0), taken}}, "(the three results side by side)");
  return plan_rotary_job(job);
}

}  // namespace fh
