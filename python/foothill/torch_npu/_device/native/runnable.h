// Work that can be done again on other memory. foothill._core, which knows nothing of torch, makes
// one of each library call.
#pragma once

#include <span>

namespace foothill {

struct Outcome {
  int status = 0;
  const char* message = "";  // Valid until this thread's next failure.
};

class Runnable {
 public:
  virtual ~Runnable() = default;

  // Those that it was made with; null where no byte is used.
  virtual std::span<void* const> addresses() const = 0;
  // On these in their place. It needs no GIL, and threads may share it.
  virtual Outcome run(void* const* addresses) const = 0;
};

}  // namespace foothill
