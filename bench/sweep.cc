#include "sweep.h"

#include <cstdio>
#include <cstdlib>
#include <map>
#include <regex>

#include "cases.h"
#include "data.h"

namespace bench {
namespace {

class Checks {
 public:
  void at_least(const std::string& what, double value, double target) {
    const bool met = value >= target;
    std::printf("%-66s %5.2f  needs %.2f  %s\n", what.c_str(), value, target,
                met ? "ok" : "MISSED");
    std::fflush(stdout);
    ++total_;
    met_ += met ? 1 : 0;
  }
  bool summarize() const {
    std::printf("%d of %d checks met\n", met_, total_);
    return total_ > 0 && met_ == total_;
  }

 private:
  int met_ = 0, total_ = 0;
};

struct Matmul {
  std::string name;
  Workload (*make)(Size);
};

std::vector<Matmul> matmuls() {
  return {{"dual-level", dual_level_matmul},
          {"int4", [](Size size) { return weight_quant_matmul(size, {}); }},
          {"w8a8", [](Size size) { return int8_matmul(size, 32, false); }},
          {"w4a8", [](Size size) { return w4a8_matmul(size, 64); }}};
}

double share_of(const Workload& workload, std::string_view tier = {}) {
  return compare(workload.run, workload.limit(tier).run).ratio.median;
}

void check_shapes(const Matmul& matmul, Checks& checks) {
  // A shorter call is mostly its start.
  constexpr double kLongEnough = 100e-6;
  for (const int64_t m : {1, 16, 512}) {
    const Workload square = matmul.make({m});
    const Job square_limit = square.limit("").run;
    std::vector<Size> sizes = {{m, 13824, 5120}, {m, 5120, 13824}, {m, 576, 1536},
                               {m, 1536, 576},   {m, 7168, 2048},  {m, 4090, 4160}};
    if (m == 512) sizes.push_back({10 * m});
    for (const Size size : sizes) {
      const Workload other = matmul.make(size);
      const Comparison own = compare(other.run, other.limit("").run);
      const std::string name = matmul.name + " at M, N, K = " + std::to_string(size.m) + ", " +
                               std::to_string(size.n) + ", " + std::to_string(size.k);
      if (size.m > m)
        checks.at_least(
            name + ": workspace bound over its size",
            2.0 * (8 << 20) / static_cast<double>(shared_stream().last_workspace_bytes()), 1);
      if (own.seconds > kLongEnough)
        checks.at_least(name + ": share over the square's",
                        own.ratio.median / compare(square.run, square_limit).ratio.median, 0.8);
    }
  }
}

void check_rows(const Matmul& matmul, Checks& checks) {
  constexpr double kNoise = 0.15;
  const Workload yardstick = matmul.make({32});
  double fastest_larger = 1e9, worst = 1e9;
  int64_t worst_rows = 0;
  for (int64_t m = 64; m >= 1; --m) {
    const double time = 1 / compare(matmul.make({m}).run, yardstick.run).ratio.median;
    if (fastest_larger / time < worst) worst = fastest_larger / time, worst_rows = m;
    fastest_larger = std::min(fastest_larger, time);
  }
  checks.at_least(
      matmul.name + " time of a larger M over M's, worst at M = " + std::to_string(worst_rows),
      worst, 1 - kNoise);
}

void check_threads(const Matmul& matmul, Checks& checks) {
  const auto speed_up = [](const Workload& workload) {
    const auto on = [&](int threads) -> Job {
      return [&workload, threads] {
        foothill::check(foothillSetNumThreads(threads));
        workload.run();
      };
    };
    return compare(on(2), on(1)).ratio.median;
  };
  checks.at_least(matmul.name + " two threads over one, M = 512", speed_up(matmul.make({512})),
                  1.8);
  checks.at_least(matmul.name + " two threads over one, tiny call",
                  speed_up(matmul.make({1, 64, 256})), 0.95);
  foothill::check(foothillSetNumThreads(0));
}

void check_avx2(const Matmul& matmul, Checks& checks) {
  const char* isa = "";
  if (foothillSetIsa("avx2") != 0 || foothillGetIsa(&isa) != 0 || std::string(isa) != "avx2")
    return;
  for (const int64_t m : {1, 16, 512})
    checks.at_least(matmul.name + " share of AVX2's limit, M = " + std::to_string(m),
                    share_of(matmul.make({m}), "avx2"), 0.5);
  foothill::check(foothillSetIsa(std::getenv("FOOTHILL_ISA")));
}

void check_variants(Checks& checks) {
  std::map<std::string, double> shares;
  for (const Case& entry : all_cases()) {
    shares[entry.name] = share_of(entry.make());
    if (!entry.sibling.empty())
      checks.at_least(entry.name + ": share over that of " + entry.sibling,
                      shares[entry.name] / shares.at(entry.sibling), 0.5);
  }
}

void check_data(Checks& checks) {
  const std::regex wanted(
      "(dual-level|int4 NZ g32( fp16)?|int4 ND-T g128|int4 NZ offsets|fp4 ND-T|int8 NZ|w8a8 NZ|"
      "mxfp8 ND-T) M=(1|4|16)|swiglu (int8|from bf16)|dynamic int8|mx e2m1|dual-level quant");
  for (const Case& entry : all_cases()) {
    if (!std::regex_match(entry.name, wanted)) continue;
    const Workload usual = entry.make(), odd = entry.make();
    std::pair<double, std::string> worst{1e9, ""};
    for (const OddValues& values : odd_values()) {
      for (const foothill::Tensor& input : odd.inputs) overwrite(input, values);
      worst = std::min(worst, {compare(odd.run, usual.run).ratio.median, values.name});
    }
    checks.at_least(entry.name + ": speed on the worst data, " + worst.second, worst.first,
                    1.0 / 3);
  }
}

}  // namespace

bool sweep(const std::string& part) {
  const auto runs = [&](const char* name) { return std::regex_search(name, std::regex(part)); };
  Checks checks;
  for (const Matmul& matmul : matmuls()) {
    if (runs("shapes")) check_shapes(matmul, checks);
    if (runs("rows")) check_rows(matmul, checks);
    if (runs("threads")) check_threads(matmul, checks);
    if (runs("avx2")) check_avx2(matmul, checks);
  }
  if (runs("variants")) check_variants(checks);
  if (runs("data")) check_data(checks);
  return checks.summarize();
}

}  // namespace bench
