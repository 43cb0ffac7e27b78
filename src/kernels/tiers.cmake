# The one table of tiers, worst first. Dispatch, the build, the tests, the probes and lint follow it.
#
#   WIDTH     The header in isa/. Such a tier compiles the row-wise and attention kernels, and the
#             matmul driver's helpers.
#   BASE      The tier whose features, flags and kernels this one adds to.
#   FEATURES  What the processor must have, as /proc/cpuinfo names it.
#   KERNELS   Files in matmul/, each with the rows that it takes: 1-4, 9-, or any. The first match
#             wins, and the base's kernels come after a tier's own.

set(float_kernels f32/direct:1-1 f32/panels f32/mx_direct:1-1 f32/mx_panels f32/wide_panels)
set(fp4_sweeps fp4/sweep:1-4 fp4/strip_sweep:1-4)

# With emulated vectors the few-row 4-bit kernels take longer to compile than all the rest.
tier(portable WIDTH portable
  FLAGS $<$<CONFIG:Release>:-O2> -DHWY_COMPILE_ONLY_EMU128 -DHWY_BROKEN_EMU128=0
  KERNELS w4a8/panels fp4/panels int8/direct_transposed:1-2 int8/direct:1-2 int8/panels
          ${float_kernels})

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_features avx2 fma f16c bmi1 bmi2)
  set(avx2_flags -DHWY_COMPILE_ONLY_STATIC -mavx2 -mfma -mf16c -mbmi -mbmi2 -mtune=haswell)

  tier(avx2 WIDTH avx2 FEATURES ${avx2_features} FLAGS ${avx2_flags}
    KERNELS w4a8/sweep:1-4 w4a8/panels fp4/sweep:1-16 fp4/strip_sweep:1-4 fp4/direct:1-4 fp4/panels
            int8/pair_sweep:1-8 int8/direct_transposed:1-8 int8/direct:1-2 int8/panels
            int16/sweep:1-12 int16/direct:1-8 int16/panels f32/wide_direct:1-64 ${float_kernels})

  tier(avx_vnni BASE avx2 FEATURES avx_vnni FLAGS -mavxvnni
    KERNELS w4a8/sweep:1-4 w4a8/panels ${fp4_sweeps} fp4/direct:1-4 fp4/panels
            int8/sweep:1-4 int8/direct_transposed:1-8 int8/direct:1-4 int8/panels
            int16/sweep:1-12 int16/direct:1-8 int16/panels)

  # g++ 12 finds its own AVX-512 headers' deliberately undefined vectors suspicious.
  tier(avx512_core WIDTH avx512
    FEATURES ${avx2_features} avx512f avx512bw avx512cd avx512dq avx512vl
    FLAGS ${avx2_flags} -mavx512f -mavx512bw -mavx512cd -mavx512dq -mavx512vl
          $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized> -Wno-uninitialized
    KERNELS w4a8/sweep:1-12 w4a8/panels ${fp4_sweeps} fp4/direct:1-8 fp4/panels
            int8/direct_transposed:1-16 int8/direct:1-4 int8/panels
            f32/sweep:1-8 int16/direct:1-12 int16/panels f32/wide_direct:1-64 ${float_kernels})

  tier(avx512_vnni BASE avx512_core FEATURES avx512_vnni FLAGS -mavx512vnni
    KERNELS w4a8/sweep:1-32 w4a8/panels ${fp4_sweeps} fp4/direct:1-8 fp4/panels
            int8/sweep:1-32 int8/direct_transposed:1-24 int8/direct:1-4 int8/panels
            int16/sweep:1-16 f32/sweep:1-8 int16/direct:1-12 int16/panels)

  tier(avx512_bf16 BASE avx512_vnni FEATURES avx512_bf16 FLAGS -mavx512bf16
    KERNELS bf16/sweep:1-12 bf16/direct:1-12 bf16/panels:9- bf16/byte_panels:2- bf16/wide_direct)

  # These processors multiply BFLOAT16 vectors slowly, so it does not build on that tier.
  tier(amx BASE avx512_vnni FEATURES amx_tile amx_int8
    KERNELS fp4/amx_panels:32- int8/amx_panels:17-)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Highway's functions ask for +crypto, but no kernel uses those instructions. Floats multiply
  # faster here than 16-bit integers, so there are no int16 panels.
  # Scheduling before it allocates registers makes g++ spill a tile's sums.
  tier(neon WIDTH neon FEATURES asimd
    FLAGS -DHWY_COMPILE_ONLY_STATIC -march=armv8-a+crypto $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>
    KERNELS w4a8/sweep:1-4 w4a8/panels ${fp4_sweeps} fp4/direct:1-4 fp4/panels
            int8/direct_transposed:1-8 int8/direct:1-2 int8/panels
            int16/sweep:1-4 int16/direct:1-4 f32/wide_direct:1-64 ${float_kernels})

  tier(neon_dot BASE neon FEATURES asimddp FLAGS -march=armv8.2-a+dotprod+crypto
    KERNELS w4a8/sweep:1-8 w4a8/panels ${fp4_sweeps} fp4/direct:1-4 fp4/panels
            int8/sweep:1-4 int8/direct_transposed:1-16 int8/direct:1-4 int8/panels)
endif()
