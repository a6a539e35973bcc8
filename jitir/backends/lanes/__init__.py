"""Spreads the lanes of a thread over a CUDA warp or an OpenCL sub-group.

`layouts` chooses which GPU lane holds each element, `moves` brings elements to where they are wanted, and
`distribute` rewrites the kernel. `primitives` and `matrix` have the code.
"""
