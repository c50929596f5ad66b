# Corrects how torch's CMake takes OpenMP and BLAS from conda-forge's packages.

# Newer torch takes LLVM's OpenMP wherever it finds one, as beside OpenBLAS. BLAS, torchaudio and users'
# extensions link gcc's, and with two runtimes torch.set_num_threads() reaches only one.
if(NOT MSVC)
  find_library(OpenMP_libomp_LIBRARY gomp PATHS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES} NO_DEFAULT_PATH)
endif()

# With BLAS=OpenBLAS, torch skips its test of how BLAS returns a complex number, and torch.dot gives 0.
# One file reads the setting. Changed in ATen/Config.h, it would cost a built tree nearly every object.
function(_kiln_take_dot_from_cblas)
  if(BLAS STREQUAL "OpenBLAS" AND TARGET torch_cpu)
    set_property(
      SOURCE "${CMAKE_SOURCE_DIR}/aten/src/ATen/native/BlasKernel.cpp" TARGET_DIRECTORY torch_cpu
      APPEND PROPERTY COMPILE_OPTIONS
      "$<IF:$<BOOL:${MSVC}>,/FI,-include>${CMAKE_CURRENT_FUNCTION_LIST_DIR}/cblas_dot.h")
  endif()
endfunction()
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _kiln_take_dot_from_cblas)
