#include "aclnnop/aclnn_scale_and_sum.h"

#include "support/violations.h"

namespace {

using namespace support;

struct ScaleAndSumCall {
  std::vector<Placed> x{Data(ACL_FLOAT, {2}, {1, 2}), Data(ACL_FLOAT, {2}, {3, 7})};
  Shape factors{2, -1};
  Data shift{ACL_DOUBLE, {1}, {0.5}};
  Placed total = Data(ACL_FLOAT, {2}, {10, 30});
  std::vector<Placed> out{{ACL_FLOAT, {2}}, {ACL_FLOAT, {2}}};

  int plan(aclOpExecutor** executor) const {
    const std::shared_ptr<aclIntArray> array(aclCreateIntArray(factors.data(), factors.size()),
                                             aclDestroyIntArray);
    const std::shared_ptr<aclScalar> scalar(aclCreateScalar(Placed(shift).data(), shift.type),
                                            aclDestroyScalar);
    uint64_t bytes = 0;
    return aclnnScaleAndSumGetWorkspaceSize(list_of(x).get(), array.get(), scalar.get(), total,
                                            list_of(out).get(), &bytes, executor);
  }
  Outcome run() const {
    aclOpExecutor* executor = nullptr;
    const int status = plan(&executor);
    return status != 0 ? outcome_of(status) : launch(aclnnScaleAndSum, 0, executor);
  }
  bool wrote_nothing() const { return total.is_untouched() && out.front().is_untouched(); }
};

Data pair_of(double first, double second) { return {ACL_FLOAT, {2}, {first, second}}; }

TEST(ScaleAndSum, TakesAndGivesListsAndChangesItsTotal) {
  for (const aclDataType type :
       {ACL_DOUBLE, ACL_FLOAT, ACL_FLOAT16, ACL_BF16, ACL_INT32, ACL_INT64}) {
    const ScaleAndSumCall c{.shift{type, {1}, {-3}}};
    ASSERT_TRUE(succeeded(c.run()));
    EXPECT_TRUE(same_codes(c.out[0].read(), pair_of(-1, 1)));
    EXPECT_TRUE(same_codes(c.out[1].read(), pair_of(-6, -10)));
    EXPECT_TRUE(same_codes(c.total.read(), pair_of(3, 21)));
  }
  const ScaleAndSumCall without_out{.out{}};
  ASSERT_TRUE(succeeded(without_out.run()));
  EXPECT_TRUE(same_codes(without_out.total.read(), pair_of(10, 28)));
}

TEST(ScaleAndSum, ARefusalNamesTheMember) {
  expect_refusals<ScaleAndSumCall>({
      {[](auto& c) {
         c.x[1] = {ACL_FLOAT, {3}};
       },
       {"x[1] has shape [3]"}},
      {[](auto& c) {
         c.out[1] = {ACL_BF16, {2}};
       },
       {"outOptional[1] has dtype BFLOAT16"}},
      {[](auto& c) { c.x[1] = {}; }, {"x[1] is null"}, ACLNN_ERR_PARAM_NULLPTR},
      {[](auto& c) { c.x = {}; }, {"x has 0 tensors"}},
      {[](auto& c) { c.factors = {1}; }, {"factors has 1 entries"}},
      {[](auto& c) {
         c.shift = {ACL_FLOAT8_E5M2, {1}};
       },
       {"shift", "DOUBLE"}},
      {[](auto& c) { c.total = c.total.with([](View& view) { view.strides = {0}; }); },
       {"totalRef"}},
  });
}

TEST(ScaleAndSum, AnExecutorCanBePointedAtOtherMembers) {
  const ScaleAndSumCall c;
  const Placed other = pair_of(100, 200), other_out(ACL_FLOAT, {2}), other_total = pair_of(0, 1);
  aclOpExecutor* executor = nullptr;
  ASSERT_EQ(c.plan(&executor), 0);
  // Parameters count a list once, and plain indices each member.
  ASSERT_EQ(aclSetDynamicInputTensorAddr(executor, 0, 1, list_of(c.x).get(), other.data()), 0);
  ASSERT_EQ(aclSetInputTensorAddr(executor, 2, other_total, other_total.data()), 0);
  ASSERT_EQ(aclSetDynamicTensorAddr(executor, 2, 1, list_of(c.out).get(), other_out.data()), 0);
  const auto longer = list_of({other, other, other});
  EXPECT_TRUE(fails(aclSetDynamicOutputTensorAddr(executor, 0, 2, longer.get(), other.data()),
                    ACLNN_ERR_PARAM_INVALID, {"relativeIndex is 2", "below 2"}));
  ASSERT_TRUE(succeeded(launch(aclnnScaleAndSum, 0, executor)));
  EXPECT_TRUE(same_codes(other_out.read(), pair_of(-99.5, -199.5)));
  EXPECT_TRUE(same_codes(other_total.read(), pair_of(-97, -194)));
  EXPECT_TRUE(c.total.is_untouched() && c.out[1].is_untouched());
}

TEST(ScaleAndSum, CheckedModeKnowsWhatIsChangedInPlace) {
  ScaleAndSumCall c;
  const std::vector<Placed> all{c.x[0], c.x[1], c.total, c.out[0], c.out[1]};
  foothill::check(foothillSetCheck(true));
  for (const Placed& each : all) EXPECT_EQ(foothillRegisterMemory(each.data(), 8), 0);
  EXPECT_TRUE(succeeded(c.run()));
  c.x[1] = c.total;
  EXPECT_TRUE(refused(c.run(), {"totalRef overlaps x[1]"}));
  for (const Placed& each : all) EXPECT_EQ(foothillUnregisterMemory(each.data()), 0);
  foothill::check(foothillSetCheck(false));
}

void make_matrices(ScaleAndSumCall& c) {
  c.x = {{ACL_FLOAT, {1, 2}}, {ACL_FLOAT, {1, 2}}}, c.total = {ACL_FLOAT, {1, 2}}, c.out = {};
}

TEST(ScaleAndSum, ItsRowGivesItsChipsAndRules) {
  ScaleAndSumCall c;
  make_matrices(c);
  foothill::check(foothillSetSoc("950"));
  EXPECT_TRUE(succeeded(c.run()));
  foothill::check(foothillSetSoc("a2"));
  EXPECT_TRUE(refused(c.run(), {"x[0] is FLOAT [1, 2]", "must have rank 1"}));
  foothill::check(foothillSetSoc("a3"));
  EXPECT_TRUE(refused(c.run(), {"does not have this operator", "A2 or 950"}));
  foothill::check(foothillSetSoc(nullptr));
}

CHIP_VIOLATIONS(scale_and_sum, list) {
  add<ScaleAndSumCall>(list, "a2", {}, {{"x[0]", make_matrices}});
}

}  // namespace
