"""Translates a kernel's syntax tree into tile IR, by running it on values that stand for registers.

What is known as the kernel is translated, such as a literal, a type or a tuple, stays the Python object that it is.
The rest is a `Value`, an `ArrayView` or a `Tile`. Functions are inlined. The result is the program of one thread, which
the runtime turns into that of a block.
"""
