#include "support/harness.h"

#include <cmath>
#include <cstdlib>
#include <map>

#include "tier_list.h"

namespace support {

using testing::AssertionFailure;
using testing::AssertionSuccess;

Outcome outcome_of(int status) {
  const char* recent = aclGetRecentErrMsg();
  const std::string messages = recent != nullptr && status != 0 ? recent : "";
  return {status, messages.substr(0, messages.find('\n'))};
}

Outcome launch(SecondPhase second, uint64_t workspace_bytes, aclOpExecutor* executor) {
  const char* name = "";
  EXPECT_EQ(foothillGetKernelName(executor, &name), 0);
  const std::string kernel = name;
  if (OnlyPlanning::is_on) return {aclDestroyAclOpExecutor(executor), "", kernel, workspace_bytes};
  const GuardedBytes workspace(workspace_bytes);
  Outcome outcome = outcome_of(second(workspace_bytes > 0 ? workspace.bytes().data() : nullptr,
                                      workspace_bytes, executor, nullptr));
  EXPECT_EQ(aclrtSynchronizeStream(nullptr), 0);
  outcome.kernel = kernel;
  outcome.workspace = workspace_bytes;
  return outcome;
}

char* text(Rounding rounding) {
  static constexpr const char* kNames[] = {"rint", "round", "floor", "ceil", "trunc"};
  return text(kNames[static_cast<int>(rounding)]);
}

AssertionResult succeeded(const Outcome& outcome) {
  return outcome.status == 0 ? AssertionSuccess() : AssertionFailure() << outcome.message;
}

AssertionResult refused(const Outcome& outcome, const std::vector<std::string>& fragments,
                        int status) {
  bool right = outcome.status == status && !outcome.message.empty();
  for (const std::string& fragment : fragments)
    right = right && outcome.message.find(fragment) != std::string::npos;
  if (right) return AssertionSuccess();
  return AssertionFailure() << "wanted " << status << " with " << testing::PrintToString(fragments)
                            << ", got " << outcome.status << ": " << outcome.message;
}

AssertionResult fails(int status, int expected, const std::vector<std::string>& fragments) {
  return refused(outcome_of(status), fragments, expected);
}

AssertionResult same_codes(const Data& actual, const Data& expected) {
  if (actual.count() != expected.count()) return AssertionFailure() << "the sizes differ";
  for (int64_t i = 0; i < actual.count(); ++i) {
    if (actual.codes[i] == expected.codes[i] || (std::isnan(actual[i]) && std::isnan(expected[i])))
      continue;
    return AssertionFailure() << "element " << i << " of " << testing::PrintToString(actual.shape)
                              << " is " << actual[i] << " (code " << actual.codes[i] << "), not "
                              << expected[i] << " (code " << expected.codes[i] << ")";
  }
  return AssertionSuccess();
}

AssertionResult near_sums(const Data& actual, const std::vector<Sum>& expected, double relative) {
  if (actual.codes.size() != expected.size()) return AssertionFailure() << "the sizes differ";
  for (int64_t i = 0; i < actual.count(); ++i) {
    const double value = expected[i].value, slack = relative * expected[i].magnitude,
                 got = actual[i];
    bool right = std::isnan(value) ? std::isnan(got) : got == value;
    if (std::isfinite(value) && std::isinf(got))
      right = actual.codes[i] == reference::cast(actual.type, value + std::copysign(slack, value));
    if (std::isfinite(value) && std::isfinite(got))
      right = std::abs(got - value) <=
              slack + reference::spacing(actual.type, std::abs(value) + slack) / 2;
    if (!right)
      return AssertionFailure() << "element " << i << " of " << testing::PrintToString(actual.shape)
                                << " is " << got << ", not " << value << " within " << slack;
  }
  return AssertionSuccess();
}

AssertionResult rounds_sums(const Data& actual, const std::vector<Sum>& expected, double relative,
                            Rounding rounding) {
  const auto rounded = [&](double value) {
    return reference::decode(actual.type, reference::quantize(actual.type, value, rounding));
  };
  for (int64_t i = 0; i < std::ssize(expected); ++i) {
    const double value = expected[i].value;
    // The constant covers terms that underflow in float32.
    const double slack = std::isfinite(value) ? relative * expected[i].magnitude + 1e-30 : 0;
    if (actual[i] >= rounded(value - slack) && actual[i] <= rounded(value + slack)) continue;
    return AssertionFailure() << "element " << i << " of " << testing::PrintToString(actual.shape)
                              << " is " << actual[i] << ", no rounding of " << value;
  }
  return AssertionSuccess();
}

void for_seeds(int rounds, const std::function<void(Random&)>& body) {
  const char* percent = std::getenv("FOOTHILL_TEST_PERCENT");
  const int count = std::max(1, rounds * (percent != nullptr ? std::stoi(percent) : 100) / 100);
  for (int seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    body(random);
  }
}

void expect_same_for_any_thread_count(const std::function<std::vector<uint8_t>()>& body) {
  foothill::check(foothillSetNumThreads(1));
  const std::vector<uint8_t> alone = body();
  for (const int threads : {2, 3, 7}) {
    foothill::check(foothillSetNumThreads(threads));
    EXPECT_TRUE(body() == alone) << threads << " threads";
  }
  foothill::check(foothillSetNumThreads(0));
}

#define NAME_OF(name, ...) #name,

std::vector<std::string> instruction_sets() {
  std::vector<std::string> usable;
  for (const char* name : {FOOTHILL_TIERS(NAME_OF)}) {
    const char* active = "";
    if (foothillSetIsa(name) == 0 && foothillGetIsa(&active) == 0 && std::string(name) == active)
      usable.emplace_back(name);
  }
  foothillSetIsa(nullptr);
  return usable;
}

#define OFFER(tier, folder, file, least, most) {#tier, #folder "/" #file, least, most},
#define OFFERS_OF(name, features, width, offers) {#name, {offers(OFFER)}},

std::vector<Offer> offers_of(const std::string& tier) {
  return std::map<std::string, std::vector<Offer>>{FOOTHILL_TIERS(OFFERS_OF)}.at(tier);
}

void OnEachIsa::SetUp() {
  const char* active = "";
  ASSERT_EQ(foothillSetIsa(GetParam().c_str()), 0);
  ASSERT_EQ(foothillGetIsa(&active), 0);
  ASSERT_EQ(GetParam(), active);
}

void OnEachIsa::TearDown() {
  foothillSetIsa(nullptr);
  foothillSetTuning(nullptr);
}

}  // namespace support

// LLVM's OpenMP runtime keeps some memory for each thread that ever called it.
extern "C" const char* __lsan_default_suppressions() { return "leak:libomp.so"; }
