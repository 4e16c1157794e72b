# A project that uses an installed Tegula. Copy this folder, and in it run:
#
#   cmake -B build -DCMAKE_PREFIX_PATH=/where/tegula/is/installed
#   cmake --build build
#   build/mask
cmake_minimum_required(VERSION 3.16)
project(mask LANGUAGES CXX)

find_package(Tegula 0.1 REQUIRED)

add_executable(mask mask.cpp)
target_link_libraries(mask PRIVATE tegula::tegula)
