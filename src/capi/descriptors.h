// What the C API's opaque descriptor types hold.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "aclnn/acl_meta.h"
#include "tensor/tensor.h"

struct aclTensor : fh::Descriptor {
  void* data = nullptr;
};

struct aclScalar {
  aclDataType dtype;
  std::array<uint8_t, 16> bytes;
};

struct aclIntArray {
  std::vector<int64_t> values;
};
struct aclFloatArray {
  std::vector<float> values;
};
struct aclBoolArray {
  std::vector<bool> values;
};
struct aclTensorList {
  std::vector<const aclTensor*> values;
};
struct aclScalarList {
  std::vector<const aclScalar*> values;
};

namespace fh {

// Gives the caller a copy to release with delete[].
void hand_over(const Shape& shape, int64_t** values, const char* values_name, uint64_t* size,
               const char* size_name);

}  // namespace fh
