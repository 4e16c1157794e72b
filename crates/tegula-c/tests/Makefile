# The tests in C and C++, which `.ci/c` runs. Each file of cpp/ holds cases for doctest.

LIBRARY ?= $(abspath ../../../target/debug)
OUT := $(LIBRARY)/c-tests
TESTS := $(filter-out main,$(basename $(notdir $(wildcard cpp/*.cpp))))
HEADERS := $(wildcard ../include/tegula/*.h* ../include/tegula/*/* cpp/*.hpp)

WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
FLAGS := $(WARNINGS) -I../include
LINK := $(SANITIZERS) -pthread -L$(LIBRARY) -Wl,-rpath,$(LIBRARY) -ltegula

export TEGULA_POISON := 1
export TEGULA_COMMAND := $(LIBRARY)/tegula
export TINY_MODELS := $(OUT)/models

.PHONY: all cpp
all: cpp

cpp: $(OUT)/main.o $(TESTS:%=$(OUT)/%.o) | $(if $(filter tasks%,$(TESTS)),$(TINY_MODELS)/a.wav)
	g++ $^ -o $(OUT)/cpp $(LINK) $(if $(filter tasks%,$(TESTS)),-ljsoncpp)
	$(OUT)/cpp

$(OUT)/main.o: cpp/main.cpp | $(OUT)
	g++ -std=c++17 -c $< -o $@

$(OUT)/%.o: cpp/%.cpp $(HEADERS) | $(OUT)
	g++ -std=c++17 $(FLAGS) $(SANITIZERS) -c $< -o $@

$(TINY_MODELS)/a.wav: tiny_models.py ../../tegula-serve/tests/tiny.py | $(OUT)
	rm -rf $(TINY_MODELS)
	python3 $< $(TINY_MODELS)

$(OUT):
	mkdir -p $@
