/* Foothill's own calls, which the chip's library lacks: see docs/settings.md. */
#ifndef FOOTHILL_FOOTHILL_H
#define FOOTHILL_FOOTHILL_H

#include "aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

ACL_FUNC_VISIBILITY const char* foothillGetVersion(void);

/* Settings are process-wide, override the environment, and apply from the next first phase. */

/* The best instruction set that may be used; NULL lifts the limit. The getter names the one used.
 */
ACL_FUNC_VISIBILITY aclnnStatus foothillSetIsa(const char* isa);
ACL_FUNC_VISIBILITY aclnnStatus foothillGetIsa(const char** isa);

/* The family of processors whose way of reading memory is used; NULL is this processor's own. */
ACL_FUNC_VISIBILITY aclnnStatus foothillSetTuning(const char* tuning);
ACL_FUNC_VISIBILITY aclnnStatus foothillGetTuning(const char** tuning);

/* 1 to 1024 threads; 0 restores the default. */
ACL_FUNC_VISIBILITY aclnnStatus foothillSetNumThreads(int threads);
ACL_FUNC_VISIBILITY aclnnStatus foothillGetNumThreads(int* threads);

/* Enforce the rules of "a2", "a3", "950" or a full chip name; NULL accepts what any of them does.
 * The getter gives the full name, or NULL. */
ACL_FUNC_VISIBILITY aclnnStatus foothillSetSoc(const char* soc);
ACL_FUNC_VISIBILITY aclnnStatus foothillGetSoc(const char** soc);
/* That chip's family, "A2", "A3", "950" or NULL; the number that torch_npu knows it by; and the
 * memory of one of its devices, whatever the host has. */
ACL_FUNC_VISIBILITY aclnnStatus foothillDescribeSoc(const char** family, int* version,
                                                    size_t* bytes);
/* While it is exempt, the calling thread's operators obey no chip's rules. It is for code that is
 * not meant for a chip, such as a reference. Returns whether the thread was exempt before. */
ACL_FUNC_VISIBILITY bool foothillExemptThread(bool exempt);
/* Every chip's rules, as Markdown. */
ACL_FUNC_VISIBILITY aclnnStatus foothillGetSupportMatrix(const char** markdown);

/* The bytes of memory of each device, where this many share the host. */
ACL_FUNC_VISIBILITY aclnnStatus foothillGetDeviceCapacity(int devices, size_t* bytes);

/* Report the mistakes that a chip would punish silently. */
ACL_FUNC_VISIBILITY aclnnStatus foothillSetCheck(bool enabled);
ACL_FUNC_VISIBILITY aclnnStatus foothillGetCheck(bool* enabled);
/* Lets checked mode accept memory that did not come from aclrtMalloc. Ranges may not overlap. */
ACL_FUNC_VISIBILITY aclnnStatus foothillRegisterMemory(void* address, size_t size);
ACL_FUNC_VISIBILITY aclnnStatus foothillUnregisterMemory(void* address);

/* Print each call and each failure to standard error. */
ACL_FUNC_VISIBILITY aclnnStatus foothillSetLog(bool enabled);
ACL_FUNC_VISIBILITY aclnnStatus foothillGetLog(bool* enabled);

/* The kernel that an executor will run, such as "avx2/int16/direct". The text is valid until this
 * thread asks again. */
ACL_FUNC_VISIBILITY aclnnStatus foothillGetKernelName(const aclOpExecutor* executor,
                                                      const char** name);

/* The addresses of an executor's tensors, as aclSetTensorAddr counts them; NULL for one that is
 * absent or empty. The array is valid until this thread asks again. */
ACL_FUNC_VISIBILITY aclnnStatus foothillGetTensorAddrs(const aclOpExecutor* executor,
                                                       void* const** addrs, size_t* count);
/* Sets all those addresses and makes the second phase, in one step. So threads can share a
 * repeatable executor, each with its own tensors and workspace. */
ACL_FUNC_VISIBILITY aclnnStatus foothillRunAt(void* workspace, uint64_t workspaceSize,
                                              aclOpExecutor* executor, void* const* addrs,
                                              size_t count, aclrtStream stream);

