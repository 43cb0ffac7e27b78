#include "ops/attention/worker.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tensor/rows.h"

namespace fh::attention {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

Setting::Reading reading_of(const Cached& cached, bool has_second_part) {
  const ByHead& first = cached.of(0);
  Setting::Reading reading;
  reading.folds_scale = cached.scale && !cached.offset && !cached.scale.varies_by_token();
  const int64_t width = first.column.size, bytes = bytes_of(first.type, 1);
  reading.is_in_place =
      !has_second_part && (!cached.scale || reading.folds_scale) && width % kColumnGroup == 0 &&
      std::ranges::all_of(cached.tensors,
                          [&](const ByHead& each) { return each.column.stride == bytes; });
  if (!reading.is_in_place) return reading;
  for (int64_t column = 0; column < width; column += kColumnGroup)
    reading.groups.push_back(first.offset_of(0, column));
  return reading;
}

}  // namespace

Setting::Setting(Problem given, const Tier& tier, const Host& host, ScratchLayout& scratch)
    : problem(std::move(given)),
      kernels(tier.kernels),
      attention(tier.attention),
      prefetch_near(host.prefetches_near()),
      group(problem.query.head.size / problem.keys.of(0).head.size),
      width(round_up(
          problem.query.column.size + (problem.query_rope ? problem.query_rope.column.size : 0),
          kColumnGroup)),
      value_width(round_up(problem.out.column.size, kColumnGroup)),
      keys(reading_of(problem.keys, static_cast<bool>(problem.key_rope))),
      values(reading_of(problem.values, false)) {
  for (int64_t column = 0; column < std::max(width, value_width); column += kColumnGroup)
    float_groups.push_back(4 * column);
  const auto reserve = [&](int64_t floats) { return scratch.reserve(4 * floats); };
  queries_at = reserve(kMostQueryRows * width);
  softmax_at = reserve(partial_floats());
  widened_keys_at = reserve(kStepKeys * pitch_for(width));
  widened_values_at = reserve(kStepKeys * pitch_for(value_width));
  bias_at = reserve(kMostQueryRows * kStepKeys);
  panel_queries_at = reserve(width * kPanelPitch);
  panel_sums_at = reserve(value_width * kPanelPitch);
  panel_bias_at = reserve(kStepKeys * kPanelPitch);
}

Worker::Worker(const Setting& setting, const Addresses& memory, uint8_t* scratch, const Task& task)
    : setting_(setting),
      problem_(setting.problem),
      memory_(memory),
      scratch_(scratch),
      task_(task),
      sequence_(problem_.sequences[task.sequence]),
      rows_(task.heads * task.rows),
      padded_rows_(task.is_direct ? rows_ : round_up(rows_, kColumnGroup)),
      sums_(floats(setting.softmax_at) + 2 * kMostQueryRows),
      peaks_(floats(setting.softmax_at)),
      totals_(peaks_ + kMostQueryRows) {
  const int64_t first_query = task.first_row / setting.group,
                first_in_group = task.first_row % setting.group;
  Place* place = places_.data();
  for (int64_t head = task.first_head; head < task.first_head + task.heads; ++head) {
    for (int64_t row = 0, query = first_query, in_group = first_in_group; row < task.rows; ++row) {
      *place++ = {query, head * setting.group + in_group};
      if (++in_group == setting.group) in_group = 0, ++query;
    }
  }
  std::fill(place, places_.data() + padded_rows_, place[-1]);
}

uint8_t* Worker::row_of(const ByHead& tensor, const Place& place) const {
  return tensor.row(memory_, sequence_.block, sequence_.first_query + place.query, place.head);
}

void Worker::locate(const ByHead& tensor, const Task& task, int64_t first, Pointers& rows) const {
  locate_keys(memory_, tensor, problem_.table, problem_.sequences[task.sequence], first,
              std::min(task.step, task.end - first), rows);
}

