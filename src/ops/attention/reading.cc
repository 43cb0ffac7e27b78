#include "ops/attention/reading.h"

#include <algorithm>

#include "base/error.h"

namespace fh::attention {

void locate_keys(const Addresses& memory, const ByHead& tensor, const ByHead& table,
                 const Sequence& sequence, int64_t first, int64_t count, Pointers& rows) {
  for (int64_t done = 0, page = tensor.token.size; done < count;) {
    int64_t block = sequence.block, token = first + done, length = count - done;
    if (sequence.chosen != nullptr) token = sequence.chosen[token], length = 1;
    token += sequence.first_key;
    if (table) {
      block = load_unaligned<int32_t>(table.row(memory, block, token / page, 0));
      token %= page;
      length = std::min(length, page - token);
    }
    const uint8_t* row = tensor.row(memory, block, token, 0);
    for (int64_t i = 0, stride = tensor.token.stride; i < length; ++i)
      rows[done++] = row + i * stride;
  }
  std::fill(rows.begin() + count, rows.end(), rows[count - 1]);
}

void widen_rows(const AttentionKernels& kernels, const ByHead& tensor, Widening rows, int64_t head,
                int64_t first_column, float* to, int64_t pitch) {
  rows.type = bits_of(tensor.type) == 8 ? ACL_INT8 : tensor.type;
  rows.repeats = tensor.column.stride == 0;
  for (int64_t done = 0, columns = rows.columns; done < columns; done += rows.columns) {
    rows.offset = tensor.offset_of(head, first_column + done);
    rows.columns = std::min(columns - done, tensor.run_at(head, first_column + done));
    kernels.widen(rows, to + done, pitch);
  }
}

void require_pages(const Addresses& memory, const ByHead& table, const ByHead& cache,
                   const std::vector<Sequence>& sequences) {
  for (int64_t i = 0; table && i < std::ssize(sequences); ++i) {
    for (int64_t page = 0; page < ceil_div(sequences[i].keys, cache.token.size); ++page) {
      const auto block = load_unaligned<int32_t>(table.row(memory, i, page, 0));
      require(block >= 0 && block < cache.block.size, "{}[{}, {}] is {}; it must be 0 to {}",
              table.name, i, page, block, cache.block.size - 1);
    }
  }
}

}  // namespace fh::attention
