#include <fstream>
#include <set>
#include <sstream>

#include "support/calls.h"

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
  EXPECT_EQ(page.substr(page.find(heading) + heading.size()), support_matrix())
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

struct Violation {
  const char* chip;
  std::string argument;
  std::function<Outcome()> run;
};

// `base` passes on the chip; after the change it passes only without a profile.
template <typename Call>
void add(std::vector<Violation>& list, const char* chip, const Call& base,
         const std::vector<std::pair<const char*, void (*)(Call&)>>& changes) {
  foothill::check(foothillSetSoc(chip));
  EXPECT_TRUE(succeeded(base.run())) << chip;
  for (const auto& [argument, change] : changes) {
    Call changed = base;
    change(changed);
    list.push_back({chip, argument, [changed] { return changed.run(); }});
  }
}

Placed gapped(aclDataType type, const Shape& shape) {
  Shape strides = foothill::row_major_strides(shape);
  for (int64_t& stride : strides) stride *= 2;
  return Placed::strided(Data(type, shape), strides, 0);
}

void resize_swiglu(SwigluCall& c, const Shape& x, const Shape& y) {
  c.x = {ACL_BF16, x};
  c.weight_scale = c.activation_scale = {};
  c.y = {ACL_INT8, y};
  c.scale = {ACL_FLOAT, {y.begin(), y.end() - 1}};
}

void make_static(SwigluCall& c) {
  c.quant_mode = nullptr;
  c.group_index = {};
  c.quant_scale = {ACL_FLOAT, {1}};
}

void add_swiglu(std::vector<Violation>& list) {
  add<SwigluCall>(list, "a2", {},
                  {
                      {"x",
                       [](auto& c) {
                         resize_swiglu(c, {2, 2, 8}, {2, 2, 4});
                       }},
                      {"x",
                       [](auto& c) {
                         resize_swiglu(c, {4, 8}, {4, 4}), c.x = {ACL_FLOAT16, {4, 8}};
                       }},
                      {"x",
                       [](auto& c) {
                         resize_swiglu(c, {4, 7234}, {4, 3617});
                       }},
                      {"dstType",
                       [](auto& c) {
                         c.dst_type = 36, c.y = {ACL_FLOAT8_E4M3FN, {4, 4}};
                       }},
                      {"activateDim", [](auto& c) { c.axis = 1; }},
                      {"groupIndexOptional",
                       [](auto& c) {
                         c.group_index = {}, c.weight_scale = {ACL_FLOAT, {8}};
                       }},
                      {"quantScaleOptional",
                       [](auto& c) {
                         c.quant_scale = {ACL_FLOAT, {1}};
                       }},
                      {"quantScaleOptional",
                       [](auto& c) {
                         c.quant_scale = {ACL_BF16, {2}};
                       }},
                      {"quantOffsetOptional",
                       [](auto& c) {
                         c.quant_offset = {ACL_FLOAT16, {2}};
                       }},
                      {"yOut",
                       [](auto& c) {
                         c.y = gapped(ACL_INT8, {4, 4});
                       }},
                  });
  add<SwigluCall>(list, "950", {.alpha = 1.702F},
                  {
                      {"swigluMode", [](auto& c) { c.mode = 1; }},
                      {"clampLimit", [](auto& c) { c.limit = 6; }},
                      {"gluAlpha", [](auto& c) { c.alpha = 1; }},
                      {"gluBias", [](auto& c) { c.glu_bias = 0; }},
                      {"yOut",
                       [](auto& c) {
                         resize_swiglu(c, {2, 5121}, {1, 5121}), make_static(c), c.axis = 0;
                       }},
                      {"quantScaleOptional",
                       [](auto& c) {
                         c.quant_scale = {ACL_FLOAT, {2}};
                       }},
                  });
}

void resize_matmul(WeightQuantCall& c, int64_t m, int64_t k, const Placed& weight, int64_t n,
                   int group_size = 0) {
  c = {{ACL_FLOAT16, {m, k}},
       weight,
       {ACL_FLOAT16, {group_size == 0 ? 1 : (k + group_size - 1) / group_size, n}},
       {},
       {},
       {},
       {},
       group_size,
       {ACL_FLOAT16, {m, n}}};
}