void Worker::widen_cached(const Cached& cached, const Setting::Reading& reading,
                          const Stream& stream, int64_t head, int64_t first, float* to,
                          int64_t pitch) const {
  const ByHead& tensor = cached.of(sequence_.block);
  Widening rows{.rows = stream.now->data(),
                .upcoming = stream.upcoming->data(),
                .count = std::min(task_.step, task_.end - first),
                .columns = tensor.column.size};
  widen_rows(setting_.attention, tensor, rows, head, 0, to, pitch);
  Pointers pointers;
  rows.rows = pointers.data();
  rows.upcoming = nullptr;
  const auto combine = [&](const ByHead& table, Combining combining) {
    locate_keys(memory_, table, cached.tables_are_by_page ? problem_.table : ByHead(),
                {sequence_.block}, first, rows.count, pointers);
    rows.combining = combining;
    widen_rows(setting_.attention, table, rows, head, 0, to, pitch);
  };
  if (cached.offset) combine(cached.offset, Combining::kAdd);
  if (cached.scale && !reading.folds_scale) combine(cached.scale, Combining::kMultiply);
}

// What the task's head of this turn prefetches of a step. Memory is fastest in address order, so
// where a token's heads lie together, it takes all of them for some of the tokens.
void Worker::list_runs(const ByHead& tensor, const Pointers& rows, int64_t turn,
                       Pointers& runs) const {
  const int64_t count = task_.step / kRowsInRun;
  const int64_t heads = task_.heads, stride = tensor.head.stride;
  if (stride < tensor.token.stride) {
    int64_t token = turn * task_.step / heads, head = turn * task_.step % heads;
    const int64_t whole = kRowsInRun / heads, rest = kRowsInRun % heads;
    for (int64_t run = 0; run < count; ++run) {
      runs[run] = rows[token] + (task_.first_head + head) * stride;
      token += whole, head += rest;
      if (head >= heads) head -= heads, ++token;
    }
    return;
  }
  const int64_t tiles = std::max<int64_t>(tensor.column.size / tensor.tile.size, 1);
  for (int64_t run = 0; run < count; ++run) {
    runs[run] = rows[run * kRowsInRun * tiles % task_.step] + (task_.first_head + turn) * stride +
                run * tiles / count * tensor.tile.stride;
  }
}

void Worker::fold_scale(const Cached& cached, float* rows, int64_t pitch) const {
  Pointers pointers;
  for (int64_t row = 0; row < rows_; ++row)
    pointers[row] = cached.scale.row(memory_, 0, 0, task_.first_head + row / task_.rows);
  widen_rows(setting_.attention, cached.scale,
             {.rows = pointers.data(),
              .count = rows_,
              .columns = cached.of(0).column.size,
              .combining = Combining::kMultiply},
             0, 0, rows, pitch);
}

void Worker::load_queries() {
  const int64_t width = setting_.width;
  float* queries = floats(setting_.queries_at);
  if (problem_.query.column.size % kColumnGroup != 0) {
    std::fill_n(queries, padded_rows_ * width, 0.0F);
    std::fill_n(floats(setting_.widened_keys_at), kStepKeys * pitch_for(width), 0.0F);
  }
  const auto load = [&](const ByHead& part, float* to) {
    Pointers pointers;
    for (int64_t row = 0; row < padded_rows_; ++row) pointers[row] = row_of(part, places_[row]);
    widen_rows(setting_.attention, part,
               {.rows = pointers.data(), .count = padded_rows_, .columns = part.column.size}, 0, 0,
               to, width);
  };
  load(problem_.query, queries);
  if (problem_.query_rope) load(problem_.query_rope, queries + problem_.query.column.size);
  if (setting_.keys.folds_scale) fold_scale(problem_.keys, queries, width);
  setting_.kernels.affine({ACL_FLOAT, queries, problem_.scale}, padded_rows_ * width, queries);
  if (!task_.is_direct) {
    setting_.attention.transpose(queries, width, padded_rows_, width,
                                 floats(setting_.panel_queries_at), kPanelPitch);
  }
}

// False if every row sees every key as it is.
bool Worker::load_bias(int64_t first, int64_t count) {
  const bool is_cut = first < places_[rows_ - 1].query - sequence_.before ||
                      first + count - 1 > places_[0].query + sequence_.after;
  if (!is_cut && !problem_.mask && !problem_.bias) return false;
  float* bias = floats(setting_.bias_at);
  std::fill_n(bias, padded_rows_ * kStepKeys, 0.0F);
  const auto combine = [&](const ByHead& table, Combining combining) {
    Pointers pointers;
    for (int64_t row = 0; row < rows_; ++row)
      pointers[row] = table.row(memory_, sequence_.block, places_[row].query, places_[row].head);
    widen_rows(setting_.attention, table,
               {.rows = pointers.data(), .count = rows_, .columns = count, .combining = combining},
               0, first, bias, kStepKeys);
  };
  if (problem_.bias) combine(problem_.bias, Combining::kStore);
  if (problem_.mask) combine(problem_.mask, Combining::kHideWhereNonZero);
  for (int64_t row = 0; is_cut && row < rows_; ++row, bias += kStepKeys) {
    const auto at = [&](int64_t key) { return bias + std::clamp<int64_t>(key - first, 0, count); };
    std::fill(bias, at(places_[row].query - sequence_.before), kHidden);
    std::fill(at(places_[row].query + sequence_.after + 1), bias + count, kHidden);
  }
  return true;
}

