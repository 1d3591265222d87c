"""The finished kernels: one op per file, needing only torch and triton.

Read them, or copy them with `ffn-tutorial export`. To call them, use the functions at the top of
the package, which add gradients; the names in here may change between releases.
"""
