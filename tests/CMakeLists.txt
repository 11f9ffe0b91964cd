include(GoogleTest)

# The tests spend their time in the library, so they are optimised lightly to build quickly.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O1>)

add_library(test_support STATIC support/conformance.cpp support/hosts.cpp support/job.cpp support/random_layouts.cpp
  support/reference.cpp support/shell.cpp)
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support INTERFACE HAS_UCX=$<BOOL:${UNISONO_UCX}>)
target_link_libraries(test_support PUBLIC unisono::unisono GTest::gtest_main GTest::gmock fmt::fmt Threads::Threads)

function(unisono_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
endfunction()

# Tests of single layers.
unisono_test_program(unit_tests base/keyed_hash_test.cpp base/settings_test.cpp base/text_test.cpp
  bootstrap/tree_test.cpp cpu/copies_test.cpp cpu/streaming_trial_test.cpp engine/waiting_habit_test.cpp
  paths/delivery_test.cpp paths/staged_test.cpp plans/plans_test.cpp plans/tuning_test.cpp plans/verifier.cpp
  reduce/reduce_test.cpp route/launch_order_test.cpp route/route_test.cpp transport/handshake_test.cpp transport/links_test.cpp)
target_link_libraries(unit_tests PRIVATE unisono_comm)

# Tests through the public headers. Suites named Thread* never fork, so ThreadSanitizer can run them.
unisono_test_program(library_tests capi/alloc_test.cpp capi/arguments_test.cpp capi/communicators_test.cpp capi/cpp_header_test.cpp
  capi/destroy_test.cpp capi/growing_test.cpp capi/messages_test.cpp capi/operators_test.cpp capi/requests_test.cpp
  membership/failure_test.cpp bootstrap/set_up_test.cpp paths/shared_memory_test.cpp transport/threads_test.cpp)

unisono_test_program(network_tests membership/endurance_test.cpp membership/loss_test.cpp membership/mismatch_test.cpp
  bootstrap/strangers_test.cpp paths/boards_test.cpp paths/multicast_test.cpp paths/one_trip_test.cpp
  transport/conformance_test.cpp
  transport/hosts_test.cpp)

unisono_test_program(promise_tests promises/calls_test.cpp promises/creation_test.cpp promises/failures_test.cpp
  promises/kernel_copies_test.cpp promises/lifetimes_test.cpp promises/many_communicators_test.cpp
  promises/mismatches_test.cpp promises/one_buffer_test.cpp promises/random_programs_test.cpp
  promises/running_ahead_test.cpp promises/short_sends_test.cpp promises/timeouts_test.cpp)

unisono_test_program(program_tests tools/bench_test.cpp tools/examples_test.cpp tools/insight_test.cpp
  tools/launchers_test.cpp tools/run_test.cpp)
target_link_libraries(program_tests PRIVATE nlohmann_json::nlohmann_json)
add_dependencies(program_tests unisono_command poisson first_c first_cpp several_worlds survivors)
add_executable(several_worlds tools/several_worlds.cpp)
target_link_libraries(several_worlds PRIVATE unisono::unisono)
if(UNISONO_NVTX_HEADERS)
  add_library(nvtx_listener MODULE tools/nvtx_listener.cpp)
  target_include_directories(nvtx_listener SYSTEM PRIVATE ${UNISONO_NVTX_HEADERS})
  target_compile_definitions(program_tests PRIVATE NVTX_LISTENER="$<TARGET_FILE:nvtx_listener>")
  add_dependencies(program_tests nvtx_listener)
endif()

# A folder may describe its own programs.
file(GLOB described RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS */CMakeLists.txt)
list(TRANSFORM described REPLACE "/.*" "")
list(REMOVE_ITEM described dropin)
foreach(folder ${described})
  add_subdirectory(${folder})
endforeach()

# Compiled in every build, so that it keeps up with the code, and linked where libFuzzer is.
add_library(fuzz_target OBJECT fuzz/parsers.cpp)
target_include_directories(fuzz_target PRIVATE .)
target_link_libraries(fuzz_target PUBLIC unisono_multicast unisono_planned)
if(UNISONO_SANITIZE MATCHES fuzzer-no-link)
  add_executable(fuzz_parsers)
  target_link_libraries(fuzz_parsers PRIVATE fuzz_target -fsanitize=fuzzer)
endif()

if(NOT UNISONO_SANITIZE)
  add_subdirectory(dropin)
  add_test(NAME Package.InstalledCopyBuildsAndRunsPrograms
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/install_test.sh ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR})
endif()
