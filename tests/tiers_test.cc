#include <cstdlib>
#include <fstream>
#include <iterator>
#include <map>
#include <set>
#include <sstream>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "support/calls.h"
#include "tier_list.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(Products);

#define FEATURES_OF(name, features, ...) {#name, features},
const std::vector<std::pair<std::string, std::string>> kTiers = {FOOTHILL_TIERS(FEATURES_OF)};

std::set<std::string> words_of(const std::string& text) {
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), {}};
}

std::string active_tier() {
  const char* name = "";
  EXPECT_EQ(foothillGetIsa(&name), 0);
  return name;
}

// Under qemu, /proc/cpuinfo describes the host, so whoever picks the processor names its best tier.
std::set<std::string> features_of_the_system() {
  if (const char* best = std::getenv("FOOTHILL_TEST_BEST_TIER"))
    return words_of(std::map(kTiers.begin(), kTiers.end()).at(best));
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("flags") || line.starts_with("Features")) return words_of(line);
  }
  return {};
}

// Older kernels do not list it.
bool has_amx() {
#if defined(__x86_64__)
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx >> 22 & 1) != 0;
#else
  return false;
#endif
}

TEST(Tiers, ALimitGivesTheBestThatTheSystemListsAtOrBelowIt) {
  const std::set<std::string> features = features_of_the_system();
  std::string best;
  for (const auto& [name, needed] : kTiers) {
    if (std::ranges::includes(features, words_of(needed))) best = name;
    ASSERT_EQ(foothillSetIsa(name.c_str()), 0);
    // A processor with a better tier may also have one that the named tier does not imply.
    if (std::getenv("FOOTHILL_TEST_BEST_TIER") == nullptr || best == name) {
      EXPECT_EQ(active_tier(), best) << "under a limit of " << name;
    }
  }
  ASSERT_EQ(foothillSetIsa(nullptr), 0);
  EXPECT_EQ(active_tier(), best == "avx512" && has_amx() ? "avx512_vnni" : best);
}

std::string dual_level_kernel(int64_t m) {
  DualLevelCall matmul;
  matmul.x1 = {ACL_FLOAT4_E2M1, {m, 96}};
  matmul.x1_level0 = {ACL_FLOAT, {m, 1}};
  matmul.x1_level1 = {ACL_FLOAT8_E8M0, {m, 2, 2}};
  matmul.out = {ACL_FLOAT16, {m, 3}};
  return matmul.run().kernel;
}

template <aclDataType kX, aclDataType kWeight, bool kOffsets = false, int64_t kN = 16>
std::string weight_quant_kernel(int64_t m) {
  const Placed table(kX, {2, kN});
  WeightQuantCall matmul{{kX, {m, 64}}, {kWeight, {64, kN}}, table, kOffsets ? table : Placed()};
  matmul.y = {kX, {m, kN}};
  return matmul.run().kernel;
}

template <aclDataType kType, bool kTransposed = false>
std::string quant_kernel(int64_t m) {
  QuantMatmulCall matmul{{kType, {m, 64}}, {kType, {64, 6}}, {ACL_FLOAT, {m}}};
  if (kTransposed) matmul.x2 = Placed(kType, {6, 64}).transposed();
  if (kType != ACL_INT8) {
    matmul.x1_scale = {ACL_FLOAT8_E8M0, {m, 1, 2}};
    matmul.x2_scale = {ACL_FLOAT8_E8M0, {1, 6, 2}};
  }
  matmul.out = {ACL_BF16, {m, 6}};
  return matmul.run().kernel;
}

std::string whole_mxfp4_kernel(int64_t m) {
  const QuantMatmulCall matmul{.x1 = {ACL_FLOAT4_E2M1, {m, 256}},
                               .x2 = {ACL_FLOAT4_E2M1, {64, 256}},
                               .x1_scale = {ACL_FLOAT8_E8M0, {m, 4, 2}},
                               .x2_scale = {ACL_FLOAT8_E8M0, {64, 4, 2}},
                               .out = {ACL_BF16, {m, 64}},
                               .transpose_x2 = true};
  return matmul.run().kernel;
}

// Each kernel that 1 to 40 rows get, after the first row count that gets it.
std::string kernels_by_rows(std::string (*kernel_for)(int64_t m)) {
  const std::string prefix = active_tier() + "/";
  std::string list, last;
  for (int64_t m = 1; m <= 40; ++m) {
    const std::string kernel = kernel_for(m);
    EXPECT_TRUE(kernel.starts_with(prefix)) << kernel;
    if (kernel == last) continue;
    list += (m == 1 ? "" : " " + std::to_string(m) + ":") + kernel.substr(prefix.size());
    last = kernel;
  }
  return list;
}

// The entry whose key names the active tier, or else the one without a key.
void expect_kernels(std::string (*kernel_for)(int64_t m),
                    const std::map<std::string, std::string>& by_tiers) {
  std::string expected = by_tiers.at("");
  for (const auto& [tiers, kernels] : by_tiers) {
    if (words_of(tiers).contains(active_tier())) expected = kernels;
  }
  EXPECT_EQ(kernels_by_rows(kernel_for), expected);
}

