# The one table of tiers, worst first. Dispatch, the build, the tests, the probes and lint follow it.
#
#   WIDTH     The header in isa/. Such a tier compiles the row-wise kernels and the driver's helpers.
#   BASE      The tier whose features, flags, kernels and products this one adds to.
#   FEATURES  What the processor must have, as /proc/cpuinfo names it.
#   PRODUCTS  Files in matmul/, each with the rows that it takes: 1-4, 9-, or any. The first match
#             wins, and the base's products come after a tier's own. A _direct file, and
#             bf16_nibble_sweep, need their _panels file beside them.
#   SLOW_WITH A feature whose processors do better with the base. They get this tier only by name.
#   LONG_READS  Its processors stream fastest in long runs, into the second-level cache. Intel's
#             servers do, and Zen 2. It is not inherited.

# With emulated vectors the few-row 4-bit products take longer to compile than all the rest.
tier(portable WIDTH portable
  FLAGS $<$<CONFIG:Release>:-O2> -DHWY_COMPILE_ONLY_EMU128 -DHWY_BROKEN_EMU128=0
  PRODUCTS fp4_panels w8a8_along_k:1-2 w8a8_direct:1-2 w8a8_panels
           float_direct:1-1 float_panels mxfp8_direct:1-1 mxfp8_panels wide_panels)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_features avx2 fma f16c bmi1 bmi2)
  set(avx2_flags -DHWY_COMPILE_ONLY_STATIC -mavx2 -mfma -mf16c -mbmi -mbmi2 -mtune=haswell)

  tier(avx2 WIDTH avx2 LONG_READS FEATURES ${avx2_features} FLAGS ${avx2_flags}
    PRODUCTS w8a8_stream_sweep:1-32 w4a8_stream_sweep fixed_point_sweep:1-12
             fp4_sweep:1-16 fp4_direct:1-4 fp4_panels w8a8_along_k:1-8 w8a8_direct:1-2 w8a8_panels
             fixed_point_direct:1-8 fixed_point_panels
             float_direct:1-1 float_panels mxfp8_direct:1-1 mxfp8_panels wide_panels)

  tier(avx_vnni BASE avx2 FEATURES avx_vnni FLAGS -mavxvnni
    PRODUCTS w4a8_stream_sweep fixed_point_sweep:1-12
             fp4_sweep:1-4 fp4_direct:1-4 fp4_panels w8a8_along_k:1-8 w8a8_direct:1-4 w8a8_panels
             fixed_point_direct:1-8 fixed_point_panels)

  # g++ 12 finds its own AVX-512 headers' deliberately undefined vectors suspicious.
  tier(avx512_core WIDTH avx512 LONG_READS
    FEATURES ${avx2_features} avx512f avx512bw avx512cd avx512dq avx512vl
    FLAGS ${avx2_flags} -mavx512f -mavx512bw -mavx512cd -mavx512dq -mavx512vl
          $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized> -Wno-uninitialized
    PRODUCTS float_sweep:1-8 fp4_sweep:1-4 fp4_direct:1-8 fp4_panels
             w8a8_along_k:1-16 w8a8_direct:1-4 w8a8_panels fixed_point_direct:1-12 fixed_point_panels
             float_direct:1-1 float_panels mxfp8_direct:1-1 mxfp8_panels wide_panels)

  tier(avx512_vnni BASE avx512_core LONG_READS FEATURES avx512_vnni FLAGS -mavx512vnni
    PRODUCTS w8a8_sweep:1-32 w4a8_sweep fixed_point_tile_sweep:1-16 float_sweep:1-8
             fp4_sweep:1-4 fp4_direct:1-8 fp4_panels
             w8a8_along_k:1-24 w8a8_direct:1-4 w8a8_panels fixed_point_direct:1-12 fixed_point_panels)

  # On Sapphire Rapids, a BFLOAT16 dot product takes as long as four 16-bit integer ones.
  tier(avx512 BASE avx512_vnni SLOW_WITH amx_bf16 FEATURES avx512_bf16 FLAGS -mavx512bf16
    PRODUCTS w4a8_sweep bf16_nibble_sweep:1-12 bf16_nibble_direct:1-12
             bf16_nibble_panels:9- bf16_byte_panels:2-)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Highway's functions ask for +crypto, but no kernel uses those instructions. Floats multiply
  # faster here than 16-bit integers, so fixed_point_panels only serves the direct product.
  # Scheduling before it allocates registers makes g++ spill a tile's sums.
  tier(neon WIDTH neon FEATURES asimd
    FLAGS -DHWY_COMPILE_ONLY_STATIC -march=armv8-a+crypto $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>
    PRODUCTS fp4_direct:1-4 fp4_panels w8a8_along_k:1-8 w8a8_direct:1-2 w8a8_panels
             fixed_point_direct:1-4 float_direct:1-1 float_panels fixed_point_panels
             mxfp8_direct:1-1 mxfp8_panels wide_panels)

  tier(neon_dot BASE neon FEATURES asimddp FLAGS -march=armv8.2-a+dotprod+crypto
    PRODUCTS fp4_direct:1-4 fp4_panels w8a8_along_k:1-16 w8a8_direct:1-4 w8a8_panels)
endif()
