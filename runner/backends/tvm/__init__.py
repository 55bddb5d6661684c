"""Apache TVM, on Relax. `docs/compilers.md` describes the layout and the schedules."""
