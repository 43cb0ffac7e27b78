#include "ops/matmul/driver/prepared_rows.h"

#include <cstring>

namespace fh {

// The prepared rows follow it.
struct alignas(kCacheLine) PreparedRows::Header {
  uint8_t x[kDeepCellBlocks * kBlock * sizeof(float)], given_x[sizeof x];
  uint8_t exponents[kMostSweepBlocks];
  float outer_scales[kMostSweepBlocks * kBlock / kLevel0Size];
  // The room holds this block's rows over this range of K.
  int64_t block, begin, end;
};

int64_t PreparedRows::room_for(int64_t prepared_bytes) { return sizeof(Header) + prepared_bytes; }

void PreparedRows::clear(uint8_t* room) { reinterpret_cast<Header*>(room)->block = -1; }

PreparedRows::PreparedRows(const TaskContext& context, const RowBlock& block, int64_t number,
                           uint8_t* room)
    : kernels_(context.kernels),
      block_(block),
      number_(number),
      header_(*reinterpret_cast<Header*>(room)),
      x_(block.problem.x, context.memory, block.x),
      exponents_(block.problem.x_exponents, context.memory, block.x_exponents),
      outer_scales_(block.problem.x_outer_scales, context.memory) {}

const uint8_t* PreparedRows::at(int64_t k, int64_t depth) {
  const Schedule& schedule = block_.schedule;
  const bool keeps_cells = schedule.prepared_cells > 1, is_held = header_.block == number_;
  uint8_t* prepared =
      reinterpret_cast<uint8_t*>(&header_ + 1) +
      (keeps_cells ? k / schedule.cell_depth : 0) * block_.rows * schedule.prepared_pitch;
  if (is_held && k >= header_.begin && k < header_.end) return prepared;
  if (!(is_held && keeps_cells && k == header_.end)) header_.begin = k;
  header_.block = number_;
  header_.end = k + depth;
  prepare(k, depth, prepared);
  return prepared;
}

void PreparedRows::prepare(int64_t k, int64_t depth, uint8_t* prepared) {
  const MatmulProblem& problem = block_.problem;
  const Schedule& schedule = block_.schedule;
  ActivationRun run{problem.x_type(),        header_.x,
                    ceil_div(depth, kBlock), header_.exponents,
                    header_.outer_scales,    problem.weight_type()};
  const bool converts = run.type != problem.x.type;
  const bool in_place = depth % kBlock == 0 && problem.x.has_byte_rows() && !converts;
  if (!in_place) std::memset(header_.x, 0, bytes_of(run.type, run.blocks * kBlock));
  for (int64_t done = 0; done < block_.rows; ++done) {
    const int64_t row = block_.x_row + done;
    if (in_place) {
      run.values = x_.address(row, k);
    } else {
      x_.read({row, k, 1, depth}, converts ? header_.given_x : header_.x, sizeof header_.x);
      if (converts) convert_x(depth);
    }
    if (problem.x_exponents) copy_scales(row, k, depth);
    schedule.kernel->prepare(run, prepared + done * schedule.prepared_pitch);
  }
}

void PreparedRows::copy_scales(int64_t row, int64_t k, int64_t depth) {
  const MatmulProblem& problem = block_.problem;
  const int64_t blocks = ceil_div(depth, kBlock);
  if (problem.x_exponents.has_adjacent_groups()) {
    std::memcpy(header_.exponents, exponents_.address(k / kBlock, row), blocks);
  } else {
    for (int64_t block = 0; block < blocks; ++block)
      header_.exponents[block] = *exponents_.address(k / kBlock + block, row);
  }
  for (int64_t group = 0; group * kLevel0Size < depth; ++group) {
    header_.outer_scales[group] =
        problem.x_outer_scales
            ? load_unaligned<float>(outer_scales_.address(k / kLevel0Size + group, row))
            : 1;
  }
}

void PreparedRows::convert_x(int64_t count) {
  const aclDataType given = block_.problem.x.type;
  if (given == ACL_INT4) return kernels_.widen_int4(header_.given_x, count, header_.x);
  kernels_.convert(given, header_.given_x, block_.problem.x_type(), header_.x, count);
}

}  // namespace fh