Placed tiles(aclDataType type, const Shape& shape, int64_t width = 64) {
  return Placed::nz(Data(type, shape), width);
}

void add_weight_quant(std::vector<Violation>& list) {
  WeightQuantCall tiled, words;
  resize_matmul(tiled, 2, 512, tiles(ACL_INT4, {512, 64}), 64, 128);
  resize_matmul(words, 2, 64, Placed(ACL_INT8, {64, 64}).transposed(), 64);
  words.scale = {ACL_UINT64, {64}};
  add<WeightQuantCall>(list, "a3", {},
                       {
                           {"x",
                            [](auto& c) {
                              c.x = {ACL_FLOAT16, {1, 2, 64}}, c.y = {ACL_FLOAT16, {1, 2, 16}};
                            }},
                           {"weight",
                            [](auto& c) {
                              c.weight = {ACL_INT4, {1, 64, 16}}, c.y = {ACL_FLOAT16, {1, 2, 16}};
                            }},
                           {"weight",
                            [](auto& c) {
                              c.weight = {ACL_HIFLOAT8, {64, 16}};
                            }},
                           {"antiquantScale",
                            [](auto& c) {
                              c.scale = gapped(ACL_FLOAT16, {2, 16});
                            }},
                           {"weight",
                            [](auto& c) {
                              resize_matmul(c, 1, 1, {ACL_INT8, {1, 65536}}, 65536);
                            }},
                           {"x",
                            [](auto& c) {
                              resize_matmul(c, 65536, 2, {ACL_INT8, {2, 1}}, 1),
                                  c.x = Placed(ACL_FLOAT16, {2, 65536}).transposed();
                            }},
                           {"weight",
                            [](auto& c) {
                              resize_matmul(c, 1, 4, {ACL_INT4, {4, 3}}, 3);
                            }},
                       });
  add<WeightQuantCall>(list, "a2", tiled,
                       {
                           {"quantScaleOptional",
                            [](auto& c) {
                              c.quant_scale = {ACL_UINT64, {1}}, c.y = {ACL_INT8, {2, 64}};
                            }},
                           {"antiquantGroupSize is 256; on A2 (Ascend910B1) it must be 64 or 128",
                            [](auto& c) {
                              c.group_size = 256, c.scale = {ACL_FLOAT16, {2, 64}};
                            }},
                           {"weight",
                            [](auto& c) {
                              c.weight = tiles(ACL_INT4, {512, 64}, 16);
                            }},
                           {"weight",
                            [](auto& c) {
                              c.group_size = 0, c.scale = {ACL_FLOAT16, {64}};
                            }},
                           {"weight",
                            [](auto& c) {
                              c.weight = tiles(ACL_INT4, {64, 512}).transposed();
                            }},
                       });
  add<WeightQuantCall>(list, "a2", words,
                       {{"antiquantScale",
                         [](auto& c) {
                           c.weight = {ACL_INT8, {64, 64}};
                         }},
                        {"antiquantScale", [](auto& c) {
                           c.scale = {ACL_UINT64, {1}};
                         }}});
  add<WeightQuantCall>(list, "950", {},
                       {{"weight", [](auto& c) {
                           c.weight = tiles(ACL_FLOAT4_E2M1, {16, 64}, 16).transposed();
                         }}});
}

