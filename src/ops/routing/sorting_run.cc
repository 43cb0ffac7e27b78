#include "ops/routing/sorting_run.h"

#include <cstring>
#include <numeric>

#include "ops/common/code_rows.h"
#include "ops/common/elements.h"
#include "tensor/rules.h"

namespace fh {
namespace {

// A slot is one choice of one token.
struct Choices {
  std::vector<int64_t> experts;    // Of each slot.
  std::vector<int64_t> sorted;     // The slots whose experts are in range, by expert.
  std::vector<int64_t> positions;  // Of each slot's row, or -1 if it is dropped.
};

// The slots whose experts are `least` to `most`, by expert, and in order within each.
std::vector<int64_t> sorted_slots(std::span<const int64_t> experts, int64_t least, int64_t most) {
  if (least > most) return {};
  const auto for_each_slot = [=](const auto& visit) {
    for (int64_t slot = 0; slot < std::ssize(experts); ++slot) {
      if (experts[slot] >= least && experts[slot] <= most) visit(slot);
    }
  };
  std::vector<int64_t> sorted;
  // Counting is several times faster, where there are not many more experts than slots.
  if (static_cast<uint64_t>(most) - least > 8 * experts.size()) {
    for_each_slot([&](int64_t slot) { sorted.push_back(slot); });
    std::ranges::stable_sort(sorted, {}, [&](int64_t slot) { return experts[slot]; });
    return sorted;
  }
  std::vector<int64_t> starts(most - least + 2);
  for_each_slot([&](int64_t slot) { ++starts[experts[slot] - least + 1]; });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  sorted.resize(starts.back());
  for_each_slot([&](int64_t slot) { sorted[starts[experts[slot] - least]++] = slot; });
  return sorted;
}

class SortPlan final : public Plan {
 public:
  explicit SortPlan(const SortJob& job)
      : job_(job),
        tokens_(job.x.size(0)),
        width_(job.x.size(1)),
        choices_(tokens_ == 0 ? 0 : job.experts.count() / tokens_),
        x_(job.x, scratch_),
        rows_(job.rows, scratch_),
        experts_(job.experts),
        index_(job.index),
        counts_(job.counts),
        row_numbers_(job.row_numbers),
        sorted_experts_(job.sorted_experts) {
    prepare_form();
    threads_ = are_disjoint(job.rows, job.row_scales)
                   ? threads_for(static_cast<double>(job.rows.count()) / 4)
                   : 1;
  }

  const char* method() const override { return "sort"; }

  void run(const Addresses& memory, uint8_t* workspace) const override {
    const Choices choices = sorted_choices(memory);
    write_indices(memory, choices);
    if (counts_) write_counts(memory, choices);
    if (width_ == 0) return;
    if (job_.capacity > 0) write_padding(memory, scratch_.share(workspace, 0), choices);
    parallel_ranges(threads_, experts_.count(), [&](int64_t begin, int64_t end, int thread) {
      write_rows(memory, scratch_.share(workspace, thread), choices.positions, begin, end);
    });
  }

 private:
  void prepare_form() {
    const SortJob& job = job_;
    if (job.form != RowForm::kCopy)
      values_ = scratch_.reserve((width_ + ceil_div(width_, kBlock)) * 4);
    if (job.row_scales) {
      const bool has_exponents = job.row_scales->bits() == 8;
      row_scales_ = {
          has_exponents ? exponent_rows(*job.row_scales) : as_table_rows(*job.row_scales, 1),
          scratch_};
      if (job.form == RowForm::kCopy && job.scale)
        given_scales_ = {has_exponents ? exponent_rows(*job.scale) : as_table_rows(*job.scale, 1),
                         scratch_};
    }
    if (job.form == RowForm::kStatic) static_terms_ = {Elements(job.scale), Elements(job.offset)};
    if (job.form == RowForm::kDynamic) smoothing_ = {job.scale, scratch_};
    if (job.form == RowForm::kStatic || job.form == RowForm::kDynamic)
      codes_ = {job.rows, scratch_};
    if (job.form == RowForm::kMx) {
      const aclDataType type = job.rows.dtype;
      const MxRule rule{type, RoundMode::kRint, kBlock, is_fp4(type) ? 0 : largest_of(type),
                        0,    !is_fp4(type)};
      blocks_.emplace(rule, job.rows, job.row_scales.value(), scratch_);
    }
  }

