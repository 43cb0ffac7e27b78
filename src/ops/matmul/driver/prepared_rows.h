// A block of x's rows in the form that its kernel reads, kept from one task of a thread to the
// next.
#pragma once

#include "ops/matmul/driver/sources.h"
#include "ops/matmul/driver/task.h"

namespace fh {

// Only at() reads or writes the thread's room, and it notes what the room holds whenever it writes.
// So it never returns rows that another block has overwritten, in whatever order tasks come.
class PreparedRows {
 public:
  static int64_t room_for(int64_t prepared_bytes);
  static void clear(uint8_t* room);

  // Blocks with the same number have the same rows and schedule.
  PreparedRows(const TaskContext& context, const RowBlock& block, int64_t number, uint8_t* room);

  // The rows' part that meets the cell at `k`. It is valid until the next call.
  const uint8_t* at(int64_t k, int64_t depth);

 private:
  struct Header;

  void prepare(int64_t k, int64_t depth, uint8_t* prepared);
  void copy_scales(int64_t row, int64_t k, int64_t depth);
  void convert_x(int64_t count);

  const Kernels& kernels_;
  const RowBlock& block_;
  int64_t number_;
  Header& header_;
  BoundMatrix x_;
  ScaleSource exponents_, outer_scales_;
};

}  // namespace fh
