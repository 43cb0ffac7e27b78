// The entry points of the rotary embeddings.
#include "ops/rotary/rotary.h"

#include "aclnnop/aclnn_ops_transformer.h"
#include "capi/call.h"
#include "foothill/foothill.h"

using namespace fh;

namespace {

Shape sections_of(const aclIntArray* sections) {
  return sections != nullptr ? integers_of("mropeSection", sections) : Shape();
}

}  // namespace

aclnnStatus aclnnRotaryPositionEmbeddingGetWorkspaceSize(const aclTensor* x, const aclTensor* cos,
                                                         const aclTensor* sin, int64_t mode,
                                                         const aclTensor* out,
                                                         uint64_t* workspaceSize,
                                                         aclOpExecutor** executor) {
  return first_phase(entry::aclnnRotaryPositionEmbedding, workspaceSize, executor, [&](Call& call) {
    call.option("mode", static_cast<double>(mode));
    return plan_rotary_embedding({call.input("x", x),
                                  call.input("cos", cos),
                                  call.input("sin", sin),
                                  mode,
                                  {},
                                  call.output("out", out)});
  });
}

aclnnStatus aclnnRotaryPositionEmbeddingV2GetWorkspaceSize(const aclTensor* x, const aclTensor* cos,
                                                           const aclTensor* sin, int64_t mode,
                                                           const aclTensor* rotate, aclTensor* out,
                                                           uint64_t* workspaceSize,
                                                           aclOpExecutor** executor) {
  return first_phase(entry::aclnnRotaryPositionEmbeddingV2, workspaceSize, executor,
                     [&](Call& call) {
                       call.option("mode", static_cast<double>(mode));
                       return plan_rotary_embedding(
                           {call.input("x", x), call.input("cos", cos), call.input("sin", sin),
                            mode, call.optional_input("rotate", rotate), call.output("out", out)});
                     });
}

aclnnStatus aclnnApplyRotaryPosEmbGetWorkspaceSize(aclTensor* queryRef, aclTensor* keyRef,
                                                   const aclTensor* cos, const aclTensor* sin,
                                                   int64_t layout, uint64_t* workspaceSize,
                                                   aclOpExecutor** executor) {
  return first_phase(entry::aclnnApplyRotaryPosEmb, workspaceSize, executor, [&](Call& call) {
    call.option("layout", static_cast<double>(layout));
    return plan_apply_rotary({call.in_out("queryRef", queryRef), call.in_out("keyRef", keyRef),
                              call.input("cos", cos), call.input("sin", sin), layout, "half"});
  });
}

aclnnStatus aclnnApplyRotaryPosEmbV2GetWorkspaceSize(aclTensor* queryRef, aclTensor* keyRef,
                                                     const aclTensor* cos, const aclTensor* sin,
                                                     int64_t layout, char* rotaryMode,
                                                     uint64_t* workspaceSize,
                                                     aclOpExecutor** executor) {
  return first_phase(entry::aclnnApplyRotaryPosEmbV2, workspaceSize, executor, [&](Call& call) {
    const char* mode = rotaryMode != nullptr ? rotaryMode : "half";
    call.option("layout", static_cast<double>(layout));
    call.option("rotaryMode", mode);
    return plan_apply_rotary({call.in_out("queryRef", queryRef), call.in_out("keyRef", keyRef),
                              call.input("cos", cos), call.input("sin", sin), layout, mode});
  });
}

aclnnStatus aclnnRopeWithSinCosCacheGetWorkspaceSize(
    const aclTensor* positions, const aclTensor* queryIn, const aclTensor* keyIn,
    const aclTensor* cosSinCache, const aclIntArray* mropeSection, int64_t headSize,
    bool isNeoxStyle, aclTensor* queryOut, aclTensor* keyOut, uint64_t* workspaceSize,
    aclOpExecutor** executor) {
  return first_phase(entry::aclnnRopeWithSinCosCache, workspaceSize, executor, [&](Call& call) {
    call.option("headSize", static_cast<double>(headSize));
    return plan_rope_with_cache({call.input("positions", positions), call.input("queryIn", queryIn),
                                 call.input("keyIn", keyIn), call.input("cosSinCache", cosSinCache),
                                 sections_of(mropeSection), headSize, isNeoxStyle, 0,
                                 call.output("queryOut", queryOut), call.output("keyOut", keyOut)});
  });
}

aclnnStatus aclnnRopeWithSinCosCacheV2GetWorkspaceSize(
    const aclTensor* positions, const aclTensor* queryIn, const aclTensor* keyIn,
    const aclTensor* cosSinCache, const aclIntArray* mropeSection, int64_t headSize,
    bool isNeoxStyle, int64_t cacheMode, aclTensor* queryOut, aclTensor* keyOut,
    uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnRopeWithSinCosCacheV2, workspaceSize, executor, [&](Call& call) {
    call.option("headSize", static_cast<double>(headSize));
    return plan_rope_with_cache({call.input("positions", positions), call.input("queryIn", queryIn),
                                 call.input("keyIn", keyIn), call.input("cosSinCache", cosSinCache),
                                 sections_of(mropeSection), headSize, isNeoxStyle, cacheMode,
                                 call.output("queryOut", queryOut), call.output("keyOut", keyOut)});
  });
}

aclnnStatus aclnnInterleaveRopeGetWorkspaceSize(const aclTensor* x, const aclTensor* cos,
                                                const aclTensor* sin, aclTensor* out,
                                                uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::aclnnInterleaveRope, workspaceSize, executor, [&](Call& call) {
    return plan_interleave_rope({call.input("x", x), call.input("cos", cos), call.input("sin", sin),
                                 call.output("out", out)});
  });
}

aclnnStatus foothillRopeInPlaceGetWorkspaceSize(const aclTensor* positionsOptional,
                                                aclTensor* queryRef, aclTensor* keyRef,
                                                const aclTensor* cosSinCache,
                                                const aclTensor* sinOptional, int64_t headSize,
                                                bool isNeoxStyle, uint64_t* workspaceSize,
                                                aclOpExecutor** executor) {
  return first_phase(entry::foothillRopeInPlace, workspaceSize, executor, [&](Call& call) {
    return plan_rope_in_place({call.optional_input("positionsOptional", positionsOptional),
                               call.in_out("queryRef", queryRef), call.in_out("keyRef", keyRef),
                               call.input("cosSinCache", cosSinCache),
                               call.optional_input("sinOptional", sinOptional), headSize,
                               isNeoxStyle});
  });
}

aclnnStatus foothillSplitRmsNormRopeGetWorkspaceSize(
    const aclTensor* qkv, const aclTensor* positions, const aclTensor* cosSinCache,
    const aclTensor* queryGamma, const aclTensor* keyGamma, const aclTensor* queryBetaOptional,
    const aclTensor* keyBetaOptional, double epsilon, aclTensor* queryOut, aclTensor* keyOut,
    aclTensor* valueOut, uint64_t* workspaceSize, aclOpExecutor** executor) {
  return first_phase(entry::foothillSplitRmsNormRope, workspaceSize, executor, [&](Call& call) {
    return plan_split_norm_rope({call.input("qkv", qkv), call.input("positions", positions),
                                 call.input("cosSinCache", cosSinCache),
                                 call.input("queryGamma", queryGamma),
                                 call.input("keyGamma", keyGamma),
                                 call.optional_input("queryBetaOptional", queryBetaOptional),
                                 call.optional_input("keyBetaOptional", keyBetaOptional), epsilon,
                                 call.output("queryOut", queryOut), call.output("keyOut", keyOut),
                                 call.output("valueOut", valueOut)});
  });
}
