cmake_minimum_required(VERSION 3.22)
project(tetrad VERSION 0.1.0 LANGUAGES CXX)

option(TETRAD_DOWNLOADS "Download models from the Hugging Face Hub (needs libcurl and OpenSSL)" ON)
option(TETRAD_TESTS "Build the unit tests (needs GoogleTest)" OFF)
option(TETRAD_WERROR "Treat warnings as errors" OFF)
set(TETRAD_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Asserts stay on. Only the folders that compute are worth the time that -O3 takes.
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

# Results must be the same bit for bit in every batch, so the compiler may not fuse a multiply and an add in one copy
# of a loop and not in another.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overflow>)  # false alarms inside fmt 9
if(TETRAD_WERROR)
  add_compile_options(-Werror)
endif()
if(TETRAD_SANITIZE)
  add_compile_options(-fsanitize=${TETRAD_SANITIZE} -fno-sanitize-recover=all -g1 -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${TETRAD_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(simdjson REQUIRED)
find_package(CLI11 REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
if(TETRAD_DOWNLOADS)
  find_package(CURL REQUIRED)
  find_package(OpenSSL REQUIRED COMPONENTS Crypto)
endif()

add_subdirectory(src)
if(TETRAD_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
endif()
