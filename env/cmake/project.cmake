# CMake runs this file right after each project() call (CMAKE_PROJECT_INCLUDE). It adds torchkiln's
# compiler settings without patching upstream. A change to a flag here empties users' compiler caches.
include_guard(GLOBAL)
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/cpu.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/libraries.cmake")
if(MSVC)
  return()
endif()

# Keep the build folder out of __FILE__. Given as preprocessor flags, sccache leaves them out of its key.
set(_kiln_map "-fmacro-prefix-map=$ENV{TORCHKILN_BUILD_DIR}=.")
if("$ENV{TORCHKILN_GCC_MAJOR}" GREATER_EQUAL 8)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C,CXX>:-Wp,${_kiln_map}>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Xpreprocessor,${_kiln_map}>")
endif()

# gcc collects garbage less often with this much heap. The code it emits is the same.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:--param=ggc-min-heapsize=524288>")

# A source keeps its own includes if it has flags that could change what the headers mean.
function(_kiln_has_own_flags source target result)
  set(${result} FALSE PARENT_SCOPE)
  foreach(property COMPILE_FLAGS COMPILE_OPTIONS COMPILE_DEFINITIONS)
    get_source_file_property(flags "${source}" TARGET_DIRECTORY ${target} ${property})
    if(flags)
      string(REGEX REPLACE "-W[^ ;]+|[ ;]" "" flags "${flags}")
      if(flags)
        set(${result} TRUE PARENT_SCOPE)
      endif()
    endif()
  endforeach()
endfunction()

function(_kiln_precompile target headers)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.(cpp|cc)$")
  set(skipped "")
  set(written "")
  foreach(source IN LISTS sources)
    get_filename_component(source "${source}" ABSOLUTE BASE_DIR "${folder}")
    _kiln_has_own_flags("${source}" ${target} has_own_flags)
    if(has_own_flags OR source MATCHES "\\.cc$" OR source MATCHES "$ENV{TORCHKILN_PCH_SKIP}")
      list(APPEND skipped "${source}")
    elseif(EXISTS "${source}" AND NOT source MATCHES "/generated/|/build/aten/")
      list(APPEND written "${source}")
    endif()
  endforeach()
  # Likewise if it defines a macro ahead of an include.
  execute_process(
    COMMAND "$ENV{TORCHKILN_BUILD_DIR}/launchers/group-sources" configuring ${written}
    OUTPUT_VARIABLE configuring COMMAND_ERROR_IS_FATAL ANY)
  set_property(SOURCE ${skipped} ${configuring} TARGET_DIRECTORY ${target} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
  foreach(header IN LISTS headers)
    target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>")
  endforeach()
endfunction()

# TORCHKILN_PCH_TARGETS lists CMake targets, and TORCHKILN_PCH_<target> the headers of each.
function(_kiln_precompile_all)
  set(targets "$ENV{TORCHKILN_PCH_TARGETS}")
  foreach(target IN LISTS targets)
    if(TARGET ${target})
      _kiln_precompile(${target} "$ENV{TORCHKILN_PCH_${target}}")
    endif()
  endforeach()
endfunction()
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _kiln_precompile_all)

include("${CMAKE_CURRENT_LIST_DIR}/unity.cmake")