void Worker::step(int64_t first, int64_t count) {
  const float* bias = load_bias(first, count) ? floats(setting_.bias_at) : nullptr;
  const auto hides_row = [&](int64_t row) {
    const float* own = bias + row * kStepKeys;
    return std::all_of(own, own + count, [](float each) { return each == kHidden; });
  };
  int64_t hidden_rows = 0;
  while (bias != nullptr && hidden_rows < rows_ && hides_row(rows_ - 1 - hidden_rows))
    ++hidden_rows;
  if (hidden_rows == rows_) return;

  const int64_t width = setting_.width, value_width = setting_.value_width;
  const int64_t key_pitch = pitch_for(width), value_pitch = pitch_for(value_width);
  float *keys = floats(setting_.widened_keys_at), *values = floats(setting_.widened_values_at);
  for (int64_t i = 0; i < task_.heads; ++i) {
    const int64_t head = task_.first_head + i, row = i * task_.rows;
    const bool widens_keys = !task_.is_direct || !setting_.keys.is_in_place,
               widens_values = !task_.is_direct || !setting_.values.is_in_place;
    if (widens_keys)
      widen_cached(problem_.keys, setting_.keys, keys_, head, first, keys, key_pitch);
    if (problem_.key_rope) {
      Pointers rope;
      locate(problem_.key_rope, task_, first, rope);
      widen_rows(setting_.attention, problem_.key_rope,
                 {.rows = rope.data(), .count = count, .columns = problem_.key_rope.column.size},
                 head, 0, keys + problem_.query.column.size, key_pitch);
    }
    if (widens_values)
      widen_cached(problem_.values, setting_.values, values_, head, first, values, value_pitch);
    if (!task_.is_direct) {
      float* panel_bias = bias != nullptr ? floats(setting_.panel_bias_at) : nullptr;
      if (bias != nullptr) {
        setting_.attention.transpose(bias, kStepKeys, padded_rows_, round_up(count, kColumnGroup),
                                     panel_bias, kPanelPitch);
      }
      return setting_.attention.attend_in_panels(
          {padded_rows_, width, value_width, floats(setting_.panel_queries_at),
           floats(setting_.panel_sums_at), peaks_, totals_},
          {keys, values, key_pitch, value_pitch, count, panel_bias});
    }
    Pointers key_rows, value_rows;
    const auto rows_of = [&](const Cached& cached, const Setting::Reading& reading,
                             const Stream& stream, const float* widened, int64_t pitch,
                             Pointers& spare) -> StepRows {
      const ByHead& tensor = cached.of(sequence_.block);
      if (reading.is_in_place) {
        list_runs(tensor, *stream.upcoming, i, spare);
        return {tensor.type, stream.now->data(), head * tensor.head.stride, reading.groups.data(),
                spare.data()};
      }
      for (int64_t key = 0; key < kStepKeys; ++key)
        spare[key] = reinterpret_cast<const uint8_t*>(widened + std::min(key, count - 1) * pitch);
      return {ACL_FLOAT, spare.data(), 0, setting_.float_groups.data(), spare.data()};
    };
    setting_.attention.attend_directly(
        {task_.rows, width, value_width, floats(setting_.queries_at) + row * width,
         sums_ + row * value_width, peaks_ + row, totals_ + row},
        {rows_of(problem_.keys, setting_.keys, keys_, keys, key_pitch, key_rows),
         rows_of(problem_.values, setting_.values, values_, values, value_pitch, value_rows), count,
         bias != nullptr ? bias + row * kStepKeys : nullptr, setting_.prefetch_near});
  }
}

