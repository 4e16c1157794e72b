# The checks of the C and C++ API, which `.ci/c` runs. Each file of cpp/ holds cases for doctest.

LIBRARY ?= $(abspath ../../../target/debug)
OUT := $(LIBRARY)/c-tests
TESTS := $(filter-out main,$(basename $(notdir $(wildcard cpp/*.cpp))))
HEADERS := $(wildcard ../include/tegula/*.h* ../include/tegula/*/* cpp/*.hpp)
MODELS := $(patsubst models/%txt,$(OUT)/%,$(wildcard models/*.onnxtxt))
MANUAL := $(wildcard ../../../docs/*c-and-cpp.md)

WARNINGS := -Wall -Wextra -Wpedantic -Werror
FLAGS := $(WARNINGS) -Wshadow -Wconversion -I../include
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
LINK := -pthread -L$(LIBRARY) -Wl,-rpath,$(LIBRARY) -ltegula

export TEGULA_POISON := 1
export TEGULA_COMMAND := $(LIBRARY)/tegula
export TINY_MODELS := $(OUT)/models

.PHONY: all cpp c manual lint format
.DELETE_ON_ERROR:
all: format cpp c manual lint

# The tests are built by GCC as C++17, and the other checks of C++ by Clang as C++20.
cpp: $(OUT)/main.o $(TESTS:%=$(OUT)/%.o) | $(MODELS) $(if $(filter tasks%,$(TESTS)),$(TINY_MODELS)/a.wav)
	g++ $^ -o $(OUT)/cpp $(SANITIZERS) $(LINK) -ljsoncpp
	cd $(OUT) && ./cpp

$(OUT)/main.o: cpp/main.cpp | $(OUT)
	g++ -std=c++17 -c $< -o $@

$(OUT)/%.o: cpp/%.cpp $(HEADERS) | $(OUT)
	g++ -std=c++17 $(FLAGS) $(SANITIZERS) -c $< -o $@

# Valgrind, unlike the sanitizers, also sees what the library itself reads and writes.
c: | $(MODELS)
	gcc -std=c99 $(FLAGS) c/api.c -o $(OUT)/c $(LINK)
	cd $(OUT) && valgrind --quiet --error-exitcode=1 --leak-check=full \
	    --show-leak-kinds=definite --errors-for-leak-kinds=definite ./c

manual: | $(MODELS)
	rm -rf $(OUT)/manual && mkdir $(OUT)/manual
	awk -v out=$(OUT)/manual -f snippets.awk $(MANUAL)
	cp ../examples/attention_mask.cpp $(OUT)/manual/run_example.cpp
	set -e; for source in $(OUT)/manual/*; do \
	    case $$source in *.c) compiler="clang -std=c99";; *) compiler="clang++ -std=c++20";; esac; \
	    $$compiler $(WARNINGS) -Wno-unused-variable -I../include $$source -o $$source.exe $(LINK); \
	    case $$source in */manual/run*) (cd $(OUT) && $$source.exe >/dev/null);; esac; \
	done

# These two files have the most overloads to resolve, and C++20 adds some.
lint: | $(OUT)
	clang++ -std=c++20 $(FLAGS) -fsyntax-only cpp/shapes.cpp cpp/contract.cpp
	g++ -std=c++20 $(FLAGS) -fsyntax-only cpp/shapes.cpp
	clang-tidy --quiet cpp/macros.cpp -- -std=c++17 $(FLAGS)

format:
	cd ../../.. && git ls-files '*.c' '*.cpp' '*.h' '*.hpp' ':!crates/tegula-gpu' | xargs clang-format --dry-run -Werror

$(OUT)/%.onnx: models/%.onnxtxt | $(OUT)
	python3 -W ignore -c 'import onnx, sys; onnx.save(onnx.load(sys.argv[1]), sys.argv[2])' $< $@

$(TINY_MODELS)/a.wav: tiny_models.py ../../tegula-serve/tests/tiny.py | $(OUT)
	rm -rf $(TINY_MODELS)
	python3 $< $(TINY_MODELS)

$(OUT):
	mkdir -p $@
