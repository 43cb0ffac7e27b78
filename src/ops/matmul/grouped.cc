#include "ops/matmul/grouped.h"

#include "ops/common/lacking.h"
#include "ops/matmul/driver/grouped.h"
#include "tensor/rules.h"

namespace fh {
namespace {

class GroupedMatmulPlan final : public Plan {
 public:
  // Lists of x or out fix each group's rows, and a group list must then agree with them.
  GroupedMatmulPlan(GroupedJob job, std::optional<Groups> groups, std::vector<Segment> fixed)
      : product_(std::move(job), tier_, host_, scratch_),
        groups_(std::move(groups)),
        fixed_(std::move(fixed)) {
    threads_ = product_.threads();
  }

  const char* method() const override { return "grouped"; }
  std::vector<const Matrix*> matrices() const override { return product_.weights(); }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const std::vector<Segment> segments = groups_ ? groups_->read(memory) : fixed_;
    for (size_t group = 0; group < fixed_.size(); ++group) {
      require(segments[group].end == fixed_[group].end,
              "groupListOptional ends entry {} at row {}; the tensors of the lists end it at {}",
              group, segments[group].end, fixed_[group].end);
    }
    product_.run(memory, scratch_, workspace, segments);
  }

 private:
  GroupedProduct product_;
  std::optional<Groups> groups_;
  std::vector<Segment> fixed_;
};

void check_grouped_options(const GroupedMatmulArguments& arguments) {
  const int64_t type = arguments.group_type, activation = arguments.activation;
  require(arguments.split_item >= 0 && arguments.split_item <= 3,
          "splitItem is {}; it must be 0 to 3", arguments.split_item);
  require(type == -1 || type == 0 || type == 2,
          "groupType is {}; it must be 0 to group rows, or -1 for lists without groups", type);
  require(activation >= 0 && activation <= 5 && activation != 3,
          "actType is {}; it must be 0, 1, 2, 4 or 5", activation);
  for (const TensorList* reserved :
       {&arguments.activation_input, &arguments.activation_scale, &arguments.activation_offset,
        &arguments.activation_out, &arguments.dynamic_scale_out}) {
    if (!reserved->empty()) require_absent(reserved->front(), "as it is reserved");
  }
  if (type == -1) require_absent(arguments.group_list, "when groupType is -1");
}

// A list has a tensor for each of `count`, or is absent.
OptionalTensor member_of(const TensorList& list, size_t index, const TensorList& like) {
  if (list.empty()) return {};
  require(list.size() == like.size(),
          "the list of {} has {} tensors; it must have {}, like that of {}", list[0].name,
          list.size(), like.size(), like[0].name);
  return list[like.size() > 1 ? index : 0];
}

Tensor as_rows(const Tensor& tensor) {
  require_rank(tensor, 2, 6);
  const OptionalTensor rows = with_axes_merged(tensor, 0, tensor.rank() - 1);
  if (!rows)
    lack("{} with strides {}, whose rows are not evenly spaced,", tensor.name, tensor.strides);
  return *rows;
}

ExpertOperands operands_of(const GroupedMatmulArguments& arguments, size_t group) {
  const auto table = [&](const TensorList& list) {
    return member_of(list, group, arguments.weight);
  };
  const Tensor& x = arguments.x[arguments.x.size() > 1 ? group : 0];
  ExpertOperands operands{arguments.group_type == -1 ? as_rows(x) : x,
                          arguments.weight[arguments.weight.size() > 1 ? group : 0],
                          table(arguments.bias),
                          table(arguments.scale),
                          table(arguments.offset),
                          table(arguments.antiquant_scale),
                          table(arguments.antiquant_offset),
                          member_of(arguments.token_scale, group, arguments.x)};
  require_dtype(operands.x, {arguments.x[0].dtype}, "like the list's first");
  require_dtype(operands.weight, {arguments.weight[0].dtype}, "like the list's first");
  operands.weight = with_view_of_experts(operands);
  return operands;
}

}  // namespace

Groups checked_group_list(const Tensor& list, int64_t type, int64_t highest_type, int64_t experts,
                          int64_t rows) {
  require(type >= 0 && type <= highest_type, "groupListType is {}; it must be 0 to {}", type,
          highest_type);
  require(experts > 0, "the weight has no expert; it must have at least one");
  require_plain(list, {ACL_INT64}, {type == 2 ? Shape{experts, 2} : Shape{experts}},
                type == 2 ? "(a pair for each expert)" : "(one for each expert)");
  return {list, type == 0 ? Groups::List::kPartialTotals : Groups::List::kCounts, rows};
}

PlanPointer plan_grouped_matmul(const GroupedMatmulArguments& arguments) {
  check_grouped_options(arguments);
  if (arguments.group_type == 2) return lacking("groupType 2, which splits K,");
  if (arguments.activation != 0) return lacking("actType {}", arguments.activation);

  const TensorList &x = arguments.x, &weight = arguments.weight, &out = arguments.out;
  GroupedJob job{.weight_is_stack = weight[0].rank() > 2,
                 .x_is_list = x.size() > 1 || arguments.group_type == -1,
                 .out_is_list = arguments.split_item < 2};
  if (weight.size() > 1 || arguments.group_type == -1) {
    for (const Tensor& member : weight) require_rank(member, 2, 2);
  }
  const auto groups = job.weight_is_stack ? static_cast<size_t>(weight[0].size(0)) : weight.size();
  require(x.size() == (job.x_is_list ? groups : 1),
          "x has {} tensors; it must have one for each of the weight's {} groups{}", x.size(),
          groups, arguments.group_type == 0 ? ", or one in all" : "");
  require(out.size() == (job.out_is_list ? groups : 1),
          "out has {} tensors; with splitItem {} it must have {}", out.size(), arguments.split_item,
          job.out_is_list ? groups : 1);

  const bool is_fixed = job.x_is_list || job.out_is_list;
  std::vector<Segment> fixed;
  int64_t rows = 0;
  for (size_t group = 0; group < (is_fixed ? groups : weight.size()); ++group) {
    const ExpertOperands operands = operands_of(arguments, group);
    const int64_t n = columns_of(operands);
    const Tensor& result = out[job.out_is_list ? group : 0];
    require_dtype(result, {out[0].dtype}, "like the list's first");
    require_rank(result, 2, job.x_is_list && job.out_is_list ? 6 : 2);
    const Shape leading =
        without_last(job.x_is_list && job.out_is_list ? x[group].shape : result.shape);
    require_shape(result, {joined(leading, {n})}, "(x's rows, and the weight's N)");
    job.problems.push_back(describe_experts(operands, as_rows(result)));
    const MatmulProblem& problem = job.problems.back();
    if (is_fixed)
      fixed.push_back({rows += job.x_is_list ? problem.x.rows : problem.m(), std::ssize(fixed)});
  }
  const int64_t total = job.x_is_list ? rows : x[0].size(0);
  if (!job.out_is_list) require_shape(out[0], {{total, out[0].size(1)}}, "(all of x's rows)");
  require(rows <= total, "out has {} rows in all; it must have at most x's {}", rows, total);

  std::optional<Groups> list;
  if (arguments.group_list) {
    list = checked_group_list(*arguments.group_list, arguments.list_type, is_fixed ? 1 : 2,
                              static_cast<int64_t>(groups), total);
  } else if (!job.x_is_list && !(job.out_is_list && rows == total)) {
    fail(ACLNN_ERR_PARAM_NULLPTR, "groupListOptional is null; it is required to divide x's rows");
  }
  return std::make_shared<GroupedMatmulPlan>(std::move(job), std::move(list), std::move(fixed));
}

}  // namespace fh
