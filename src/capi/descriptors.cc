// Creating, reading and destroying tensors, scalars, arrays and lists.
#include "capi/descriptors.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <set>

#include "capi/guard.h"
#include "capi/lifetimes.h"

using namespace fh;

namespace {

template <typename Stored, typename T>
std::vector<Stored> copy_of(const T* values, uint64_t size, const char* name) {
  constexpr uint64_t kLongest = uint64_t{1} << 32;
  if (size == 0) return {};
  require(size <= kLongest, "{} is said to hold {} values; it must hold at most 2^32", name, size);
  non_null(values, name);
  return std::vector<Stored>(values, values + size);
}

Shape sizes_of(const int64_t* values, uint64_t rank, const char* name) {
  constexpr uint64_t kHighestRank = 64;
  require(rank <= kHighestRank, "{} is said to have {} axes; it must have at most {}", name, rank,
          kHighestRank);
  Shape sizes = copy_of<int64_t>(values, rank, name);
  require(std::all_of(sizes.begin(), sizes.end(), [](int64_t size) { return size >= 0; }),
          "{} is {}; no value may be negative", name, sizes);
  return sizes;
}

aclTensor described(const int64_t* view, uint64_t rank, aclDataType dtype, const int64_t* strides,
                    int64_t offset, aclFormat format, const int64_t* storage, uint64_t storage_rank,
                    void* data) {
  require(offset >= 0, "offset is {}; it must not be negative", offset);
  aclTensor tensor;
  tensor.dtype = dtype;
  tensor.format = format;
  tensor.shape = sizes_of(view, rank, "viewDims");
  tensor.strides =
      strides != nullptr ? sizes_of(strides, rank, "stride") : row_major_strides(tensor.shape);
  tensor.storage =
      storage != nullptr ? sizes_of(storage, storage_rank, "storageDims") : tensor.shape;
  tensor.offset = offset;
  tensor.data = data;
  return tensor;
}

template <typename Make>
auto* create(const char* call, const Make& make) {
  decltype(make())* created = nullptr;
  guard(call, [&] {
    auto descriptor = std::make_unique<decltype(make())>(make());
    if (is_checking()) note_created(descriptor.get());
    created = descriptor.release();
  });
  return created;
}

template <typename T>
void dispose(const T* descriptor, const char* name) {
  constexpr auto kRelease = [](const void* object) { delete static_cast<const T*>(object); };
  if (descriptor == nullptr) return;
  is_checking() ? retire(live(descriptor, name), kRelease) : kRelease(descriptor);
}

template <typename T>
aclnnStatus destroy(const char* call, const T* descriptor) {
  return guard(call, [&] { dispose(descriptor, "the argument"); });
}

template <typename List>
aclnnStatus destroy_with_members(const char* call, const List* list) {
  return guard(call, [&] {
    if (list == nullptr) return;
    const auto& members = live(list, "list")->values;
    // A member may be listed twice.
    for (const auto* member : std::set(members.begin(), members.end()))
      dispose(member, "a member of list");
    dispose(list, "list");
  });
}

template <typename T>
aclnnStatus get_size(const char* call, const T* container, const char* name, uint64_t* size) {
  return guard(call, [&] { *non_null(size, "size") = live(container, name)->values.size(); });
}

template <typename T, typename Owner>
aclnnStatus get_field(const char* call, const aclTensor* tensor, T Owner::*field, T* value,
                      const char* name) {
  return guard(call, [&] { *non_null(value, name) = live(tensor, "tensor")->*field; });
}

}  // namespace

void fh::hand_over(const Shape& shape, int64_t** values, const char* values_name, uint64_t* size,
                   const char* size_name) {
  non_null(values, values_name);
  non_null(size, size_name);
  *values = new int64_t[shape.size()];
  std::copy(shape.begin(), shape.end(), *values);
  *size = shape.size();
}

aclTensor* aclCreateTensor(const int64_t* viewDims, uint64_t viewDimsNum, aclDataType dataType,
                           const int64_t* stride, int64_t offset, aclFormat format,
                           const int64_t* storageDims, uint64_t storageDimsNum, void* tensorData) {
  return create(__func__, [&] {
    return described(viewDims, viewDimsNum, dataType, stride, offset, format, storageDims,
                     storageDimsNum, tensorData);
  });
}

aclnnStatus aclInitTensor(aclTensor* tensor, const int64_t* viewDims, uint64_t viewDimsNum,
                          aclDataType dataType, const int64_t* stride, int64_t offset,
                          aclFormat format, const int64_t* storageDims, uint64_t storageDimsNum,
                          void* tensorData) {
  return guard(__func__, [&] {
    *live(tensor, "tensor") = described(viewDims, viewDimsNum, dataType, stride, offset, format,
                                        storageDims, storageDimsNum, tensorData);
  });
}

