#include "ops/rotary/rotary_run.h"

#include "ops/common/elements.h"
#include "ops/common/head_norm.h"
#include "runtime/threads.h"

namespace fh {
namespace {

// The kernel takes up to this many evenly spaced heads at a time.
constexpr int64_t kMostRotaryHeads = 64;

struct PitchedRows {
  uint8_t* first;
  int64_t pitch;
};

// Several rows along a tensor's last axis but one: in place if each is dense, else in the
// workspace.
class RowBundles {
 public:
  RowBundles(const Tensor& tensor, int64_t most_rows, ScratchLayout& scratch)
      : rows_(tensor),
        bytes_(bytes_of(tensor.dtype, tensor.size(-1))),
        pitch_(bytes_of(tensor.dtype, tensor.stride(-2))),
        spare_(rows_.is_dense() ? 0 : scratch.reserve(most_rows * bytes_)) {}

  const Rows& rows() const { return rows_; }

  PitchedRows place(const Addresses& memory, int64_t row, uint8_t* share) const {
    if (rows_.is_dense()) return {rows_.row(memory, row).address(), pitch_};
    return {share + spare_, bytes_};
  }
  PitchedRows read(const Addresses& memory, int64_t row, int64_t count, uint8_t* share) const {
    for (int64_t i = 0; i < count && !rows_.is_dense(); ++i)
      rows_.row(memory, row + i).read(share + spare_ + i * bytes_);
    return place(memory, row, share);
  }
  // Once their place has been filled.
  void write(const Addresses& memory, int64_t row, int64_t count, uint8_t* share) const {
    for (int64_t i = 0; i < count && !rows_.is_dense(); ++i)
      rows_.row(memory, row + i).write(share + spare_ + i * bytes_, [](uint8_t*) {});
  }

 private:
  Rows rows_;
  int64_t bytes_, pitch_, spare_;
};

class RotaryPlan final : public Plan {
 public:
  explicit RotaryPlan(const RotaryJob& job)
      : positions_(job.positions),
        tokens_(job.positions ? job.positions->size(-1) : 0),
        sections_(job.sections),
        interleaves_sections_(job.interleaves_sections) {
    double values = 0;
    bool disjoint = true;
    parts_.reserve(job.parts.size());
    for (const RotaryPart& part : job.parts) {
      if (part.x.count() == 0) continue;
      const int64_t heads = part.x.size(-2), most = std::min(heads, kMostRotaryHeads);
      const int64_t pairs = part.cos.size(-1) / (job.of_angles == Pairing::kShared ? 1 : 2);
      parts_.push_back(
          {{part.x.dtype, part.cos.dtype == ACL_FLOAT, pairs, job.of_x, job.of_angles, job.of_out},
           heads,
           {part.x, most, scratch_},
           {part.out, most, scratch_},
           {part.cos, most, scratch_},
           {part.sin, most, scratch_}});
      if (part.gamma) parts_.back().norm.emplace(*part.gamma, part.beta, job.epsilon, scratch_);
      values += static_cast<double>(part.x.count()) * (part.gamma ? 2 : 1);
      disjoint = disjoint && part.out.has_disjoint_rows();
    }
    const Tensor& table = job.parts[0].cos;
    table_rows_ = table.size(0);
    if (!sections_.empty()) mixed_ = scratch_.reserve(2 * bytes_of(table.dtype, table.size(-1)));
    threads_ = disjoint ? threads_for(values / 3) : 1;
  }

  const char* method() const override { return "rotary"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const std::vector<int64_t> positions = positions_ ? positions_.integers(memory) : Shape();
    for (int64_t i = 0; i < std::ssize(positions); ++i)
      require(positions[i] >= 0 && positions[i] < table_rows_,
              "positions[{}] is {}; it must be 0 to {}, the last row of cosSinCache", i,
              positions[i], table_rows_ - 1);
    // A task takes the same share of each part, since a token's parts often lie together.
    const int64_t tasks = threads_ == 1 ? 1 : threads_ * 8;
    parallel_for(threads_, tasks, [&](int64_t task, int thread) {
      for (const Part& part : parts_) {
        const int64_t rows = part.x.rows().count(), step = ceil_div(rows, tasks);
        run_rows(part, memory, positions.data(), scratch_.share(workspace, thread), task * step,
                 std::min(rows, (task + 1) * step));
      }
    });
  }

 private:
  struct Part {
    Rotation rotation;
    int64_t heads;
    RowBundles x, out, cos, sin;
    std::optional<HeadNorm> norm;
  };

