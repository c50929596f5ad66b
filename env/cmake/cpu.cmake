# torch 1.13 to 2.3 compile their AVX2 and AVX-512 kernels only if a probe runs on the build machine. The wheel
# would be slower on every newer CPU, and other machines would find no C++ in the cache. Other releases ask
# only the compiler, and all of them choose a kernel at run time.
include(CheckCSourceRuns)
include(CheckCXXSourceRuns)
include(CheckSourceCompiles)

# CMake keeps a command that is defined again under its name after an underscore.
foreach(language C CXX)
  function(check_${language}_source_runs source result)
    if(result MATCHES "^(C|CXX)_HAS_AVX(2|512)?_[0-9]$")
      check_source_compiles(${CMAKE_MATCH_1} "${source}" ${result})
    else()
      cmake_language(CALL _${CMAKE_CURRENT_FUNCTION} "${source}" ${result} ${ARGN})
    endif()
  endfunction()
endforeach()