aclScalar* aclCreateScalar(void* value, aclDataType dataType) {
  return create(__func__, [&] {
    require(bits_of(dataType) > 0, "dataType is {}; it must be a type of fixed size", dataType);
    aclScalar scalar{dataType, {}};
    std::memcpy(scalar.bytes.data(), non_null(value, "value"), bytes_of(dataType, 1));
    return scalar;
  });
}

aclIntArray* aclCreateIntArray(const int64_t* value, uint64_t size) {
  return create(__func__, [&] { return aclIntArray{copy_of<int64_t>(value, size, "value")}; });
}

aclFloatArray* aclCreateFloatArray(const float* value, uint64_t size) {
  return create(__func__, [&] { return aclFloatArray{copy_of<float>(value, size, "value")}; });
}

aclBoolArray* aclCreateBoolArray(const bool* value, uint64_t size) {
  return create(__func__, [&] { return aclBoolArray{copy_of<bool>(value, size, "value")}; });
}

aclTensorList* aclCreateTensorList(const aclTensor* const* value, uint64_t size) {
  return create(__func__,
                [&] { return aclTensorList{copy_of<const aclTensor*>(value, size, "value")}; });
}

aclScalarList* aclCreateScalarList(const aclScalar* const* value, uint64_t size) {
  return create(__func__,
                [&] { return aclScalarList{copy_of<const aclScalar*>(value, size, "value")}; });
}

aclnnStatus aclDestroyTensor(const aclTensor* tensor) { return destroy(__func__, tensor); }
aclnnStatus aclDestroyScalar(const aclScalar* scalar) { return destroy(__func__, scalar); }
aclnnStatus aclDestroyIntArray(const aclIntArray* array) { return destroy(__func__, array); }
aclnnStatus aclDestroyFloatArray(const aclFloatArray* array) { return destroy(__func__, array); }
aclnnStatus aclDestroyBoolArray(const aclBoolArray* array) { return destroy(__func__, array); }
aclnnStatus aclDestroyTensorList(const aclTensorList* list) {
  return destroy_with_members(__func__, list);
}
aclnnStatus aclDestroyScalarList(const aclScalarList* list) {
  return destroy_with_members(__func__, list);
}

aclnnStatus aclGetViewShape(const aclTensor* tensor, int64_t** viewDims, uint64_t* viewDimsNum) {
  return guard(__func__, [&] {
    hand_over(live(tensor, "tensor")->shape, viewDims, "viewDims", viewDimsNum, "viewDimsNum");
  });
}

aclnnStatus aclGetViewStrides(const aclTensor* tensor, int64_t** stridesValue,
                              uint64_t* stridesNum) {
  return guard(__func__, [&] {
    hand_over(live(tensor, "tensor")->strides, stridesValue, "stridesValue", stridesNum,
              "stridesNum");
  });
}

aclnnStatus aclGetStorageShape(const aclTensor* tensor, int64_t** storageDims,
                               uint64_t* storageDimsNum) {
  return guard(__func__, [&] {
    hand_over(live(tensor, "tensor")->storage, storageDims, "storageDims", storageDimsNum,
              "storageDimsNum");
  });
}

aclnnStatus aclGetViewOffset(const aclTensor* tensor, int64_t* offset) {
  return get_field(__func__, tensor, &aclTensor::offset, offset, "offset");
}
aclnnStatus aclGetFormat(const aclTensor* tensor, aclFormat* format) {
  return get_field(__func__, tensor, &aclTensor::format, format, "format");
}
aclnnStatus aclGetDataType(const aclTensor* tensor, aclDataType* dataType) {
  return get_field(__func__, tensor, &aclTensor::dtype, dataType, "dataType");
}
aclnnStatus aclGetRawTensorAddr(const aclTensor* tensor, void** addr) {
  return get_field(__func__, tensor, &aclTensor::data, addr, "addr");
}

aclnnStatus aclSetRawTensorAddr(aclTensor* tensor, void* addr) {
  return guard(__func__, [&] { live(tensor, "tensor")->data = non_null(addr, "addr"); });
}

aclnnStatus aclGetIntArraySize(const aclIntArray* array, uint64_t* size) {
  return get_size(__func__, array, "array", size);
}
aclnnStatus aclGetFloatArraySize(const aclFloatArray* array, uint64_t* size) {
  return get_size(__func__, array, "array", size);
}
aclnnStatus aclGetBoolArraySize(const aclBoolArray* array, uint64_t* size) {
  return get_size(__func__, array, "array", size);
}
aclnnStatus aclGetTensorListSize(const aclTensorList* list, uint64_t* size) {
  return get_size(__func__, list, "list", size);
}
aclnnStatus aclGetScalarListSize(const aclScalarList* list, uint64_t* size) {
  return get_size(__func__, list, "list", size);
}
