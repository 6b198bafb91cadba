"""A solution as a program from `(N, axes)` to `(N, fields)` that runs without flowpinn.

`stand_ins` puts a model into torch operations that never branch, and a `Recording` watches those
at one point. The result is a `Graph` for any number of points, which each format writes out.
"""

from flowpinn.solution.program.writing import is_program, write_program

__all__ = ["is_program", "write_program"]
