// Times each case in turn with a probe of the machine's limit. An argument selects cases by a
// regular expression; --sweep looks for cliffs instead.
#include <cstdio>
#include <regex>

#include "cases.h"
#include "sweep.h"

int main(int argc, char** argv) try {
  const std::regex wanted(argc > 1 ? argv[1] : "");
  const foothill::Stream& stream = bench::shared_stream();
  if (argc > 1 && std::string(argv[1]) == "--sweep")
    return bench::sweep(argc > 2 ? argv[2] : "") ? 0 : 1;
  int threads = 0, shown = 0;
  foothill::check(foothillGetNumThreads(&threads));
  std::printf("%d threads; medians of %d rounds, with the share's quartiles\n", threads,
              bench::kRounds);
  std::printf("%-28s %-34s %9s %9s  %-18s %s\n", "case", "kernel", "ms", "limit ms", "limit",
              "share");
  for (const bench::Case& entry : bench::all_cases()) {
    if (!std::regex_search(entry.name, wanted)) continue;
    const bench::Workload workload = entry.make();
    const bench::Limit limit = workload.limit("");
    const bench::Comparison result = bench::compare(workload.run, limit.run);
    std::printf("%-28s %-34s %9.3f %9.3f  %-6s %5.0f %-5s %3.0f%% (%.0f-%.0f)\n",
                entry.name.c_str(), stream.last_kernel().c_str(), result.seconds * 1e3,
                result.other_seconds * 1e3, limit.name.c_str(),
                limit.work / result.other_seconds / 1e9,
                limit.name == "peak" || limit.name == "dense" ? "GOP/s" : "GB/s",
                result.ratio.median * 100, result.ratio.low * 100, result.ratio.high * 100);
    std::fflush(stdout);
    ++shown;
  }
  if (shown == 0)
    throw std::runtime_error("no case matches; run without an argument to see them all");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
