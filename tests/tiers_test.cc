#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <map>
#include <set>
#include <sstream>

#include "kernels/hosts.h"
#include "support/calls.h"
#include "support/matmuls.h"
#include "tier_list.h"

namespace {

using namespace support;

SUITE_ON_EACH_ISA(Dispatch);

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

// Empty if there is no such line.
std::string cpuinfo(const std::string& key) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key + "\t")) return line.substr(line.find(':') + 1);
  }
  return {};
}

// Under qemu, /proc/cpuinfo describes the host, so whoever picks the processor names its best tier.
std::set<std::string> features_of_the_system() {
  if (const char* best = std::getenv("FOOTHILL_TEST_BEST_TIER"))
    return words_of(std::map(kTiers.begin(), kTiers.end()).at(best));
  std::set<std::string> features = words_of(cpuinfo("flags") + cpuinfo("Features"));
#ifdef __x86_64__
  // A sandbox may list the matrix unit and still not save its registers.
  constexpr int kGetSupportedStates = 0x1021, kTileData = 18;
  uint64_t states = 0;
  syscall(SYS_arch_prctl, kGetSupportedStates, &states);
  if ((states >> kTileData & 1) == 0) features.erase("amx_tile");
#endif
  return features;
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
  ASSERT_EQ(foothillSetTuning("generic"), 0);
  EXPECT_EQ(active_tier(), best);
  ASSERT_EQ(foothillSetTuning("sapphire_rapids"), 0);
  EXPECT_EQ(active_tier(), best == "avx512_bf16" ? "avx512_vnni" : best);
  ASSERT_EQ(foothillSetIsa(best.c_str()), 0);
  EXPECT_EQ(active_tier(), best) << "by name";
  foothillSetIsa(nullptr);
  foothillSetTuning(nullptr);
}

TEST(Tiers, AreTunedByFamilyAndModel) {
  const std::tuple<unsigned, unsigned, std::string> processors[] = {{23, 49, "zen2"},
                                                                    {25, 1, "zen2"},
                                                                    {25, 17, "generic"},
                                                                    {25, 97, "generic"},
                                                                    {26, 2, "zen5"},
                                                                    {6, 85, "skylake"},
                                                                    {6, 106, "ice_lake"},
                                                                    {6, 143, "sapphire_rapids"},
                                                                    {6, 207, "sapphire_rapids"},
                                                                    {6, 151, "alder_lake"},
                                                                    {6, 183, "alder_lake"},
                                                                    {0, 0, "generic"}};
  for (const auto& [family, model, tuning] : processors)
    EXPECT_EQ(fh::host_of(family * 256 + model).name, tuning) << family << " " << model;
  EXPECT_TRUE(fails(foothillSetTuning("zen9"), ACLNN_ERR_PARAM_INVALID, {"zen9", "ice_lake"}));

  if (std::getenv("FOOTHILL_TEST_BEST_TIER") != nullptr || cpuinfo("cpu family").empty()) return;
  const char* own = "";
  ASSERT_EQ(foothillSetTuning(nullptr), 0);
  ASSERT_EQ(foothillGetTuning(&own), 0);
  EXPECT_STREQ(
      own, fh::host_of(std::stoi(cpuinfo("cpu family")) * 256 + std::stoi(cpuinfo("model"))).name);
}

TEST(Tiers, OfVectorsAllSweepFourBitWeights) {
  for (const auto& [name, features] : kTiers) {
    std::set<std::string> paths;
    for (const Offer& offer : offers_of(name)) paths.insert(offer.path);
    EXPECT_EQ(paths.contains("w4a8/sweep") && paths.contains("fp4/sweep") &&
                  paths.contains("fp4/strip_sweep") &&
                  (paths.contains("int16/sweep") || paths.contains("f32/sweep")),
              name != "portable")
        << name;
  }
}