/* aclnnDequantSwigluQuantV2 as torch_npu's manual describes it. That has fewer rules for A2 and A3,
 * and swigluMode 2: the halves of mode 0 with the formula of mode 1. */
ACL_FUNC_VISIBILITY aclnnStatus foothillDequantSwigluQuantGetWorkspaceSize(
    const aclTensor* x, const aclTensor* weightScaleOptional,
    const aclTensor* activationScaleOptional, const aclTensor* biasOptional,
    const aclTensor* quantScaleOptional, const aclTensor* quantOffsetOptional,
    const aclTensor* groupIndexOptional, bool activateLeft, char* quantModeOptional,
    int64_t dstType, char* roundModeOptional, int64_t activateDim, int64_t swigluMode,
    double clampLimit, double gluAlpha, double gluBias, const aclTensor* yOut,
    const aclTensor* scaleOut, uint64_t* workspaceSize, aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus foothillDequantSwigluQuant(void* workspace, uint64_t workspaceSize,
                                                           aclOpExecutor* executor,
                                                           aclrtStream stream);

/* x times a weight [N, K] of 16-bit floats: see docs/operators/linear.md. */
ACL_FUNC_VISIBILITY aclnnStatus foothillLinearGetWorkspaceSize(
    const aclTensor* x, const aclTensor* weight, const aclTensor* biasOptional, aclTensor* out,
    uint64_t* workspaceSize, aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus foothillLinear(void* workspace, uint64_t workspaceSize,
                                               aclOpExecutor* executor, aclrtStream stream);

/* The attention of the ATB library, which has no aclnn form: see docs/operators/attention.md. */
ACL_FUNC_VISIBILITY aclnnStatus foothillPagedAttentionGetWorkspaceSize(
    const aclTensor* query, const aclTensor* keyCache, const aclTensor* valueCache,
    int64_t numKvHeads, int64_t numHeads, double scaleValue, const aclTensor* blockTable,
    const aclIntArray* contextLens, aclTensor* out, uint64_t* workspaceSize,
    aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus foothillPagedAttention(void* workspace, uint64_t workspaceSize,
                                                       aclOpExecutor* executor, aclrtStream stream);
ACL_FUNC_VISIBILITY aclnnStatus foothillFlashAttentionGetWorkspaceSize(
    const aclTensor* query, const aclTensor* key, const aclTensor* value,
    const aclTensor* maskOptional, const aclIntArray* seqLen, double scaleValue, int64_t numHeads,
    int64_t numKvHeads, aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus foothillFlashAttention(void* workspace, uint64_t workspaceSize,
                                                       aclOpExecutor* executor, aclrtStream stream);

/* self[*indices[i]] = updates[i]: see docs/operators/small-operators.md. */
ACL_FUNC_VISIBILITY aclnnStatus foothillScatterNdGetWorkspaceSize(aclTensor* self,
                                                                  const aclTensor* indices,
                                                                  const aclTensor* updates,
                                                                  uint64_t* workspaceSize,
                                                                  aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus foothillScatterNd(void* workspace, uint64_t workspaceSize,
                                                  aclOpExecutor* executor, aclrtStream stream);

/* Sparse attention: see docs/operators/sparse-attention.md. */
ACL_FUNC_VISIBILITY aclnnStatus foothillLightningIndexerGetWorkspaceSize(
    const aclTensor* query, const aclTensor* key, const aclTensor* blockTableOptional,
    const aclTensor* queryLengthsOptional, const aclTensor* keyLengthsOptional,
    const char* queryLayout, const char* keyLayout, int64_t sparseMode, const aclTensor* weights,
    aclTensor* indicesOut, aclTensor* scoresOptional, uint64_t* workspaceSize,
    aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus foothillLightningIndexer(void* workspace, uint64_t workspaceSize,
                                                         aclOpExecutor* executor,
                                                         aclrtStream stream);
ACL_FUNC_VISIBILITY aclnnStatus foothillSparseFlashAttentionGetWorkspaceSize(
    const aclTensor* query, const aclTensor* key, const aclTensor* blockTableOptional,
    const aclTensor* queryLengthsOptional, const aclTensor* keyLengthsOptional,
    const char* queryLayout, const char* keyLayout, int64_t sparseMode, const aclTensor* value,
    const aclTensor* sparseIndices, const aclTensor* queryRopeOptional,
    const aclTensor* keyRopeOptional, double scaleValue, aclTensor* out,
    aclTensor* softmaxMaxOptional, aclTensor* softmaxSumOptional, uint64_t* workspaceSize,
    aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus foothillSparseFlashAttention(void* workspace,
                                                             uint64_t workspaceSize,
                                                             aclOpExecutor* executor,
                                                             aclrtStream stream);

/* Values to codes and back, one code to a byte: see docs/operators/encode-and-decode.md. */
ACL_FUNC_VISIBILITY aclnnStatus foothillEncodeGetWorkspaceSize(
    const aclTensor* x, aclDataType valueType, const char* roundModeOptional, bool saturate,
    aclTensor* codes, uint64_t* workspaceSize, aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus foothillEncode(void* workspace, uint64_t workspaceSize,
                                               aclOpExecutor* executor, aclrtStream stream);
ACL_FUNC_VISIBILITY aclnnStatus foothillDecodeGetWorkspaceSize(const aclTensor* codes,
                                                               aclDataType valueType,
                                                               aclTensor* out,
                                                               uint64_t* workspaceSize,
                                                               aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus foothillDecode(void* workspace, uint64_t workspaceSize,
                                               aclOpExecutor* executor, aclrtStream stream);

/* Rotary embeddings that a chip runs outside aclnn: see docs/operators/rotary.md. */
ACL_FUNC_VISIBILITY aclnnStatus foothillRopeInPlaceGetWorkspaceSize(
    const aclTensor* positionsOptional, aclTensor* queryRef, aclTensor* keyRef,
    const aclTensor* cosSinCache, const aclTensor* sinOptional, int64_t headSize, bool isNeoxStyle,
    uint64_t* workspaceSize, aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus foothillRopeInPlace(void* workspace, uint64_t workspaceSize,
                                                    aclOpExecutor* executor, aclrtStream stream);
ACL_FUNC_VISIBILITY aclnnStatus foothillSplitRmsNormRopeGetWorkspaceSize(
    const aclTensor* qkv, const aclTensor* positions, const aclTensor* cosSinCache,
    const aclTensor* queryGamma, const aclTensor* keyGamma, const aclTensor* queryBetaOptional,
    const aclTensor* keyBetaOptional, double epsilon, aclTensor* queryOut, aclTensor* keyOut,
    aclTensor* valueOut, uint64_t* workspaceSize, aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus foothillSplitRmsNormRope(void* workspace, uint64_t workspaceSize,
                                                         aclOpExecutor* executor,
                                                         aclrtStream stream);

/* The way back to plain values: see docs/operators/unpack-and-dequantize.md. */

/* One element of out for each value of valueType that a packed or tiled tensor holds. */
ACL_FUNC_VISIBILITY aclnnStatus foothillUnpackWeightGetWorkspaceSize(const aclTensor* packed,
                                                                     aclDataType valueType,
                                                                     aclTensor* out,
                                                                     uint64_t* workspaceSize,
                                                                     aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus foothillUnpackWeight(void* workspace, uint64_t workspaceSize,
                                                     aclOpExecutor* executor, aclrtStream stream);

/* The inverse of aclnnDynamicMxQuant. */
ACL_FUNC_VISIBILITY aclnnStatus foothillDequantizeMxGetWorkspaceSize(
    const aclTensor* codes, const aclTensor* mxscale, int64_t axis, int64_t blockSize,
    aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus foothillDequantizeMx(void* workspace, uint64_t workspaceSize,
                                                     aclOpExecutor* executor, aclrtStream stream);

/* The inverse of aclnnDynamicDualLevelMxQuant. */
ACL_FUNC_VISIBILITY aclnnStatus foothillDequantizeDualLevelGetWorkspaceSize(
    const aclTensor* codes, const aclTensor* level0Scale, const aclTensor* level1Scale,
    aclTensor* out, uint64_t* workspaceSize, aclOpExecutor** executor);
ACL_FUNC_VISIBILITY aclnnStatus foothillDequantizeDualLevel(void* workspace, uint64_t workspaceSize,
                                                            aclOpExecutor* executor,
                                                            aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif
