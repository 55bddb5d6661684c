"""The stages of a run, their order, the cache, the worker process and the record."""
