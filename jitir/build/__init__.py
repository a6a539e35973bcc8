"""The builder, with which a code generator writes a kernel as ordinary Python."""
