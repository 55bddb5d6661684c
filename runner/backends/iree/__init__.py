"""IREE, the compiler under SHARK. `docs/compilers.md` describes how it is driven."""
