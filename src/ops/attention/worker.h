// Runs attention's tasks.
#pragma once

#include <array>

#include "ops/attention/reading.h"
#include "ops/attention/schedule.h"

namespace fh::attention {

// What is the same for all of a call's tasks.
struct Setting {
  Setting(Problem given, const Tier& tier, const Host& host, ScratchLayout& scratch);

  // How keys or values reach the direct kernel.
  struct Reading {
    bool is_in_place = false;
    // A scale that all tokens share multiplies the queries or the sums, which are fewer.
    bool folds_scale = false;
    std::vector<int64_t> groups;  // As in StepRows.
  };

  int64_t partial_floats() const { return kMostQueryRows * (value_width + 2); }

  Problem problem;
  const Kernels& kernels;
  const AttentionKernels& attention;
  bool prefetch_near;
  int64_t group;               // Query heads to a key head.
  int64_t width, value_width;  // Padded to whole groups of columns.
  Reading keys, values;
  std::vector<int64_t> float_groups;
  // In a thread's scratch.
  int64_t queries_at, softmax_at, widened_keys_at, widened_values_at, bias_at;
  int64_t panel_queries_at, panel_sums_at, panel_bias_at;
};

// The results of the queries past each sequence's length.
void write_padding(const Problem& problem, const Addresses& memory);

void run_schedule(const Setting& setting, const Schedule& schedule, int threads,
                  const ScratchLayout& scratch, const Addresses& memory, uint8_t* workspace);

class Worker {
 public:
  Worker(const Setting& setting, const Addresses& memory, uint8_t* scratch, const Task& task);

  // `next` is the task that this thread is likely to take next, or this one.
  void attend(const Task& next);
  // These two pass Setting::partial_floats() for each part.
  void leave_partial(float* partial) const;
  void merge(const float* partials);
  void write_results();

 private:
  // Where the query and the results of a row lie.
  struct Place {
    int64_t query, head;
  };
  // The rows of head 0 in this step and the next.
  struct Stream {
    Pointers first, second;
    Pointers *now = &first, *upcoming = &second;
  };

  float* floats(int64_t offset) const { return reinterpret_cast<float*>(scratch_ + offset); }
  uint8_t* row_of(const ByHead& tensor, const Place& place) const;
  void locate(const ByHead& tensor, const Task& task, int64_t first, Pointers& rows) const;
  void widen_cached(const Cached& cached, const Setting::Reading& reading, const Stream& stream,
                    int64_t head, int64_t first, float* to, int64_t pitch) const;
  void list_runs(const ByHead& tensor, const Pointers& rows, int64_t turn, Pointers& runs) const;
  void fold_scale(const Cached& cached, float* rows, int64_t pitch) const;
  void load_queries();
  bool load_bias(int64_t first, int64_t count);
  void step(int64_t first, int64_t count);

  const Setting& setting_;
  const Problem& problem_;
  const Addresses& memory_;
  uint8_t* scratch_;
  const Task task_;
  const Sequence& sequence_;
  const int64_t rows_, padded_rows_;
  float *sums_, *peaks_, *totals_;
  std::array<Place, kMostQueryRows> places_;
  Stream keys_, values_;
};

}  // namespace fh::attention
