"""Real programs, run on loopback for the end-to-end tests and the benchmarks.

Nothing here imports pytest. Each program is a context manager that is ready when it is entered
and gone when it is left, and writes its files and its log to the directory that it is given.
"""
