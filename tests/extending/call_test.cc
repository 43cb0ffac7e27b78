// The machinery under every operator, on operators that the library does not have. This program
// links the library's objects, and the example in operator/.
#include "capi/call.h"

#include "entry.h"
#include "support/harness.h"

using namespace fh;

#define OPERATOR(name, chips, ...)                                                      \
  constinit const Operator entry::name{#name, chips, []() -> const ChipRules& {         \
                                         static const ChipRules rules = __VA_ARGS__;    \
                                         return rules;                                  \
                                       }};                                              \
  extern "C" aclnnStatus name(void* workspace, uint64_t bytes, aclOpExecutor* executor, \
                              aclrtStream stream) {                                     \
    return second_phase(#name, workspace, bytes, executor, stream);                     \
  }
#include "operator/src/ops/operators.def"

namespace {

template <unsigned kChips>
constexpr bool kCompiles = requires {
  typename std::integral_constant<unsigned, Operator("", kChips, nullptr).chips>;
};
static_assert(kCompiles<kA2> && kCompiles<kHostOnly> && !kCompiles<0> &&
              !kCompiles<kHostOnly | kA2>);

// Decodes one code, in the second phase.
class DecodingPlan final : public Plan {
 public:
  explicit DecodingPlan(aclDataType type) : type_(type) {}
  const char* method() const override { return "scalar"; }
  void run(const Addresses& /*memory*/, uint8_t* /*workspace*/) const override {
    std::ignore = value_of(type_, 1);
  }

 private:
  aclDataType type_;
};

support::Outcome decode_under(const Operator& op, aclDataType type) {
  uint64_t bytes = 0;
  aclOpExecutor* executor = nullptr;
  int status = first_phase(op, &bytes, &executor, [&](Call& call) {
    call.optional_input("bias", nullptr);
    return std::make_shared<DecodingPlan>(type);
  });
  if (status == 0) status = second_phase(op.name, nullptr, 0, executor, nullptr);
  return support::outcome_of(status);
}

const ChipRules& rules_for_each_chip() {
  static const ChipRules rules{rank(kA2, "bias", 1), rank(kA3, "bais", 1)};
  return rules;
}

constexpr Operator kDecode("decode", kAll, rules_for_each_chip);

TEST(Calls, AFormatWithoutACaseFailsRatherThanDecodeAsAnother) {
  EXPECT_TRUE(support::refused(decode_under(kDecode, ACL_FLOAT6_E2M3),
                               {"not implemented for FLOAT6_E2M3"}, ACLNN_ERR_INNER));
  EXPECT_TRUE(support::succeeded(decode_under(kDecode, ACL_FLOAT4_E2M1)));
}

TEST(Calls, ARuleForAMistypedArgumentFails) {
  foothill::check(foothillSetSoc("a2"));
  EXPECT_TRUE(support::succeeded(decode_under(kDecode, ACL_INT8)));
  foothill::check(foothillSetSoc("a3"));
  EXPECT_TRUE(support::refused(decode_under(kDecode, ACL_INT8), {"bais"}, ACLNN_ERR_INNER));
  foothill::check(foothillSetSoc(nullptr));
}

}  // namespace
