# A project that `.ci/ship` configures: which requests find the installed package?
cmake_minimum_required(VERSION 3.19)
project(versions LANGUAGES NONE)

function(expect is_found)
  find_package(${ARGN} QUIET)
  if(NOT ${ARGV1}_FOUND EQUAL is_found)
    message(SEND_ERROR "find_package(${ARGN}) gave ${${ARGV1}_FOUND}")
  endif()
endfunction()

find_package(Tegula REQUIRED)
expect(1 tegula)
expect(1 Tegula ${Tegula_VERSION} EXACT)
expect(1 Tegula 0.0.1...${Tegula_VERSION})
expect(0 Tegula 0.0.1...<${Tegula_VERSION})
expect(0 Tegula 0.0.1)
expect(0 Tegula ${Tegula_VERSION}.1)
