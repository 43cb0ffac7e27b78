/* Frameworks open the vendor's libraries by name; all the names must share one state. */
#include <dlfcn.h>
#include <stdint.h>

int main(void) {
  void* runtime = dlopen("libascendcl.so", RTLD_NOW);
  void* operators = dlopen("libopapi_nn.so", RTLD_NOW);
  if (runtime == 0 || operators == 0) return 1;
  int (*set_device)(int32_t) = dlsym(runtime, "aclrtSetDevice");
  int (*get_device)(int32_t*) = dlsym(operators, "aclrtGetDevice");
  int32_t device = -1;
  return set_device == 0 || get_device == 0 || set_device(0) != 0 || get_device(&device) != 0 ||
         device != 0;
}
