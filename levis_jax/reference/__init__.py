"""The paper, written out literally in NumPy and Clarabel: the oracle of the tests and the benchmarks.

It imports nothing else of the package, needs the `test` or `bench` extra, and is not a stable interface.
"""
