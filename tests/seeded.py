"""Hypothesis's `given`, with the same examples on every run."""

import hypothesis

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")
given = hypothesis.given
