#include "ops/routing/sorting.h"

#include "ops/common/elements.h"
#include "ops/common/lacking.h"
#include "ops/routing/sorting_run.h"
#include "tensor/rules.h"

namespace fh {
namespace {

constexpr int64_t kLastQuantMode = 17;

// Returns how many choices there are.
int64_t check_tokens(const SortJob& job, const TypeSet& types, const TypeSet& index_types) {
  require_dtype(job.x, types);
  require_nd(job.x);
  require_rank(job.x, 2, 2);
  require_rank(job.experts, index_types.size() > 1 ? 1 : 2, 2);
  const Shape per_token =
      job.experts.rank() == 1 ? Shape{job.x.size(0)} : Shape{job.x.size(0), job.experts.size(1)};
  require_plain(job.experts, index_types, {per_token}, "(a row for each of x's)");
  const int64_t choices = job.experts.count();
  require(choices <= INT32_MAX, "{} has shape {}; its positions must fit INT32", job.experts.name,
          job.experts.shape);
  require_plain(job.index, {ACL_INT32}, {{choices}}, "(one for each token and choice)");
  return choices;
}

// Returns the shape of the sorted rows, without their width.
Shape check_dropping(SortJob& job, int64_t active, int64_t capacity, int64_t expert_count,
                     int64_t mode) {
  require(mode == 0 || mode == 1, "dropPadMode is {}; it must be 0, or 1 for a capacity", mode);
  const int64_t choices = job.experts.count();
  if (mode == 0) return {active > 0 ? std::min(active, choices) : choices};
  require(expert_count > 0 && capacity > 0 && capacity <= INT32_MAX / expert_count,
          "expertCapacity is {} and expertNum {}; with dropPadMode 1 both must be positive, and "
          "their product fit INT32",
          capacity, expert_count);
  job.capacity = capacity;
  return {expert_count, capacity};
}

void check_row_form(SortJob& job, int64_t mode, const Shape& leading) {
  const int64_t tokens = job.x.size(0), width = job.x.size(1), pairs = ceil_div(width, 2 * kBlock);
  const int64_t rows = product(leading);
  const auto require_scales = [&](aclDataType type, std::initializer_list<Shape> shapes) {
    if (!job.row_scales)
      fail(ACLNN_ERR_PARAM_NULLPTR, "expandedScaleOut is null; it is required with these scales");
    require_plain(*job.row_scales, {type}, shapes, "(one for each sorted row)");
    require(width > 0, "x has shape {}; its rows must not be empty if they have scales",
            job.x.shape);
  };
  if (mode != 0) require_absent(job.offset, "unless quantMode is 0");
  if (mode != -1) require_dtype(job.x, kFloatTypes, "to be quantized");
  aclDataType type = ACL_INT8;
  if (mode == -1) {
    type = job.x.dtype;
    if (job.scale && job.scale->bits() == 8) {
      require_plain(*job.scale, {ACL_FLOAT8_E8M0}, {{tokens, pairs, 2}, {tokens, 2 * pairs}},
                    "(x's MX scales)");
      require_scales(ACL_FLOAT8_E8M0, {{rows, pairs, 2}, {rows, 2 * pairs}});
    } else if (job.scale) {
      require_plain(*job.scale, {ACL_FLOAT}, {{tokens}}, "(per token)");
      require_scales(ACL_FLOAT, {{rows}});
    }
    if (!job.scale) job.row_scales.reset();
  } else if (mode == 0) {
    if (!job.scale || !job.offset)
      fail(ACLNN_ERR_PARAM_NULLPTR, "{} is null; it is required when quantMode is 0",
           job.scale ? "offsetOptional" : "scaleOptional");
    for (const Tensor* term : {&*job.scale, &*job.offset}) require_plain(*term, {ACL_FLOAT}, {{1}});
    job.form = RowForm::kStatic;
    job.row_scales.reset();
  } else if (mode == 1) {
    if (tokens == 0 && job.scale && job.scale->count() == 0) job.scale.reset();
    if (job.scale)
      require_plain(*job.scale, {ACL_FLOAT}, {{1, width}, {job.highest - job.lowest + 1, width}},
                    "(one row, or one for each active expert)");
    require_scales(ACL_FLOAT, {{rows}});
    job.form = RowForm::kDynamic;
  } else {
    require_absent(job.scale, "for MX");
    require_scales(ACL_FLOAT8_E8M0, {{rows, 2 * pairs}, {rows, pairs, 2}});
    type = mode == 2 ? ACL_FLOAT8_E5M2 : mode == 3 ? ACL_FLOAT8_E4M3FN : ACL_FLOAT4_E2M1;
    job.form = RowForm::kMx;
  }
  require_plain(job.rows, {type}, {joined(leading, {width})}, "(the sorted rows)");
  if (is_nibble(type)) require_last_axis_multiple(job.x, 2, "since two values share a byte");
}

class ExpertTotalsPlan final : public Plan {
 public:
  ExpertTotalsPlan(const Tensor& sorted, const Tensor& out) : sorted_(sorted), out_(out) {}
  const char* method() const override { return "totals"; }

