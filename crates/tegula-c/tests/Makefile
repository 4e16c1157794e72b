# The tests in C and C++, which `.ci/c` runs. Each file of cpp/ holds cases for doctest.

LIBRARY ?= $(abspath ../../../target/debug)
OUT := $(LIBRARY)/c-tests
TESTS := $(filter-out main,$(basename $(notdir $(wildcard cpp/*.cpp))))
HEADERS := $(wildcard ../include/tegula/* cpp/*.hpp)

WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
FLAGS := $(WARNINGS) -I../include
LINK := $(SANITIZERS) -pthread -L$(LIBRARY) -Wl,-rpath,$(LIBRARY) -ltegula

export TEGULA_POISON := 1

.PHONY: all cpp
all: cpp

cpp: $(OUT)/main.o $(TESTS:%=$(OUT)/%.o)
	g++ $^ -o $(OUT)/cpp $(LINK)
	$(OUT)/cpp

$(OUT)/main.o: cpp/main.cpp | $(OUT)
	g++ -std=c++17 -c $< -o $@

$(OUT)/%.o: cpp/%.cpp $(HEADERS) | $(OUT)
	g++ -std=c++17 $(FLAGS) $(SANITIZERS) -c $< -o $@

$(OUT):
	mkdir -p $@
