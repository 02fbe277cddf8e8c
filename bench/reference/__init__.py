"""The paper, written out literally in NumPy and Clarabel: the oracle of the tests and the benchmarks.

It imports nothing of the package.
"""
