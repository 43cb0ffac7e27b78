// Calling operators, and judging what they did.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "foothill/foothill.hpp"
#include "reference/operators.h"
#include "support/placed.h"

namespace support {

using reference::Rounding;
using reference::Sum;
using testing::AssertionResult;

struct Outcome {
  int status = 0;
  std::string message, kernel;
  uint64_t workspace = 0;
};

Outcome outcome_of(int status);

using SecondPhase = aclnnStatus (*)(void*, uint64_t, aclOpExecutor*, aclrtStream);
// Runs it with a workspace of exactly the size asked for.
Outcome launch(SecondPhase second, uint64_t workspace_bytes, aclOpExecutor* executor);

// While one lives, calls end after their first phase, so their tensors need no memory.
struct OnlyPlanning {
  OnlyPlanning() { is_on = true; }
  ~OnlyPlanning() { is_on = false; }
  static inline bool is_on = false;
};

// Kernels are tested on forms that no chip takes too. So without a profile, calls are exempt from
// the chips' rules, unless one of these lives.
struct AsAUser {
  AsAUser() { is_on = true; }
  ~AsAUser() { is_on = false; }
  static inline bool is_on = false;
};

template <typename... Parameters, typename... Arguments>
Outcome call(aclnnStatus (*first)(Parameters...), SecondPhase second,
             const Arguments&... arguments) {
  uint64_t bytes = 0;
  aclOpExecutor* executor = nullptr;
  const char* soc = nullptr;
  const bool exempts = !AsAUser::is_on && foothillGetSoc(&soc) == 0 && soc == nullptr;
  if (exempts) foothillExemptThread(true);
  const int status = first(arguments..., &bytes, &executor);
  if (exempts) foothillExemptThread(false);
  return status != 0 ? outcome_of(status) : launch(second, bytes, executor);
}

inline char* text(const char* literal) { return const_cast<char*>(literal); }
char* text(Rounding rounding);

AssertionResult succeeded(const Outcome& outcome);
// The status is right and the message has each of the fragments.
AssertionResult refused(const Outcome& outcome, const std::vector<std::string>& fragments,
                        int status = ACLNN_ERR_PARAM_INVALID);
AssertionResult fails(int status, int expected, const std::vector<std::string>& fragments = {});

// One way to spoil a valid call, and what the refusal must say.
template <typename Call>
struct Mistake {
  std::function<void(Call&)> make;
  std::vector<std::string> fragments;
  int status = ACLNN_ERR_PARAM_INVALID;
};

// Call() is valid; run() runs it, and wrote_nothing() looks at its outputs.
template <typename Call>
void expect_refusals(const std::vector<Mistake<Call>>& mistakes) {
  ASSERT_TRUE(succeeded(Call().run()));
  for (const Mistake<Call>& mistake : mistakes) {
    Call spoiled;
    mistake.make(spoiled);
    EXPECT_TRUE(refused(spoiled.run(), mistake.fragments, mistake.status));
    EXPECT_TRUE(spoiled.wrote_nothing()) << mistake.fragments.front();
  }
}

// Bit for bit, except that any NaN equals any other.
AssertionResult same_codes(const Data& actual, const Data& expected);
// Within half an output step plus `relative` of each sum's magnitude.
AssertionResult near_sums(const Data& actual, const std::vector<Sum>& expected, double relative);
// Each code is the rounding of some value within `relative` of the sum's magnitude.
AssertionResult rounds_sums(const Data& actual, const std::vector<Sum>& expected, double relative,
                            Rounding rounding = Rounding::kRint);

// Runs body on `rounds` seeds; FOOTHILL_TEST_PERCENT scales their number.
void for_seeds(int rounds, const std::function<void(Random&)>& body);

// Runs body under several thread counts, and expects the same bytes from each.
void expect_same_for_any_thread_count(const std::function<std::vector<uint8_t>()>& body);

// A suite that runs once for each instruction set that the CPU has.
class OnEachIsa : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  void TearDown() override;
};

std::vector<std::string> instruction_sets();

// An entry of a tier's KERNELS in tiers.cmake.
struct Offer {
  std::string tier, path;
  int64_t least_rows, most_rows;

  std::string_view folder() const { return std::string_view(path).substr(0, path.find('/')); }
  bool takes(int64_t rows) const { return rows >= least_rows && rows <= most_rows; }
};

// A tier's own and then its bases', in order of preference.
std::vector<Offer> offers_of(const std::string& tier);

}  // namespace support

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is the name being declared.
#define SUITE_ON_EACH_ISA(name)                                                    \
  using name = support::OnEachIsa;                                                 \
  INSTANTIATE_TEST_SUITE_P(, name, testing::ValuesIn(support::instruction_sets()), \
                           [](const auto& isa) { return isa.param; })
// NOLINTEND(bugprone-macro-parentheses)
