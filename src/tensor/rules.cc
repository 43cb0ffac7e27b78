#include "tensor/rules.h"

#include <algorithm>

namespace fh {
namespace {

std::string clause(std::string_view why) { return why.empty() ? "" : " " + std::string(why); }

// Frameworks tag ordinary tensors by rank; these formats all mean the strides' own order.
bool is_plain(aclFormat format) {
  switch (format) {
    case ACL_FORMAT_ND:
    case ACL_FORMAT_NC:
    case ACL_FORMAT_NCL:
    case ACL_FORMAT_NCHW:
    case ACL_FORMAT_NHWC:
    case ACL_FORMAT_HWCN:
    case ACL_FORMAT_NCDHW:
    case ACL_FORMAT_NDHWC: return true;
    default: return false;
  }
}

}  // namespace

void require_dtype(const Tensor& tensor, const TypeSet& types, std::string_view why) {
  if (types.contains(tensor.dtype)) return;
  refuse("{} has dtype {}; it must be {}{}", tensor.name, tensor.dtype, choices(types),
         clause(why));
}

void require_shape(const Tensor& tensor, std::initializer_list<Shape> shapes,
                   std::string_view why) {
  if (std::find(shapes.begin(), shapes.end(), tensor.shape) != shapes.end()) return;
  std::vector<Shape> distinct;
  for (const Shape& shape : shapes) {
    if (std::find(distinct.begin(), distinct.end(), shape) == distinct.end())
      distinct.push_back(shape);
  }
  refuse("{} has shape {}; it must be {}{}", tensor.name, tensor.shape, choices(distinct),
         clause(why));
}

void require_rank(const Tensor& tensor, int64_t lowest, int64_t highest) {
  if (tensor.rank() >= lowest && tensor.rank() <= highest) return;
  refuse("{} has rank {} (shape {}); its rank must be {}{}", tensor.name, tensor.rank(),
         tensor.shape, lowest, highest > lowest ? fmt::format(" to {}", highest) : "");
}

void require_absent(const OptionalTensor& tensor, std::string_view why) {
  if (tensor)
    refuse("{} was given, with shape {}; it must be null {}", tensor->name, tensor->shape, why);
}

void require_not_empty(const Tensor& tensor) {
  require(tensor.count() > 0, "{} is empty (shape {}); every size must be at least 1", tensor.name,
          tensor.shape);
}

void require_nd(const Tensor& tensor) {
  require(is_plain(tensor.format), "{} has format {}; it must be ND (2)", tensor.name,
          tensor.format);
}

void require_nd_or_nz(const Tensor& tensor) {
  require(is_plain(tensor.format) || tensor.is_nz(),
          "{} has format {}; it must be ND (2) or FRACTAL_NZ (29)", tensor.name, tensor.format);
}

void require_plain(const Tensor& tensor, const TypeSet& types, std::initializer_list<Shape> shapes,
                   std::string_view why) {
  require_dtype(tensor, types);
  require_nd(tensor);
  require_shape(tensor, shapes, why);
}

void require_last_axis_multiple(const Tensor& tensor, int64_t multiple, std::string_view why) {
  require(tensor.rank() > 0 && tensor.size(-1) % multiple == 0,
          "{} has shape {}; its last axis must be a multiple of {} {}", tensor.name, tensor.shape,
          multiple, why);
}

void require_addressable(const Tensor& tensor) {
  // Doubles cannot overflow unnoticed, and are exact up to the limit.
  double count = 1, reach = static_cast<double>(tensor.offset);
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    const auto size = static_cast<double>(std::max<int64_t>(tensor.shape[axis], 1));
    count *= size;
    reach += std::max(size - 1, 1.0) * static_cast<double>(tensor.strides[axis]);
  }
  constexpr auto kLimit = static_cast<double>(kMaxElements);
  require(count <= kLimit,
          "{} has shape {}, whose size overflows; it must hold at most 2^48 elements", tensor.name,
          tensor.shape);
  require(reach <= 16 * kLimit,
          "{} has shape {}, strides {} and offset {}, whose span overflows; it must lie within "
          "2^52 elements",
          tensor.name, tensor.shape, tensor.strides, tensor.offset);
}

void require_codes_of(const Tensor& y, const Tensor& x) {
  const int64_t per_element = y.dtype == ACL_INT32 ? 8 : 1;
  if (y.dtype == ACL_INT32)
    require_last_axis_multiple(x, 8, "to fill the words of an INT32 result");
  if (y.dtype == ACL_INT4) require_last_axis_multiple(x, 2, "to fill the bytes of an INT4 result");
  require_plain(y, {ACL_INT8, ACL_INT32, ACL_INT4, kByteFloats},
                {joined(without_last(x.shape), {x.size(-1) / per_element})},
                per_element == 1 ? "like the input" : "(eight values to a word)");
}

void require_writable(const Tensor& tensor) {
  if (tensor.count() == 0) return;
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    require(tensor.shape[axis] == 1 || tensor.strides[axis] != 0,
            "{} has shape {} and strides {}; an output's strides must be positive", tensor.name,
            tensor.shape, tensor.strides);
  }
}

void require_mx_block_size(int64_t block_size) {
  require(block_size >= 32 && block_size <= 1024 && block_size % 32 == 0,
          "blockSize is {}; it must be a multiple of 32, up to 1024", block_size);
}

int64_t checked_axis(const char* name, int64_t axis, const Tensor& tensor) {
  const int64_t rank = tensor.rank();
  require(axis >= -rank && axis < rank, "{} is {}; it must be {} to {}, since {} has rank {}", name,
          axis, -rank, rank - 1, tensor.name, rank);
  return axis < 0 ? axis + rank : axis;
}

aclDataType checked_dtype(const char* name, int64_t number, const TypeSet& types) {
  for (const aclDataType type : types) {
    if (number == type) return type;
  }
  std::vector<std::string> names;
  for (const aclDataType type : types)
    names.push_back(fmt::format("{} ({})", static_cast<int>(type), type));
  refuse("{} is {}; it must be {}", name, number, choices(names));
}

size_t checked_word(const char* name, const char* text,
                    std::initializer_list<std::string_view> words) {
  const auto* found = text != nullptr ? std::find(words.begin(), words.end(), text) : words.begin();
  if (found != words.end()) return found - words.begin();
  std::vector<std::string> quoted;
  for (const std::string_view word : words) quoted.push_back(fmt::format("\"{}\"", word));
  refuse("{} is \"{}\"; it must be {}", name, text, choices(quoted));
}

RoundMode checked_round_mode(const char* name, const char* text,
                             std::initializer_list<RoundMode> modes, aclDataType target) {
  static constexpr std::string_view kNames[] = {"rint", "round", "floor", "ceil", "trunc"};
  for (const RoundMode mode : modes) {
    if (kNames[static_cast<int>(mode)] == (text != nullptr ? text : "rint")) return mode;
  }
  std::vector<std::string> names;
  for (const RoundMode mode : modes)
    names.push_back(fmt::format("\"{}\"", kNames[static_cast<int>(mode)]));
  refuse("{} is {}; it must be {} for {} output", name,
         text != nullptr ? fmt::format("\"{}\"", text) : "null, which means \"rint\"",
         choices(names), target);
}

}  // namespace fh