  void run_rows(const Part& part, const Addresses& memory, const int64_t* positions, uint8_t* share,
                int64_t begin, int64_t end) const {
    const auto norm =
        part.norm ? std::optional(part.norm->bound_to(kernels_, memory, share)) : std::nullopt;
    for (int64_t row = begin, count = 0; row < end; row += count) {
      const int64_t token = row / part.heads;
      count = std::min({kMostRotaryHeads, (token + 1) * part.heads - row, end - row});
      const auto angles = [&](const RowBundles& table, int64_t which) -> PitchedRows {
        if (!positions_) return table.read(memory, row, count, share);
        if (sections_.empty()) return {table.read(memory, positions[token], 1, share).first, 0};
        uint8_t* mixed =
            share + mixed_ + which * bytes_of(table.rows().dtype(), part.rotation.pairs);
        mix_sections(table.rows(), memory, positions + token, mixed);
        return {mixed, 0};
      };
      const PitchedRows cos = angles(part.cos, 0), sin = angles(part.sin, 1),
                        out = part.out.place(memory, row, share);
      PitchedRows x = part.x.read(memory, row, count, share);
      if (norm) {
        for (int64_t i = 0; i < count; ++i)
          (*norm)(part.rotation.type, x.first + i * x.pitch, out.first + i * out.pitch);
        x = out;
      }
      kernels_.rotate(part.rotation, {count, part.x.rows().length(), x.first, cos.first, sin.first,
                                      out.first, x.pitch, cos.pitch, sin.pitch, out.pitch});
      part.out.write(memory, row, count, share);
    }
  }

  // Takes each pair's value from the table's row at the position of the pair's section.
  void mix_sections(const Rows& table, const Addresses& memory, const int64_t* positions,
                    uint8_t* mixed) const {
    const auto take = [&](int64_t section, int64_t first, int64_t count, int64_t step) {
      const Run from = table.row(memory, positions[section * tokens_]).part(first, count);
      if (count > 0)
        copy_values(from.bits, count, from.base, from.first, from.stride * step, mixed, first,
                    step);
    };
    if (interleaves_sections_) {
      take(0, 0, table.length(), 1);
      for (const int64_t section : {1, 2})
        take(section, section, std::min(sections_[1], ceil_div(table.length() - section, 3)), 3);
      return;
    }
    for (int64_t section = 0, first = 0; section < std::ssize(sections_); ++section) {
      take(section, first, sections_[section], 1);
      first += sections_[section];
    }
  }

  Elements positions_;
  int64_t tokens_, table_rows_ = 0, mixed_ = 0;
  Shape sections_;
  bool interleaves_sections_;
  std::vector<Part> parts_;
};

class MatrixRotationPlan final : public Plan {
 public:
  MatrixRotationPlan(const RotaryPart& part, const Tensor& matrix)
      : width_(matrix.size(0)),
        x_(part.x, scratch_),
        cos_(part.cos, scratch_),
        sin_(part.sin, scratch_),
        out_(part.out, scratch_),
        matrix_(matrix, width_, scratch_),
        floats_(scratch_.reserve(2 * width_ * 4)),
        terms_(scratch_.reserve(width_ * int64_t{sizeof(WeightedRow)})) {
    const double cycles = static_cast<double>(part.x.count()) * static_cast<double>(width_) / 8;
    threads_ = part.out.has_disjoint_rows() ? threads_for(cycles) : 1;
  }

  const char* method() const override { return "rotary-matrix"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    parallel_ranges(threads_, out_.rows().count(), [&](int64_t begin, int64_t end, int thread) {
      uint8_t* share = scratch_.share(workspace, thread);
      auto *own = reinterpret_cast<float*>(share + floats_), *turned = own + width_;
      const std::span terms(reinterpret_cast<WeightedRow*>(share + terms_), width_);
      const PitchedRows matrix = matrix_.read(memory, 0, width_, share);
      for (int64_t row = begin; row < end; ++row) {
        const auto read = [&](const FloatRows& rows) {
          return rows.read(kernels_, memory, row, share);
        };
        std::memcpy(own, static_cast<const void*>(read(x_)), width_ * 4);
        for (int64_t i = 0; i < width_; ++i) {
          const uint8_t* values = matrix.first + i * matrix.pitch;
          terms[i] = {values, own[i], values};
        }
        kernels_.add_rows({matrix_.rows().dtype(), terms, true, true}, width_, turned);
        kernels_.affine({.type = ACL_FLOAT, .x = own, .scales = read(cos_)}, width_, own);
        const Affine sum{.type = ACL_FLOAT, .x = turned, .scales = read(sin_), .offsets = own};
        out_.stream(memory, row, share, [&](Target out) {
          kernels_.narrowing_affine(sum, width_, out_.rows().dtype(), out);
        });
      }
    });
  }

 private:
  int64_t width_;
  FloatRows x_, cos_, sin_;
  DenseRows out_;
  RowBundles matrix_;
  int64_t floats_, terms_;
};

}  // namespace

PlanPointer plan_rotary_job(const RotaryJob& job) { return std::make_shared<RotaryPlan>(job); }

PlanPointer plan_rotation_by_matrix(const RotaryPart& part, const Tensor& matrix) {
  return std::make_shared<MatrixRotationPlan>(part, matrix);
}

}  // namespace fh
