# Only the headers of Highway and {fmt} are used: the system's, or else a pinned release's.
include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()

function(find_headers variable name header folder package)
  find_path(${variable} ${header})
  if(${variable})
    return()
  endif()
  string(TOUPPER ${name} upper)
  message(NOTICE "${header} is not installed, so ${name} is fetched. Without a network, install it "
    "(apt install ${package}) or name its source folder with -DFETCHCONTENT_SOURCE_DIR_${upper}=")
  # A subfolder that does not exist keeps the project's own build out of ours.
  FetchContent_Declare(${name} ${ARGN} SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(${name})
  if(NOT EXISTS ${${name}_SOURCE_DIR}/${folder}/${header})
    message(FATAL_ERROR "${${name}_SOURCE_DIR} is not ${name}'s source: it has no ${folder}/${header}")
  endif()
  set(${variable} ${${name}_SOURCE_DIR}/${folder} PARENT_SCOPE)
  set(${name}_is_fetched ON PARENT_SCOPE)
endfunction()

find_headers(HIGHWAY_INCLUDE_DIR highway hwy/highway.h . libhwy-dev
  URL https://github.com/google/highway/archive/refs/tags/1.4.0.tar.gz
  URL_HASH SHA256=e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c)
find_headers(FMT_INCLUDE_DIR fmt fmt/format.h include libfmt-dev
  URL https://github.com/fmtlib/fmt/archive/12.2.0.tar.gz
  URL_HASH SHA256=8b852bb5aa6e7d8564f9e81394055395dd1d1936d38dfd3a17792a02bebd7af0)
