// The header must survive the macros that <windows.h> leaves behind.
// The standard library guards itself on Windows only, so it comes first here.
#include <array>
#include <chrono>
#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#define near
#define far
#define small char
#define interface struct

#include <tegula/tegula.hpp>
