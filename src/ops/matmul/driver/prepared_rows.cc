#include "ops/matmul/driver/prepared_rows.h"

#include <array>
#include <cstring>

namespace fh {
namespace {

// The BFLOAT16 of each INT8 value less 8, which is exact.
constexpr auto kLessEight = [] {
  std::array<uint16_t, 256> table{};
  for (int code = 0; code < 256; ++code)
    table[code] = std::bit_cast<uint32_t>(static_cast<float>(static_cast<int8_t>(code) - 8)) >> 16;
  return table;
}();

}  // namespace

// The prepared rows follow it.
struct alignas(kCacheLine) PreparedRows::Header {
  uint8_t x[kDeepCellBlocks * kBlock * sizeof(float)], given_x[sizeof x];
  uint8_t exponents[kMostSweepBlocks];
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
  ActivationRun run{schedule.x_type,   header_.x, ceil_div(depth, kBlock),
                    header_.exponents, 1,         problem.weight_type()};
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
    if (problem.x_exponents) {
      for (int64_t block = 0; block < run.blocks; ++block)
        header_.exponents[block] = *exponents_.address(k / kBlock + block, row);
    }
    if (problem.x_outer_scales)
      run.outer_scale = load_unaligned<float>(outer_scales_.address(k / kLevel0Size, row));
    schedule.kernel->prepare(run, prepared + done * schedule.prepared_pitch);
  }
}

void PreparedRows::convert_x(int64_t count) {
  const aclDataType given = block_.problem.x.type;
  if (given == ACL_INT4) return kernels_.widen_int4(header_.given_x, count, header_.x);
  if (given != ACL_INT8)
    return kernels_.convert(given, header_.given_x, block_.schedule.x_type, header_.x, count);
  for (int64_t i = 0; i < count; ++i)
    store_unaligned(header_.x + 2 * i, kLessEight[header_.given_x[i]]);
}

}  // namespace fh