  void run(const Addresses& memory, uint8_t* /*workspace*/) const override {
    for (int64_t i = 0, previous = 0; i < sorted_.count(); ++i) {
      const int64_t expert = sorted_.checked_index(memory, i, 0, out_.count() + 1);
      require(expert >= previous, "{} has {} at entry {}, after {}; it must be sorted",
              sorted_.name(), expert, i, previous);
      previous = expert;
    }
    for (int64_t expert = 0, total = 0; expert < out_.count(); ++expert) {
      while (total < sorted_.count() && sorted_.integer(memory, total) <= expert) ++total;
      out_.set(memory, expert, total);
    }
  }

 private:
  Elements sorted_, out_;
};

}  // namespace

PlanPointer plan_init_routing_v3(const InitRoutingArguments& arguments) {
  SortJob job{.x = arguments.x,
              .experts = arguments.experts,
              .rows = arguments.rows,
              .index = arguments.index,
              .scale = arguments.scale,
              .offset = arguments.offset,
              .row_scales = arguments.row_scales};
  const int64_t count = arguments.expert_count, mode = arguments.quant_mode,
                type = arguments.count_type;
  require(mode >= -1 && mode <= kLastQuantMode, "quantMode is {}; it must be -1 to {}", mode,
          kLastQuantMode);
  if (mode > 3 && mode != 9) return lacking("quantMode {}", mode);
  check_tokens(job, {kFloatTypes, ACL_INT8, kByteFloats, ACL_FLOAT4_E2M1}, {ACL_INT32});
  require(count > 0 && count <= INT32_MAX, "expertNum is {}; it must be 1 to 2^31 - 1", count);
  const Shape range = arguments.range.empty() ? Shape{0, count} : arguments.range;
  require(range.size() == 2 && range[0] >= 0 && range[0] < range[1] && range[1] <= count,
          "activeExpertRangeOptional is {}; it must be empty, or a start and a later end within "
          "expertNum, {}",
          range, count);
  job.lowest = range[0];
  job.highest = range[1] - 1;
  require(arguments.index_type == 0 || arguments.index_type == 1,
          "rowIdxType is {}; it must be 0 or 1", arguments.index_type);
  job.index_by_position = arguments.index_type == 1;
  const Shape leading =
      check_dropping(job, arguments.active, arguments.capacity, count, arguments.drop_mode);
  require(job.capacity == 0 || (!job.index_by_position && range == Shape{0, count}),
          "dropPadMode is 1; it needs rowIdxType 0 and the whole range of experts");

  require(type >= 0 && type <= 2,
          "expertTokensNumType is {}; it must be 0 for running totals, 1 for counts or 2 for pairs",
          type);
  if (arguments.wants_counts) {
    if (!arguments.counts)
      fail(ACLNN_ERR_PARAM_NULLPTR,
           "expertTokensCountOrCumsumOut is null; it is required when expertTokensNumFlag is true");
    require_plain(*arguments.counts, {ACL_INT64},
                  {type == 2 ? Shape{count, 2} : Shape{range[1] - range[0]}},
                  type == 2 ? "(a pair for each expert)" : "(one for each active expert)");
    job.counts = arguments.counts;
    job.count_form = static_cast<CountForm>(type);
  }
  check_row_form(job, mode, leading);
  return make_sort_plan(job);
}

PlanPointer plan_init_routing_v2(const InitRoutingV2Arguments& arguments) {
  SortJob job{.x = arguments.x,
              .experts = arguments.experts,
              .rows = arguments.rows,
              .index = arguments.index};
  check_tokens(job, {kFloatTypes, ACL_INT8}, {ACL_INT32});
  const int64_t count = arguments.expert_count, flag = arguments.count_flag;
  const Shape leading =
      check_dropping(job, arguments.active, arguments.capacity, count, arguments.drop_mode);
  check_row_form(job, -1, leading);
  require(flag >= 0 && flag <= 2,
          "expertTokensCountOrCumsumFlag is {}; it must be 0 for none, 1 for running totals or 2 "
          "for counts",
          flag);
  // Each mode has its own output for the counts.
  const bool drops = job.capacity > 0;
  require(drops ? flag == 0 : !arguments.wants_uncut_counts,
          "{}; with dropPadMode {} it must be {}",
          drops ? "expertTokensCountOrCumsumFlag is set" : "expertTokensBeforeCapacityFlag is true",
          arguments.drop_mode, drops ? "0" : "false");
  const bool wants_counts = flag != 0 || arguments.wants_uncut_counts;
  require(count <= INT32_MAX && count >= (wants_counts ? 1 : 0),
          "expertNum is {}; it must fit INT32, and be positive for counts", count);
  job.refuses_others = true;
  job.lowest = 0;
  job.highest = count > 0 ? count - 1 : INT32_MAX;
  if (wants_counts) {
    job.counts = drops ? arguments.uncut_counts : arguments.counts;
    if (!job.counts)
      fail(ACLNN_ERR_PARAM_NULLPTR, "{} is null; its flag asks for it",
           drops ? "expertTokensBeforeCapacityOut" : "expertTokensCountOrCumsumOut");
    require_plain(*job.counts, {ACL_INT32}, {{count}}, "(one for each expert)");
    job.count_form = flag == 1 ? CountForm::kTotals : CountForm::kCounts;
  }
  return make_sort_plan(job);
}

PlanPointer plan_init_routing_v1(const InitRoutingV1Arguments& arguments) {
  const auto& [x, row_numbers, experts, active, rows, index, sorted_experts] = arguments;
  SortJob job{.x = x,
              .experts = experts,
              .rows = rows,
              .index = index,
              .row_numbers = row_numbers,
              .sorted_experts = sorted_experts};
  const int64_t choices = check_tokens(job, kFloatTypes, {ACL_INT32});
  require(active >= 0, "activeNum is {}; it counts tokens, and must not be negative", active);
  require_plain(row_numbers, {ACL_INT32}, {experts.shape}, "like expertIdx");
  require_plain(sorted_experts, {ACL_INT32}, {{choices}}, "(one for each token and choice)");
  check_row_form(job, -1, {std::min(active, x.size(0)) * experts.size(1)});
  return make_sort_plan(job);
}

PlanPointer plan_token_permute(const PermuteArguments& arguments) {
  SortJob job{.x = arguments.x,
              .experts = arguments.experts,
              .rows = arguments.rows,
              .index = arguments.index};
  require(!arguments.padded, "paddedModeOptional is true; it must be false");
  const int64_t choices = check_tokens(job, kFloatTypes, {ACL_INT32, ACL_INT64}),
                kept = arguments.kept;
  check_row_form(job, -1,
                 {kept > 0 ? std::min(kept, choices) : std::max<int64_t>(choices + kept, 0)});
  return make_sort_plan(job);
}

PlanPointer plan_expert_totals(const Tensor& sorted, int64_t expert_count, const Tensor& out) {
  require_rank(sorted, 1, 1);
  require_plain(sorted, {ACL_INT32}, {sorted.shape});
  require(sorted.count() <= INT32_MAX, "{} has shape {}; its totals must fit INT32", sorted.name,
          sorted.shape);
  require(expert_count > 0, "numExperts is {}; it must be positive", expert_count);
  require_plain(out, {ACL_INT32}, {{expert_count}}, "(one for each expert)");
  return std::make_shared<ExpertTotalsPlan>(sorted, out);
}

}  // namespace fh
