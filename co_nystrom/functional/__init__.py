"""The torch forms: pure tensor maths over many steps, state in and state out.

Tensors here are split into heads, `(B, H, T, d)`. A call brings T tokens per stream, of which
the first `count[b]` are real and the rest is finite padding. No function reads a tensor's value
on the host. This package is internal.
"""
