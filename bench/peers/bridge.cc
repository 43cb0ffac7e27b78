// Lets the Python driver time the C++ jobs, so that every peer runs in one process.
#include "cases.h"
#include "peer.h"
#include "probes.h"

namespace {

std::string last_error;

bench::Job make_job(const std::string& kind, const std::string& name, [[maybe_unused]] int64_t m) {
#ifdef FOOTHILL_HAS_GGML
  if (kind == "ggml") return bench::ggml_matmul(name, m);
  if (kind == "mul_mat_id") return bench::ggml_experts(name, m);
#endif
#ifdef FOOTHILL_HAS_IK
  if (kind == "ik_llama.cpp") return bench::ik_matmul(name, m);
#endif
#ifdef FOOTHILL_HAS_ONEDNN
  if (kind == "oneDNN") return bench::onednn_matmul(name, m);
#endif
  if (kind != "case" && kind != "limit") throw bench::NoKernel("it is not installed");
  for (const bench::Case& entry : bench::all_cases()) {
    if (entry.name == name) return kind == "limit" ? entry.make().limit("").run : entry.make().run;
  }
  throw std::runtime_error("there is no case " + name);
}

}  // namespace

extern "C" {

// 0 with a job, 1 if the peer has no kernel for the case, 2 on an error.
int open_job(const char* kind, const char* name, int64_t m, bench::Job** job) {
  try {
    bench::shared_stream();
    *job = new bench::Job(make_job(kind, name, m));
    return 0;
  } catch (const bench::NoKernel& error) {
    last_error = error.what();
    return 1;
  } catch (const std::exception& error) {
    last_error = error.what();
    return 2;
  }
}

// A job that reads these bytes as fast as the machine can.
bench::Job* open_reading(void* data, size_t size) {
  return new bench::Job(bench::memory_probe([=] { return bench::Traffic{{{data, size}}, {}}; }));
}

const char* job_error() { return last_error.c_str(); }
double time_job(const bench::Job* job) { return bench::time_turn(*job); }
void close_job(const bench::Job* job) { delete job; }

}  // extern "C"