  Choices sorted_choices(const Addresses& memory) const {
    const int64_t count = experts_.count();
    std::vector<int64_t> experts = experts_.integers(memory), positions(count, -1);
    int64_t least = INT64_MAX, most = INT64_MIN;
    for (const int64_t expert : experts)
      least = std::min(least, expert), most = std::max(most, expert);
    const bool refuses = job_.refuses_others && (least < job_.lowest || most > job_.highest);
    for (int64_t slot = 0; (row_numbers_ || refuses) && slot < count; ++slot) {
      if (row_numbers_) row_numbers_.checked_index(memory, slot, 0, count);
      if (refuses) experts_.checked_index(memory, slot, job_.lowest, job_.highest + 1);
    }
    std::vector<int64_t> sorted =
        sorted_slots(experts, std::max(least, job_.lowest), std::min(most, job_.highest));
    for (int64_t i = 0, place = 0; i < std::ssize(sorted); ++i, ++place) {
      const int64_t slot = sorted[i];
      if (job_.capacity == 0) {
        positions[slot] = i;
        continue;
      }
      if (i > 0 && experts[slot] != experts[sorted[i - 1]]) place = 0;
      if (place < job_.capacity) positions[slot] = experts[slot] * job_.capacity + place;
    }
    return {std::move(experts), std::move(sorted), std::move(positions)};
  }

  // They follow by expert, and those below the range come last, as in the vendor's tests.
  std::vector<int64_t> with_dropped_slots(const Choices& choices) const {
    std::vector<int64_t> slots = choices.sorted;
    std::ranges::copy(sorted_slots(choices.experts, job_.highest + 1, INT32_MAX),
                      std::back_inserter(slots));
    for (int64_t slot = 0; slot < experts_.count(); ++slot) {
      if (choices.experts[slot] < job_.lowest) slots.push_back(slot);
    }
    return slots;
  }

  // Each output in address order: scattered stores to cold memory would rival moving the rows.
  void write_indices(const Addresses& memory, const Choices& choices) const {
    if (job_.index_by_position) {
      index_.set_first(memory, with_dropped_slots(choices));
    } else if (row_numbers_) {
      for (int64_t slot = 0; slot < experts_.count(); ++slot)
        index_.set(memory, row_numbers_.integer(memory, slot), choices.positions[slot]);
    } else {
      index_.set_first(memory, choices.positions);
    }
    if (!sorted_experts_) return;
    for (int64_t i = 0; i < std::ssize(choices.sorted); ++i)
      sorted_experts_.set(memory, i, choices.experts[choices.sorted[i]]);
  }

  void write_counts(const Addresses& memory, const Choices& choices) const {
    const auto expert_of = [&](int64_t slot) { return choices.experts[slot]; };
    int64_t total = 0, written = 0;
    for (int64_t expert = job_.lowest; expert <= job_.highest; ++expert) {
      const int64_t before = total;
      total =
          std::ranges::upper_bound(choices.sorted, expert, {}, expert_of) - choices.sorted.begin();
      if (job_.count_form == CountForm::kPairs) {
        if (total == before) continue;
        counts_.set(memory, written++, expert);
      }
      counts_.set(memory, written++,
                  job_.count_form == CountForm::kTotals ? total : total - before);
    }
    for (; written < counts_.count(); ++written) counts_.set(memory, written, int64_t{0});
  }

  void write_padding(const Addresses& memory, uint8_t* share, const Choices& choices) const {
    std::vector<bool> is_taken(rows_.rows().count());
    for (const int64_t position : choices.positions) {
      if (position >= 0) is_taken[position] = true;
    }
    for (int64_t row = 0; row < std::ssize(is_taken); ++row) {
      for (const DenseRows* out : {&rows_, &row_scales_}) {
        if (is_taken[row] || !out->rows()) continue;
        out->write(memory, row, share, [&](uint8_t* bytes) {
          std::memset(bytes, 0, bytes_of(out->rows().dtype(), out->rows().length()));
        });
      }
    }
  }

  int64_t token_of(const Addresses& memory, int64_t slot) const {
    return row_numbers_ ? row_numbers_.integer(memory, slot) % tokens_ : slot / choices_;
  }

  bool smooths_by_expert() const {
    return job_.form == RowForm::kDynamic && job_.scale && job_.scale->size(0) > 1;
  }