void Worker::attend(const Task& next) {
  const int64_t value_width = setting_.value_width;
  float* panel_sums = floats(setting_.panel_sums_at);
  std::fill_n(peaks_, padded_rows_, std::numeric_limits<float>::lowest());
  std::fill_n(totals_, padded_rows_, 0.0F);
  std::fill_n(task_.is_direct ? sums_ : panel_sums,
              value_width * (task_.is_direct ? rows_ : kPanelPitch), 0.0F);
  if (problem_.out.column.size != value_width)
    std::fill_n(floats(setting_.widened_values_at), kStepKeys * pitch_for(value_width), 0.0F);
  load_queries();
  const auto advance = [&](const Task& task, int64_t first) {
    for (const auto& [cached, stream] :
         {std::pair(&problem_.keys, &keys_), std::pair(&problem_.values, &values_)}) {
      std::swap(stream->now, stream->upcoming);
      const ByHead& tensor = cached->of(problem_.sequences[task.sequence].block);
      locate(tensor, task, first, *stream->upcoming);
      if (task.first_head == task_.first_head) continue;
      for (const uint8_t*& row : *stream->upcoming)
        row += (task.first_head - task_.first_head) * tensor.head.stride;
    }
  };
  if (task_.begin < task_.end) advance(task_, task_.begin);
  for (int64_t first = task_.begin; first < task_.end; first += task_.step) {
    const Task& then = next.begin < next.end ? next : task_;
    first + task_.step < task_.end ? advance(task_, first + task_.step) : advance(then, then.begin);
    step(first, std::min(task_.step, task_.end - first));
  }
  if (!task_.is_direct)
    setting_.attention.transpose(panel_sums, kPanelPitch, value_width, padded_rows_, sums_,
                                 value_width);
}

void Worker::leave_partial(float* partial) const {
  std::copy(peaks_, sums_ + rows_ * setting_.value_width, partial);
}

void Worker::merge(const float* partials) {
  const int64_t pitch = setting_.partial_floats(), value_width = setting_.value_width;
  std::array<WeightedRow, Schedule::kMostPartials> parts;
  for (int64_t row = 0; row < rows_; ++row) {
    float peak = partials[row], total = 0;
    for (int64_t part = 1; part < task_.parts; ++part)
      peak = std::max(peak, partials[part * pitch + row]);
    for (int64_t part = 0; part < task_.parts; ++part) {
      const float* partial = partials + part * pitch;
      const float weight = std::exp(partial[row] - peak);
      const auto* sums =
          reinterpret_cast<const uint8_t*>(partial + (sums_ - peaks_) + row * value_width);
      total += weight * partial[kMostQueryRows + row];
      parts[part] = {sums, weight, sums};
    }
    setting_.kernels.add_rows({ACL_FLOAT, std::span(parts).first(task_.parts), true}, value_width,
                              sums_ + row * value_width);
    peaks_[row] = peak;
    totals_[row] = total;
  }
}

void Worker::write_results() {
  const ByHead& out = problem_.out;
  const Kernels& kernels = setting_.kernels;
  if (setting_.values.folds_scale) fold_scale(problem_.values, sums_, setting_.value_width);
  for (int64_t row = 0; row < rows_; ++row) {
    float peak = peaks_[row], total = totals_[row], fade = 1;
    if (problem_.sinks) {
      float sink = 0;
      kernels.convert(problem_.sinks.type, row_of(problem_.sinks, places_[row]), ACL_FLOAT, &sink,
                      1);
      peak = std::max(peak, sink);
      fade = std::exp(peaks_[row] - peak);
      total = total * fade + std::exp(sink - peak);
    }
    if (problem_.log_sums)
      store_unaligned(row_of(problem_.log_sums, places_[row]), peak + std::log(total));
    if (problem_.peaks) {
      store_unaligned(row_of(problem_.peaks, places_[row]), total == 0 ? kHidden : peak);
      store_unaligned(row_of(problem_.totals, places_[row]), total);
    }
    float* sums = sums_ + row * setting_.value_width;
    // Its hidden values may be NaN.
    if (totals_[row] == 0) std::fill_n(sums, out.column.size, 0.0F);
    const Run run{row_of(out, places_[row]), 0, out.column.stride / 2, out.column.size, 16};
    run.write(scratch_ + setting_.widened_values_at, [&](uint8_t* to) {
      kernels.narrowing_affine({ACL_FLOAT, sums, total == 0 ? 0 : fade / total}, run.count,
                               out.type, {to});
    });
  }
}

}  // namespace fh::attention
