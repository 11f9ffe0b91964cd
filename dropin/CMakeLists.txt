function(unisono_drop_in name folder)
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/dropin)
  target_link_libraries(${name} PRIVATE unisono::unisono Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/dropin/${folder}/exports.map
                      LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
  set_target_properties(${name} PROPERTIES INSTALL_RPATH $ORIGIN)
endfunction()

add_library(nccl_abi OBJECT nccl/calls.cpp nccl/communicators.cpp nccl/errors.cpp nccl/memory.cpp)
target_include_directories(nccl_abi PRIVATE .)
target_link_libraries(nccl_abi PRIVATE unisono::unisono)
unisono_drop_in(unisono_nccl nccl $<TARGET_OBJECTS:nccl_abi>)

# Only this copy has NCCL's soname. In lib/ itself, ldconfig would make it every program's NCCL.
unisono_drop_in(nccl_by_name nccl $<TARGET_OBJECTS:nccl_abi>)
set_target_properties(nccl_by_name PROPERTIES OUTPUT_NAME nccl SOVERSION 2 INSTALL_RPATH $ORIGIN/..
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/unisono-nccl)
install(TARGETS unisono_nccl)
install(TARGETS nccl_by_name DESTINATION ${CMAKE_INSTALL_LIBDIR}/unisono-nccl)

# `mpi` is the target of an MPI's C library.
function(unisono_mpi_drop_in name mpi)
  set(sources buffers.cpp call.cpp movement.cpp peers.cpp reductions.cpp requests.cpp types.cpp)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/dropin/mpi/)
  unisono_drop_in(${name} mpi ${sources})
  target_link_libraries(${name} PRIVATE ${mpi})
  target_compile_definitions(${name} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endfunction()

if(MPI_C_FOUND)
  unisono_mpi_drop_in(unisono_mpi MPI::MPI_C)
  install(TARGETS unisono_mpi)
endif()
