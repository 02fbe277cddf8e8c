"""The measurements, which run in child processes. Each is a generator of rows with these keys.

series, size: the curve that the row belongs to, and its place on it.
seconds: the median of `samples`, with compilation apart in `compile_seconds`.
units, unit: how many seeds, solves or sweeps that time buys.
peak_bytes: the process's peak resident memory so far. `device_peak_bytes` is an accelerator's.
error, tolerance: against `oracle`. An error that is not within the tolerance fails the suite.
failures: seeds or solves that failed, or that parted from the oracle. Any fails the suite.
"""
