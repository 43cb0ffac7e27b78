// Captures two casts as a graph, replays it, and then points one of them at another input.
#include <cstdio>

#include "foothill/foothill.hpp"

using foothill::check;

int main() try {
  foothill::Stream stream, updating;
  const foothill::Tensor x(ACL_FLOAT, {2}), other(ACL_FLOAT, {2}, std::vector<float>{7.5F, 8.5F});
  const foothill::Tensor whole(ACL_INT32, {2}), y(ACL_FLOAT, {2});
  aclrtEvent updated = nullptr;
  aclrtTaskGrp group = nullptr;
  aclmdlRI graph = nullptr;
  check(aclrtCreateEventWithFlag(&updated, ACL_EVENT_EXTERNAL));

  // Nothing runs between Begin and End.
  check(aclmdlRICaptureBegin(stream, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
  check(aclrtStreamWaitEvent(stream, updated));
  check(aclrtResetEvent(updated, stream));
  check(aclmdlRICaptureTaskGrpBegin(stream));
  stream.run(FOOTHILL_OP(aclnnCast), x, ACL_INT32, whole);
  check(aclmdlRICaptureTaskGrpEnd(stream, &group));
  stream.run(FOOTHILL_OP(aclnnCast), whole, ACL_FLOAT, y);
  check(aclmdlRICaptureEnd(stream, &graph));

  // A replay reads what the tensors hold then.
  x.upload(std::vector<float>{1.5F, 2.5F});
  check(aclrtRecordEvent(updated, updating));
  check(aclmdlRIExecuteAsync(graph, stream));
  const std::vector<float> first = y.download<float>();

  // This one waits at the event until its first call has been replaced.
  check(aclmdlRIExecuteAsync(graph, stream));
  check(aclmdlRICaptureTaskUpdateBegin(updating, group));
  updating.run(FOOTHILL_OP(aclnnCast), other, ACL_INT32, whole);
  check(aclmdlRICaptureTaskUpdateEnd(updating));
  check(aclrtRecordEvent(updated, updating));
  const std::vector<float> second = y.download<float>();

  check(aclmdlRIDestroy(graph));
  check(aclrtDestroyEvent(updated));
  std::printf("%g %g, then %g %g\n", first[0], first[1], second[0], second[1]);
  return first == std::vector<float>{1, 2} && second == std::vector<float>{7, 8} ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
