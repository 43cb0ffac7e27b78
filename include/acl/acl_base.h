/* Types and status codes shared by the runtime and the operators. */
#ifndef FOOTHILL_ACL_ACL_BASE_H
#define FOOTHILL_ACL_ACL_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ACL_FUNC_VISIBILITY __attribute__((visibility("default")))

#ifdef __cplusplus
/* Programs written for the chip use printf and std::swap without including these. */
extern "C++" {
#include <cstdio>
#include <utility>
}
/* A fixed base type makes any int a legal value, so that a wrong one can be refused. */
#define FOOTHILL_ENUM(name) enum name : int
extern "C" {
#else
#define FOOTHILL_ENUM(name) enum name
#endif

typedef int aclError;
typedef uint16_t aclFloat16;
typedef void* aclrtStream;
typedef void* aclrtEvent;
typedef void* aclrtContext;

#define ACL_SUCCESS 0
#define ACL_ERROR_NONE 0
#define ACL_ERROR_INVALID_PARAM 100000
#define ACL_ERROR_UNINITIALIZE 100001
#define ACL_ERROR_REPEAT_INITIALIZE 100002
#define ACL_ERROR_REPEAT_FINALIZE 100037
#define ACL_ERROR_BAD_ALLOC 200000
#define ACL_ERROR_INTERNAL_ERROR 500000
#define ACL_ERROR_RT_PARAM_INVALID 107000
#define ACL_ERROR_RT_INVALID_DEVICEID 107001
#define ACL_ERROR_RT_CONTEXT_NULL 107002
#define ACL_ERROR_RT_STREAM_CONTEXT 107003
#define ACL_ERROR_RT_FEATURE_NOT_SUPPORT 207000
#define ACL_ERROR_RT_MEMORY_ALLOCATION 207001

typedef FOOTHILL_ENUM(aclDataType){
    ACL_DT_UNDEFINED = -1, ACL_FLOAT = 0,        ACL_FLOAT16 = 1,        ACL_INT8 = 2,
    ACL_INT32 = 3,         ACL_UINT8 = 4,        ACL_INT16 = 6,          ACL_UINT16 = 7,
    ACL_UINT32 = 8,        ACL_INT64 = 9,        ACL_UINT64 = 10,        ACL_DOUBLE = 11,
    ACL_BOOL = 12,         ACL_STRING = 13,      ACL_COMPLEX64 = 16,     ACL_COMPLEX128 = 17,
    ACL_BF16 = 27,         ACL_INT4 = 29,        ACL_UINT1 = 30,         ACL_COMPLEX32 = 33,
    ACL_HIFLOAT8 = 34,     ACL_FLOAT8_E5M2 = 35, ACL_FLOAT8_E4M3FN = 36, ACL_FLOAT8_E8M0 = 37,
    ACL_FLOAT6_E3M2 = 38,  ACL_FLOAT6_E2M3 = 39, ACL_FLOAT4_E2M1 = 40,   ACL_FLOAT4_E1M2 = 41,
} aclDataType;

typedef FOOTHILL_ENUM(aclFormat){
    ACL_FORMAT_UNDEFINED = -1,
    ACL_FORMAT_NCHW = 0,
    ACL_FORMAT_NHWC = 1,
    ACL_FORMAT_ND = 2,
    ACL_FORMAT_NC1HWC0 = 3,
    ACL_FORMAT_FRACTAL_Z = 4,
    ACL_FORMAT_NC1HWC0_C04 = 12,
    ACL_FORMAT_HWCN = 16,
    ACL_FORMAT_NDHWC = 27,
    ACL_FORMAT_FRACTAL_NZ = 29,
    ACL_FORMAT_NCDHW = 30,
    ACL_FORMAT_NDC1HWC0 = 32,
    ACL_FRACTAL_Z_3D = 33,
    ACL_FORMAT_NC = 35,
    ACL_FORMAT_NCL = 47,
    ACL_FORMAT_FRACTAL_NZ_C0_16 = 50,
    ACL_FORMAT_FRACTAL_NZ_C0_32 = 51,
    ACL_FORMAT_FRACTAL_NZ_C0_2 = 52,
    ACL_FORMAT_FRACTAL_NZ_C0_4 = 53,
    ACL_FORMAT_FRACTAL_NZ_C0_8 = 54,
} aclFormat;

/* Bytes in one element: 1 for types narrower than a byte, 0 for strings and unknown types. */
ACL_FUNC_VISIBILITY size_t aclDataTypeSize(aclDataType dataType);
ACL_FUNC_VISIBILITY float aclFloat16ToFloat(aclFloat16 value);
ACL_FUNC_VISIBILITY aclFloat16 aclFloatToFloat16(float value);
ACL_FUNC_VISIBILITY const char* aclrtGetSocName(void);

#ifdef __cplusplus
}
#endif

#endif