TEST_P(Products, OfFp4) {
  expect_kernels(dual_level_kernel,
                 {{"", "int8-direct 5:int8-panels"},
                  {"avx512_core avx512_vnni avx512", "int8-direct 9:int8-panels"},
                  {"portable", "int8-panels"}});
  expect_kernels(quant_kernel<ACL_FLOAT4_E2M1>, {{"", "int8-panels"}});
}

TEST_P(Products, OfInt8) {
  expect_kernels(quant_kernel<ACL_INT8>, {{"", "w8a8-direct 5:w8a8-panels"},
                                          {"portable avx2 neon", "w8a8-direct 3:w8a8-panels"}});
  expect_kernels(quant_kernel<ACL_INT8, true>,
                 {{"", "w8a8-direct 9:w8a8-panels"},
                  {"portable", "w8a8-direct 3:w8a8-panels"},
                  {"avx512_core neon_dot", "w8a8-direct 17:w8a8-panels"},
                  {"avx512_vnni avx512", "w8a8-direct 25:w8a8-panels"}});
}

TEST_P(Products, OfWholeStripsOfInt8) {
  const auto kernel_for = [](int64_t m) {
    const QuantMatmulCall matmul{{ACL_INT8, {m, 64}},
                                 Placed::nz(Data(ACL_INT8, {64, 64}), 32),
                                 {ACL_FLOAT, {m}},
                                 {ACL_FLOAT, {64}},
                                 {},
                                 {ACL_BF16, {m, 64}}};
    return matmul.run().kernel;
  };
  expect_kernels(kernel_for, {{"", "w8a8-direct 5:w8a8-panels"},
                              {"portable neon", "w8a8-direct 3:w8a8-panels"},
                              {"avx2 avx512_vnni avx512", "w8a8-sweep 33:w8a8-panels"}});
}

TEST_P(Products, OfMxfp8) {
  expect_kernels(quant_kernel<ACL_FLOAT8_E4M3FN>, {{"", "f32-mx-direct 2:f32-mx-panels"}});
}

TEST_P(Products, Of16BitsByNibbles) {
  std::map<std::string, std::string> kernels = {
      {"", "int16-direct 9:int16-panels"},
      {"avx512_core avx512_vnni avx512", "int16-direct 13:int16-panels"},
      {"neon neon_dot", "int16-direct 5:f32-panels"},
      {"portable", "f32-panels"}};
  expect_kernels(weight_quant_kernel<ACL_FLOAT16, ACL_INT4>, kernels);
  expect_kernels(weight_quant_kernel<ACL_BF16, ACL_INT4, true>, kernels);
  kernels.erase("avx512_core avx512_vnni avx512");
  kernels["avx512_core avx512_vnni"] = "int16-direct 13:int16-panels";
  kernels["avx512"] = "bf16-direct 13:bf16-pairs";
  expect_kernels(weight_quant_kernel<ACL_BF16, ACL_INT4>, kernels);
  expect_kernels(weight_quant_kernel<ACL_BF16, ACL_FLOAT4_E2M1>, kernels);
}

TEST_P(Products, OfWholeCellsOfNibbles) {
  expect_kernels(weight_quant_kernel<ACL_BF16, ACL_INT4, true, 64>,
                 {{"", "int16-sweep 13:int16-panels"},
                  {"avx512_core", "f32-sweep 9:int16-direct 13:int16-panels"},
                  {"avx512_vnni", "int16-sweep 17:int16-panels"},
                  {"avx512", "bf16-sweep 13:int16-sweep 17:int16-panels"},
                  {"neon neon_dot", "int16-direct 5:f32-panels"},
                  {"portable", "f32-panels"}});
  expect_kernels(weight_quant_kernel<ACL_FLOAT16, ACL_INT4, true, 64>,
                 {{"", "int16-sweep 13:int16-panels"},
                  {"avx512_core avx512_vnni avx512", "f32-sweep 9:int16-direct 13:int16-panels"},
                  {"neon neon_dot", "int16-direct 5:f32-panels"},
                  {"portable", "f32-panels"}});
  expect_kernels(whole_mxfp4_kernel,
                 {{"", "int8-direct 5:int8-panels"},
                  {"avx2", "int8-sweep 17:int8-panels"},
                  {"avx_vnni", "int8-sweep 5:int8-panels"},
                  {"avx512_core avx512_vnni avx512", "int8-sweep 5:int8-direct 9:int8-panels"},
                  {"portable", "int8-panels"}});
}

TEST_P(Products, Of16BitsByBytes) {
  std::map<std::string, std::string> kernels = {{"", "f32-direct 2:f32-panels"}};
  expect_kernels(weight_quant_kernel<ACL_FLOAT16, ACL_INT8>, kernels);
  expect_kernels(weight_quant_kernel<ACL_BF16, ACL_INT8, true>, kernels);
  kernels["avx512"] = "f32-direct 2:bf16-pairs";
  expect_kernels(weight_quant_kernel<ACL_BF16, ACL_HIFLOAT8>, kernels);
}

}  // namespace
