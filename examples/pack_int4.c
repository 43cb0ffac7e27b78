/* Packs a small INT32 matrix into INT4 with the plain C API, and prints the bytes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "acl/acl.h"
#include "aclnnop/aclnn_convert_weight_to_int4_pack.h"

static void check(int status) {
  if (status == 0) return;
  fprintf(stderr, "%s\n", aclGetRecentErrMsg());
  exit(1);
}

int main(void) {
  const int64_t shape[] = {2, 4};
  const int32_t values[] = {1, 2, 3, 4, -1, -8, 7, 0};
  const uint8_t expected[] = {0x21, 0x43, 0x8F, 0x07}; /* The even value takes the low half. */
  uint8_t bytes[4];
  void *wide, *narrow;
  uint64_t workspace_size;
  aclOpExecutor* executor;

  check(aclInit(NULL));
  check(aclrtSetDevice(0));
  check(aclrtMalloc(&wide, sizeof values, ACL_MEM_MALLOC_HUGE_FIRST));
  check(aclrtMalloc(&narrow, sizeof bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  check(aclrtMemcpy(wide, sizeof values, values, sizeof values, ACL_MEMCPY_HOST_TO_DEVICE));
  aclTensor* weight = aclCreateTensor(shape, 2, ACL_INT32, NULL, 0, ACL_FORMAT_ND, shape, 2, wide);
  aclTensor* packed = aclCreateTensor(shape, 2, ACL_INT4, NULL, 0, ACL_FORMAT_ND, shape, 2, narrow);

  /* The first phase checks and plans, the second runs. The packer needs no workspace. */
  check(aclnnConvertWeightToINT4PackGetWorkspaceSize(weight, packed, &workspace_size, &executor));
  check(aclnnConvertWeightToINT4Pack(NULL, workspace_size, executor, NULL));
  check(aclrtSynchronizeStream(NULL));
  check(aclrtMemcpy(bytes, sizeof bytes, narrow, sizeof bytes, ACL_MEMCPY_DEVICE_TO_HOST));
  printf("%02x %02x %02x %02x\n", bytes[0], bytes[1], bytes[2], bytes[3]);

  check(aclDestroyTensor(weight));
  check(aclDestroyTensor(packed));
  check(aclrtFree(wide));
  check(aclrtFree(narrow));
  check(aclrtResetDevice(0));
  check(aclFinalize());
  return memcmp(bytes, expected, sizeof bytes) == 0 ? 0 : 1;
}
