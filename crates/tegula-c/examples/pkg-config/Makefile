# A C program that uses an installed Tegula. Copy this folder, and in it run:
#
#   PKG_CONFIG_PATH=/where/tegula/is/installed/lib/pkgconfig make
#   LD_LIBRARY_PATH=/where/tegula/is/installed/lib ./square

CFLAGS += $(shell pkg-config --cflags tegula)
LDLIBS += $(shell pkg-config --libs tegula)

square: square.c