void add_others(std::vector<Violation>& list) {
  add<PackCall>(list, "a2", {.packed = tiles(ACL_INT4, {3, 16})},
                {
                    {"weight",
                     [](auto& c) {
                       c = {{ACL_FLOAT, {3, 16}}, {ACL_FLOAT4_E2M1, {3, 16}}};
                     }},
                    {"weight",
                     [](auto& c) {
                       c.weight = gapped(ACL_INT32, {3, 16});
                     }},
                    {"weightInt4Pack",
                     [](auto& c) {
                       c.packed = tiles(ACL_INT4, {3, 16}, 16);
                     }},
                });
  add<PackCall>(list, "950", {.packed = tiles(ACL_INT4, {3, 16}, 32)},
                {{"weightInt4Pack", [](auto& c) {
                    c.packed = tiles(ACL_INT4, {3, 16});
                  }}});
  add<DualLevelCall>(list, "950", {}, {{"x2Level0Scale", [](auto& c) {
                                          c.x2_level0 = gapped(ACL_FLOAT, {1, 3});
                                        }}});
  add<QuantMatmulCall>(list, "a2", {},
                       {
                           {"x1",
                            [](auto& c) {
                              c = {{ACL_FLOAT4_E2M1, {2, 4}},
                                   {ACL_FLOAT4_E2M1, {4, 6}},
                                   {ACL_FLOAT8_E8M0, {2, 1, 2}},
                                   {ACL_FLOAT8_E8M0, {1, 6, 2}}};
                            }},
                           {"x2",
                            [](auto& c) {
                              c.x2 = gapped(ACL_INT8, {40, 6});
                            }},
                           {"x1",
                            [](auto& c) {
                              c.x1 = {ACL_INT8, {2, 65536}}, c.x2 = {ACL_INT8, {65536, 6}};
                            }},
                           {"out",
                            [](auto& c) {
                              c.x1_scale = {}, c.x2_scale = {ACL_UINT64, {6}};
                            }},
                           {"bias",
                            [](auto& c) {
                              c.bias = {ACL_FLOAT, {1, 6}};
                            }},
                       });
  add<QuantMatmulCall>(list, "950", {}, {{"x2", [](auto& c) {
                                            c.x2 = tiles(ACL_INT8, {40, 0}, 32),
                                            c.x2_scale = {ACL_FLOAT, {1}},
                                            c.out = {ACL_BF16, {2, 0}};
                                          }}});
  list.push_back({"a2", "y", [] { return MxQuantCall().run(); }});
  list.push_back({"a2", "srcTensor", [] {
                    return call(FOOTHILL_OP(aclnnNpuFormatCast), Placed(ACL_HIFLOAT8, {2, 2}),
                                tiles(ACL_HIFLOAT8, {2, 2}, 32));
                  }});
}

TEST_F(Chips, EveryRuleRefusesWhatOnlyItsChipRefuses) {
  std::vector<Violation> violations;
  add_swiglu(violations);
  add_weight_quant(violations);
  add_others(violations);
  std::set<std::string> tripped;
  for (const Violation& violation : violations) {
    ASSERT_EQ(foothillSetSoc(nullptr), 0);
    EXPECT_TRUE(succeeded(violation.run()));
    ASSERT_EQ(foothillSetSoc(violation.chip), 0);
    const Outcome outcome = violation.run();
    ASSERT_TRUE(refused(outcome, {": " + violation.argument + " ", aclrtGetSocName(), "it must "}));
    const size_t start = outcome.message.find("it must ") + 8;
    tripped.insert(outcome.message.substr(start, outcome.message.rfind(" (status") - start));
  }
  std::istringstream table(support_matrix());
  for (std::string row; std::getline(table, row);) {
    if (!row.starts_with("| A") && !row.starts_with("| 950")) continue;
    row.resize(row.size() - 2);
    EXPECT_TRUE(tripped.contains(row.substr(row.rfind("| ") + 2))) << "no test trips " << row;
  }
}

TEST_F(Chips, OnlyThe950HasTheDualLevelOperators) {
  for (const char* chip : {"a2", "Ascend910_9362"}) {
    ASSERT_EQ(foothillSetSoc(chip), 0);
    const DualLevelCall matmul;
    EXPECT_TRUE(refused(matmul.run(), {aclrtGetSocName(), "does not have this operator", "950"}));
    EXPECT_TRUE(matmul.wrote_nothing());
    EXPECT_TRUE(refused(DualLevelQuantCall().run(), {"does not have this operator"}));
  }
}

}  // namespace
