// Shared machines change speed from second to second, so only ratios of adjacent turns are kept.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <numeric>
#include <vector>

namespace bench {

inline constexpr int kRounds = 15;
inline constexpr double kTurnSeconds = 0.01;

using Job = std::function<void()>;

// Seconds for one call, averaged over a turn that follows one untimed call.
inline double time_turn(const Job& job) {
  using Clock = std::chrono::steady_clock;
  const auto seconds_since = [](Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  Clock::time_point start = Clock::now();
  job();
  // A long call warms itself up.
  if (const double first = seconds_since(start); first > 2 * kTurnSeconds) return first;
  start = Clock::now();
  int calls = 0;
  for (; calls == 0 || seconds_since(start) < kTurnSeconds; ++calls) job();
  return seconds_since(start) / calls;
}

struct Spread {
  double median, low, high;  // The last two are the quartiles.
};

inline Spread spread_of(std::vector<double> values) {
  std::ranges::sort(values);
  return {values[values.size() / 2], values[values.size() / 4], values[values.size() * 3 / 4]};
}

// The jobs' positions, from the fastest to the slowest in a few rounds.
inline std::vector<size_t> ranked_by_speed(const std::vector<Job>& jobs) {
  std::vector<std::vector<double>> times(jobs.size());
  for (int round = 0; round < 5; ++round) {
    for (size_t i = 0; i < jobs.size(); ++i) times[i].push_back(time_turn(jobs[i]));
  }
  std::vector<size_t> order(jobs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return spread_of(times[i]).median; });
  return order;
}

struct Comparison {
  double seconds, other_seconds;
  Spread ratio;  // The other's time over the job's.
};

inline Comparison compare(const Job& job, const Job& other) {
  std::vector<double> own(kRounds), others(kRounds), ratios(kRounds);
  job();
  other();
  for (int round = 0; round < kRounds; ++round) {
    own[round] = time_turn(job);
    others[round] = time_turn(other);
    ratios[round] = others[round] / own[round];
  }
  return {spread_of(own).median, spread_of(others).median, spread_of(ratios)};
}

}  // namespace bench
