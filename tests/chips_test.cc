#include <fstream>
#include <sstream>
#include <thread>

#include "support/calls.h"
#include "support/violations.h"

namespace {

using namespace support;

class Chips : public testing::Test {
 protected:
  void TearDown() override { foothillSetSoc(nullptr); }
};

std::string support_matrix() {
  const char* text = "";
  EXPECT_EQ(foothillGetSupportMatrix(&text), 0);
  return text;
}

TEST_F(Chips, TheManualHasTheTableThatTheCodeReads) {
  std::ostringstream manual;
  manual << std::ifstream(FOOTHILL_SOURCE "/docs/chips.md").rdbuf();
  const std::string heading = "## Support matrix\n\n", page = manual.str() + "\n";
  ASSERT_NE(page.find(heading), std::string::npos);
  const std::string of_library = page.substr(0, page.find("## Support matrix of the operators in"));
  EXPECT_EQ(of_library.substr(page.find(heading) + heading.size()), support_matrix())
      << "`make docs` rewrites it";
}

TEST_F(Chips, TheNameFollowsTheProfile) {
  const std::pair<const char*, const char*> names[] = {{"a2", "Ascend910B1"},
                                                       {"A3", "Ascend910_9391"},
                                                       {"950", "Ascend950DT_9582"},
                                                       {"ascend910b4-1", "Ascend910B4-1"},
                                                       {"Ascend950PR_1", "Ascend950PR_1"}};
  const char* name = "";
  for (const auto& [given, full] : names) {
    ASSERT_EQ(foothillSetSoc(given), 0);
    EXPECT_STREQ(aclrtGetSocName(), full);
  }
  EXPECT_TRUE(fails(foothillSetSoc("310p"), 161002, {"soc is \"310p\"", "a2, a3, 950"}));
  ASSERT_EQ(foothillSetSoc(nullptr), 0);
  EXPECT_TRUE(foothillGetSoc(&name) == 0 && name == nullptr);
}

TEST_F(Chips, EachHasItsFamilyAndVersion) {
  const std::tuple<const char*, const char*, int, size_t> chips[] = {
      {"Ascend910B4", "A2", 224, 30198},
      {"a3", "A3", 250, 62740},
      {"Ascend950PR_1", "950", 260, 126208},
      {nullptr, nullptr, 260, 93952}};
  for (const auto& [name, wanted_family, wanted_version, mebibytes] : chips) {
    const char* family = "";
    int version = 0;
    ASSERT_EQ(foothillSetSoc(name), 0);
    size_t bytes = 0;
    ASSERT_EQ(foothillDescribeSoc(&family, &version, &bytes), 0);
    EXPECT_EQ(bytes >> 20, mebibytes);
    EXPECT_STREQ(family, wanted_family);
    EXPECT_EQ(version, wanted_version);
  }
}

TEST_F(Chips, RulesSpareOnlyAnExemptThread) {
  ASSERT_EQ(foothillSetSoc("a2"), 0);
  const auto status = [] { return DualLevelCall().run().status; };
  EXPECT_FALSE(foothillExemptThread(true));
  EXPECT_EQ(status(), 0);
  EXPECT_STREQ(aclrtGetSocName(), "Ascend910B1");
  std::thread([&] { EXPECT_FALSE(foothillExemptThread(false)); }).join();
  EXPECT_TRUE(foothillExemptThread(false));
  EXPECT_EQ(status(), 161002);
}

// The text from the end of `after` to the start of the last `before`.
std::string part_of(const std::string& text, const std::string& after, const std::string& before) {
  const size_t start = text.find(after) + after.size();
  return text.substr(start, text.rfind(before) - start);
}

struct Refusal {
  std::string op, argument, requirement;
};

TEST_F(Chips, EveryRuleRefusesWhatOnlyItsChipRefuses) {
  Violations violations;
  for (const auto list : violation_listers) list(violations);
  std::vector<Refusal> seen;
  for (const Violation& violation : violations) {
    ASSERT_EQ(foothillSetSoc(nullptr), 0);
    EXPECT_TRUE(succeeded(violation.run()));
    ASSERT_EQ(foothillSetSoc(violation.chip), 0);
    const Outcome outcome = violation.run();
    ASSERT_TRUE(refused(outcome, {": " + violation.argument + " ", aclrtGetSocName(), "it must "}));
    seen.push_back({outcome.message.substr(0, outcome.message.find(':')),
                    violation.argument.substr(0, violation.argument.find_first_of(" [")),
                    part_of(outcome.message, "it must ", " (status")});
  }

  // Rows that read alike are still two rules, if they are for two arguments or two sections.
  std::istringstream table(support_matrix());
  std::string operators;
  for (std::string row; std::getline(table, row);) {
    if (row.starts_with("### ")) operators = row.substr(3) + ",";
    if (!row.starts_with("| A") && !row.starts_with("| 950")) continue;
    const auto trips = [&](const Refusal& refusal) {
      const auto is_for = [&](const std::string& argument) {
        return row.ends_with("| " + argument + " | " + refusal.requirement + " |");
      };
      return (operators == " Every operator," ||
              operators.find(" " + refusal.op + ",") != std::string::npos) &&
             (is_for(refusal.argument) || is_for("every tensor"));
    };
    EXPECT_TRUE(std::any_of(seen.begin(), seen.end(), trips))
        << "no test trips" << operators << " " << row;
  }
}

TEST_F(Chips, WithoutAProfileACallPassesIfAnyChipTakesIt) {
  Violations violations;
  for (const auto list : violation_listers) list(violations);
  const AsAUser not_exempt;
  int refusals = 0;
  for (const Violation& violation : violations) {
    bool is_taken = false;
    std::vector<std::string> reasons{"no chip takes this call"};
    for (const char* chip : {"a2", "a3", "950"}) {
      ASSERT_EQ(foothillSetSoc(chip), 0);
      const Outcome outcome = violation.run();
      is_taken |= outcome.status == 0;
      if (outcome.message.find(") it must ") != std::string::npos)
        reasons.push_back(part_of(outcome.message, ") it must ", " (status"));
    }
    ASSERT_EQ(foothillSetSoc(nullptr), 0);
    EXPECT_TRUE(is_taken ? succeeded(violation.run()) : refused(violation.run(), reasons));
    refusals += is_taken ? 0 : 1;
  }
  EXPECT_TRUE(refusals > 0 && refusals < std::ssize(violations));
}

TEST_F(Chips, SizingTilesKnowsTheChipsTypes) {
  const auto size = [](aclDataType type, aclDataType partner) {
    int64_t* shape = nullptr;
    uint64_t rank = 0;
    int format = 0;
    const int status = aclnnNpuFormatCastCalculateSizeAndFormat(
        Placed(type, {2, 2}), ACL_FORMAT_FRACTAL_NZ, partner, &shape, &rank, &format);
    delete[] shape;
    return status;
  };
  ASSERT_EQ(foothillSetSoc("a2"), 0);
  EXPECT_EQ(size(ACL_INT8, ACL_DT_UNDEFINED), 0);
  EXPECT_TRUE(
      fails(size(ACL_HIFLOAT8, ACL_DT_UNDEFINED), 161002, {"srcTensor is HIFLOAT8; on A2"}));
  EXPECT_TRUE(fails(size(ACL_INT32, ACL_FLOAT8_E4M3FN), 161002, {"additionalDtype", "on A2"}));
}

TEST_F(Chips, WhatOnlyFoothillLacksIsNotTheCallersMistake) {
  constexpr int kNotImplemented = ACLNN_ERR_INNER_FIND_KERNEL_ERROR;
  const QuantMatmulCall plain_fp8{
      {ACL_FLOAT8_E4M3FN, {2, 40}}, {ACL_FLOAT4_E2M1, {40, 6}}, {}, {ACL_BF16, {6}}};
  const QuantMatmulCall calls[] = {
      plain_fp8,
      {.x1 = {ACL_HIFLOAT8, {2, 40}},
       .x2 = {ACL_HIFLOAT8, {40, 6}},
       .x2_scale = {ACL_FLOAT, {1, 1}},
       .group_size = 128},
      {.x1_scale = {ACL_FLOAT, {2, 1}}, .x2_scale = {ACL_FLOAT, {1, 1}}, .group_size = 128},
  };
  for (const QuantMatmulCall& matmul : calls) {
    EXPECT_TRUE(refused(matmul.run(), {"not implemented"}, kNotImplemented));
    EXPECT_TRUE(matmul.wrote_nothing());
  }

  ASSERT_EQ(foothillSetSoc("a2"), 0);
  EXPECT_TRUE(refused(plain_fp8.run(), {"x1", "only the 950 has"}));
}

TEST_F(Chips, OnlyThe950HasTheMxOperators) {
  for (const char* chip : {"a2", "Ascend910_9362"}) {
    ASSERT_EQ(foothillSetSoc(chip), 0);
    const DualLevelCall matmul;
    EXPECT_TRUE(refused(matmul.run(), {aclrtGetSocName(), "does not have this operator", "950"}));
    EXPECT_TRUE(matmul.wrote_nothing());
    EXPECT_TRUE(refused(DualLevelQuantCall().run(), {"does not have this operator"}));
    const MxQuantCall fp8{.dst_type = ACL_FLOAT8_E4M3FN, .y = {ACL_FLOAT8_E4M3FN, {2, 96}}};
    EXPECT_TRUE(refused(fp8.run(), {aclrtGetSocName(), "does not have this operator"}));
  }
}

}  // namespace