  // In the order of the tokens, so that each is read and quantized once.
  void write_rows(const Addresses& memory, uint8_t* share, std::span<const int64_t> positions,
                  int64_t begin, int64_t end) const {
    const DenseRows& out = blocks_ ? blocks_->codes() : codes_.codes();
    int64_t last_token = -1, last_row = 0;
    for (int64_t slot = begin; slot < end; ++slot) {
      const int64_t row = positions[slot];
      if (row < 0 || row >= rows_.rows().count()) continue;
      const int64_t token = token_of(memory, slot);
      if (job_.form != RowForm::kCopy && token == last_token && !smooths_by_expert()) {
        for (const DenseRows* rows : {&out, &row_scales_}) {
          if (rows->rows()) rows->copy(rows->written(memory, last_row, share), memory, row, share);
        }
      } else {
        write_row(memory, share, slot, token, row);
      }
      last_token = token, last_row = row;
    }
  }

  void write_row(const Addresses& memory, uint8_t* share, int64_t slot, int64_t token,
                 int64_t row) const {
    if (job_.form == RowForm::kCopy) {
      rows_.copy(x_.read(memory, token, share), memory, row, share);
      if (given_scales_.rows())
        row_scales_.copy(given_scales_.read(memory, token, share), memory, row, share);
      return;
    }
    const aclDataType type = x_.rows().dtype();
    const uint8_t* x = x_.read(memory, token, share);
    auto* values = reinterpret_cast<float*>(share + values_);
    if (blocks_) {
      if (type == ACL_FLOAT16 && !is_fp4(job_.rows.dtype))
        return write_cut_blocks(memory, share, row, x, values);
      return blocks_->write(kernels_, memory, row, share, type, x);
    }
    const int64_t table = smooths_by_expert() ? experts_.integer(memory, slot) - job_.lowest : 0;
    const RowLoad load{.type = type,
                       .x = x,
                       .factors = smoothing_.read(kernels_, memory, table, share),
                       .next_row = x_.bytes_between(memory, token, (token + 1) % tokens_),
                       .prefetch_near = host_.prefetches_near()};
    const float peak = kernels_.load_row(load, width_, values).peak;
    if (job_.form == RowForm::kStatic) {
      const auto term = [&](int which) { return static_terms_[which].real(kernels_, memory, 0); };
      return codes_.write(kernels_, memory, row, share, values, width_,
                          {.type = ACL_INT8, .multiplier = term(0), .offset = {term(1)}});
    }
    const float scale = codes_.write_for_peak(kernels_, memory, row, share, values, width_, peak,
                                              /*keeps_copy=*/true);
    row_scales_.write(memory, row, share, [&](uint8_t* out) { store_unaligned(out, scale); });
  }

  // The chip cuts a FLOAT16 block's peak to BFLOAT16 before it makes the scale.
  void write_cut_blocks(const Addresses& memory, uint8_t* share, int64_t row, const uint8_t* x,
                        float* values) const {
    blocks_->write(
        memory, row, share,
        [&](const MxRule& rule, int64_t count, uint8_t* codes, uint8_t* exponents) {
          float* peaks = values + count;
          for (int64_t first = 0; first < count; first += kBlock) {
            const float peak = kernels_
                                   .load_row({ACL_FLOAT16, x + first * 2},
                                             std::min(kBlock, count - first), values + first)
                                   .peak;
            peaks[first / kBlock] =
                std::bit_cast<float>(std::bit_cast<uint32_t>(peak) & 0xFFFF0000);
          }
          kernels_.mx_exponents(rule, peaks, ceil_div(count, kBlock), exponents);
          for (int64_t first = 0; first < count; first += kBlock)
            kernels_.quantize({.type = rule.type, .multiplier = peaks[first / kBlock]},
                              values + first, std::min(kBlock, count - first), codes + first);
        });
  }

  SortJob job_;
  int64_t tokens_, width_, choices_, values_ = 0;
  DenseRows x_, rows_, given_scales_, row_scales_;
  Elements experts_, index_, counts_, row_numbers_, sorted_experts_;
  std::array<Elements, 2> static_terms_;
  FloatRows smoothing_;
  CodeRows codes_;
  std::optional<MxRows> blocks_;
};

}  // namespace

PlanPointer make_sort_plan(const SortJob& job) { return std::make_shared<SortPlan>(job); }

}  // namespace fh
