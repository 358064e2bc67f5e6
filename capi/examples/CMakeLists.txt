cmake_minimum_required(VERSION 3.16)
project(gateway CXX)

set(MESSAGES "${CMAKE_CURRENT_SOURCE_DIR}/../../examples/matcher.rs" CACHE FILEPATH "The declarations of the messages")

find_package(bluebell 0.1 REQUIRED)
add_executable(gateway gateway.cpp)
target_compile_features(gateway PRIVATE cxx_std_17)
target_link_libraries(gateway PRIVATE bluebell::static)
bluebell_layouts(gateway orders "${MESSAGES}")
