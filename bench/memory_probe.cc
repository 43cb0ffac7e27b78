#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include "probes.h"

namespace bench {
namespace {

constexpr size_t kLine = 64, kSliceBytes = 32 << 10;

// Touching one word brings in its whole line, so the loop needs no vector instructions.
template <size_t kStreams, size_t kLookahead, bool kNear = kLookahead <= 1024>
void read_lines(const char* from, size_t lines, size_t stream_pitch) {
  for (const char* end = from + lines * kLine; from < end; from += kLine) {
#pragma GCC unroll 8
    for (size_t stream = 0; stream < kStreams; ++stream) {
      const char* line = from + stream * stream_pitch;
      if (kLookahead != 0) __builtin_prefetch(line + kLookahead, 0, kNear ? 3 : 2);
      static_cast<void>(*reinterpret_cast<const volatile uint64_t*>(line));
    }
  }
}

void fill_lines(char* to, size_t lines) { std::memset(to, 1, lines * kLine); }

#if defined(__x86_64__)
void bypass_cache(char* to, size_t lines) {
  for (size_t byte = 0; byte < lines * kLine; byte += sizeof(__m128i))
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + byte), _mm_set1_epi8(1));
}
#endif

// Asks for each line well before it is written, as a kernel can.
void fetch_and_fill(char* to, size_t lines) {
  for (char* end = to + lines * kLine; to < end; to += kLine) {
    __builtin_prefetch(to + 2048, 1, 3);
    *reinterpret_cast<volatile uint64_t*>(to) = 1;
  }
}

struct Reader {
  size_t streams;
  void (*read)(const char* from, size_t lines, size_t stream_pitch);
};
using Writer = void (*)(char* to, size_t lines);

constexpr Reader kReaders[] = {{1, read_lines<1, 0>},          {1, read_lines<1, 4096>},
                               {2, read_lines<2, 4096>},       {4, read_lines<4, 0>},
                               {4, read_lines<4, 1024>},       {8, read_lines<8, 1024>},
                               {1, read_lines<1, 8192, true>}, {2, read_lines<2, 4096, true>}};
constexpr Writer kWriters[] = {
    fill_lines,
    fetch_and_fill,
#if defined(__x86_64__)
    bypass_cache,
#endif
};

// Slices keep the reads and the writes in flight together, as a kernel's are.
void move(const Traffic& traffic, Reader reader, Writer write) {
  const int threads = thread_count();
  const size_t parts = 4 * threads;
  const size_t slices =
      traffic.outputs.empty() ? 1 : traffic.inputs.front().size / kSliceBytes / parts + 1;
#pragma omp parallel for num_threads(threads) schedule(dynamic)
  for (size_t part = 0; part < parts; ++part) {
    for (size_t slice = 0; slice < slices; ++slice) {
      const auto visit = [&](const Bytes& bytes, size_t streams, const auto& use) {
        const size_t lines = bytes.size / kLine / parts / streams, first = lines * slice / slices;
        use(static_cast<char*>(bytes.data) + (part * streams * lines + first) * kLine,
            lines * (slice + 1) / slices - first, lines * kLine);
      };
      for (const Bytes& bytes : traffic.inputs) visit(bytes, reader.streams, reader.read);
      for (const Bytes& bytes : traffic.outputs)
        visit(bytes, 1, [&](char* to, size_t lines, size_t /*pitch*/) { write(to, lines); });
    }
  }
}

}  // namespace

Job memory_probe(const std::function<Traffic()>& next) {
  std::vector<Job> ways;
  for (const Reader reader : kReaders) {
    for (const Writer write : kWriters) {
      ways.emplace_back([=] { move(next(), reader, write); });
      if (next().outputs.empty()) break;
    }
  }
  return ways[ranked_by_speed(ways).front()];
}

}  // namespace bench
