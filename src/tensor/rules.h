// The rules that planning applies to arguments. Each throws a refusal that says what would pass.
#pragma once

#include <initializer_list>
#include <span>
#include <string_view>

#include "base/error.h"
#include "numeric/dtype.h"
#include "tensor/tensor.h"

namespace fh {

inline constexpr int64_t kMaxRank = 8;
// Beyond any address space, and small enough that padded sizes in bits cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

inline constexpr TypeSet kIndexTypes{ACL_INT32, ACL_INT64};

// "a", "a or b", "a, b or c".
template <typename Range>
std::string choices(const Range& items) {
  std::string text;
  size_t remaining = std::size(items);
  for (const auto& item : items) {
    --remaining;
    text += fmt::format("{}{}", item, remaining > 1 ? ", " : remaining == 1 ? " or " : "");
  }
  return text;
}

// `why` is appended to the message: "when x is INT32".
void require_dtype(const Tensor& tensor, const TypeSet& types, std::string_view why = {});
void require_shape(const Tensor& tensor, std::initializer_list<Shape> shapes,
                   std::string_view why = {});
void require_rank(const Tensor& tensor, int64_t lowest, int64_t highest);
void require_absent(const OptionalTensor& tensor, std::string_view why);
void require_not_empty(const Tensor& tensor);
void require_nd(const Tensor& tensor);
void require_nd_or_nz(const Tensor& tensor);
// All of dtype, ND and shape.
void require_plain(const Tensor& tensor, const TypeSet& types, std::initializer_list<Shape> shapes,
                   std::string_view why = {});
void require_last_axis_multiple(const Tensor& tensor, int64_t multiple, std::string_view why);
// y holds a code for each of x's values: bytes, INT4, or INT4 in INT32 words.
void require_codes_of(const Tensor& y, const Tensor& x);

// Neither the element count nor the furthest element overflows.
void require_addressable(const Tensor& tensor);
// No axis of an output repeats one element.
void require_writable(const Tensor& tensor);

void require_mx_block_size(int64_t block_size);

// The axis in 0..rank-1.
int64_t checked_axis(const char* name, int64_t axis, const Tensor& tensor);
aclDataType checked_dtype(const char* name, int64_t number, const TypeSet& types);
// The position of `text` among the words. Null means the first.
size_t checked_word(const char* name, const char* text,
                    std::initializer_list<std::string_view> words);
// Null means "rint".
RoundMode checked_round_mode(const char* name, const char* text,
                             std::initializer_list<RoundMode> modes, aclDataType target);

}  // namespace fh