// Enough rows, end to end, to be fetched across pages.
TEST_P(Dispatch, NoTuningChangesASwiglu) {
  Random random(1);
  const Placed x = random.activations(ACL_BF16, {140, 2000}), y(ACL_BF16, {140, 1000});
  std::set<std::vector<uint8_t>> results;
  foothill::check(foothillSetNumThreads(1));
  for (const fh::Host& host : fh::hosts()) {
    foothill::check(foothillSetTuning(host.name));
    EXPECT_TRUE(succeeded(call(FOOTHILL_OP(aclnnSwiGlu), x, -1, y)));
    results.insert(y.bytes());
    std::ranges::fill_n(y.data(), 140 * 2000, 0);
  }
  foothill::check(foothillSetNumThreads(0));
  EXPECT_EQ(results.size(), 1U);
}

// The arithmetic that suits these operands.
std::set<std::string> folders_for(ExpertForm form) {
  using enum ExpertForm;
  switch (form) {
    case kRaw:
    case kW8A8:
    case kW4A4: return {"int8"};
    case kMxFp4: return {"fp4"};
    case kW4A8: return {"w4a8"};
    case kW4A16:
    case kFp4A16: return {"int16", "bf16", "f32"};
    case kW8A16:
    case kFp8: return {"bf16", "f32"};
    default: return {"f32"};
  }
}

constexpr int64_t kManyRows = 40;

// For 1 to kManyRows rows, the first offer that has the reported name and takes that many.
std::vector<const Offer*> chosen_offers(Matmul& matmul, int64_t n, const std::string& tier,
                                        const std::vector<Offer>& offers) {
  std::vector<const Offer*> chosen;
  for (int64_t m = 1; m <= kManyRows; ++m) {
    const std::string kernel = matmul.plan(m, n, 256).kernel;
    const auto found = std::ranges::find_if(offers, [&](const Offer& offer) {
      return kernel == tier + "/" + offer.path && offer.takes(m);
    });
    if (found == offers.end()) {
      ADD_FAILURE() << "the table does not offer \"" << kernel << "\" for " << m << " rows";
      return {};
    }
    chosen.push_back(&*found);
  }
  return chosen;
}

TEST_P(Dispatch, FollowsTheTableAndReachesEveryKernel) {
  const std::vector<Offer> offers = offers_of(GetParam());
  std::set<std::pair<const Offer*, int64_t>> reached;
  Random random(1);
  for (const MatmulKind& kind : all_matmul_kinds()) {
    // A grouped matmul's kernels depend on its counts, so it reports none.
    if (kind.entry == MatmulKind::kGrouped) continue;
    SCOPED_TRACE(kind.name());
    // Types and offsets are drawn at random, and only whole cells are swept.
    const bool varies = kind.form >= ExpertForm::kW8A16 && kind.form <= ExpertForm::kFp4A16;
    for (int draw = 0; draw < (varies ? 16 : 2); ++draw) {
      Matmul matmul = Matmul::of_any_size(kind, random);
      const auto chosen = chosen_offers(matmul, draw % 2 == 0 ? 64 : 72, GetParam(), offers);
      for (const Offer* offer : std::set(chosen.begin(), chosen.end())) {
        EXPECT_TRUE(folders_for(kind.form).contains(std::string(offer->folder()))) << offer->path;
        // It takes these operands, so only an earlier offer may take its rows.
        for (int64_t m = 1; m <= kManyRows; ++m) {
          EXPECT_TRUE(!offer->takes(m) || chosen[m - 1] <= offer) << offer->path << ", " << m;
          if (chosen[m - 1] == offer) reached.emplace(offer, m);
        }
      }
    }
  }
  for (const Offer& offer : offers) {
    // None of these kinds has plain floats; linear_test.cc reaches their kernels.
    if (offer.tier != GetParam() || offer.path.find("/wide_") != std::string::npos) continue;
    EXPECT_TRUE(reached.contains({&offer, std::min(offer.most_rows, kManyRows)})) << offer.path;
  }
}

}  // namespace
