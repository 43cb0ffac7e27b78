# Only the headers of Highway and {fmt} are used: the system's if they are new enough, or else a
# pinned release's.
include(CheckCXXSourceCompiles)
include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()

function(find_headers variable name header folder oldest is_new_enough)
  find_path(${variable} ${header})
  if(${variable})
    set(CMAKE_REQUIRED_INCLUDES ${${variable}})
    check_cxx_source_compiles(
      "#include <${header}>\nstatic_assert(${is_new_enough});\nint main() {}" ${name}_is_new_enough)
  endif()
  if(${name}_is_new_enough)
    return()
  endif()
  string(TOUPPER ${name} upper)
  message(NOTICE "${name} ${oldest} or newer is not installed, so it is fetched. Without a network, "
    "install it, or name its source folder with -DFETCHCONTENT_SOURCE_DIR_${upper}=")
  # A subfolder that does not exist keeps the project's own build out of ours.
  FetchContent_Declare(${name} ${ARGN} SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(${name})
  if(NOT EXISTS ${${name}_SOURCE_DIR}/${folder}/${header})
    message(FATAL_ERROR "${${name}_SOURCE_DIR} is not ${name}'s source: it has no ${folder}/${header}")
  endif()
  set(${variable} ${${name}_SOURCE_DIR}/${folder} PARENT_SCOPE)
endfunction()

find_headers(HIGHWAY_INCLUDE_DIR highway hwy/highway.h . 1.0.3
  "HWY_MAJOR * 10000 + HWY_MINOR * 100 + HWY_PATCH >= 10003"
  URL https://github.com/google/highway/archive/refs/tags/1.4.0.tar.gz
  URL_HASH SHA256=e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c)
find_headers(FMT_INCLUDE_DIR fmt fmt/format.h include 9 "FMT_VERSION >= 90000"
  URL https://github.com/fmtlib/fmt/archive/12.2.0.tar.gz
  URL_HASH SHA256=8b852bb5aa6e7d8564f9e81394055395dd1d1936d38dfd3a17792a02bebd7af0)
