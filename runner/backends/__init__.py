"""One module or small package per runtime. Each needs only the standard library, NumPy and that runtime."""
