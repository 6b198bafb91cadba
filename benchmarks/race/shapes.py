"""Points inside an equation's domain and on its walls."""

import numpy as np


def contains(equation, points):
    inside = np.ones(len(points), dtype=bool)
    if equation.notch:
        x, y = (points - np.mean(equation.box, axis=1)).T
        inside &= (x < 0) | (y > 0)
    for centre, radius in equation.holes:
        inside &= np.linalg.norm(points - centre, axis=1) > radius
    return inside


def corners(equation):
    """Those of a plane domain's outline, anticlockwise from the lower left."""
    (left, right), (low, high) = equation.box
    x, y = np.mean(equation.box, axis=1)
    lower_right = [(x, low), (x, y), (right, y)] if equation.notch else [(right, low)]
    return [(left, low), *lower_right, (right, high), (left, high)]


def sides(equation):
    """The two ends of each straight wall. A problem in time has walls only at the ends of x."""
    around = corners(equation)
    pairs = [*zip(around, around[1:] + around[:1], strict=True)]
    return pairs[::2] if equation.start else pairs


def grid(nodes):
    """Every combination of one node from each axis, `(N, axes)`."""
    return np.stack(np.meshgrid(*nodes, indexing="ij"), axis=-1).reshape(-1, len(nodes))


def wall_points(equation, nodes):
    """Where the lines through each axis's nodes meet the straight walls, and as many on a hole."""
    if len(nodes) == 1:
        return grid(equation.box)
    parts = []
    for ends in sides(equation):
        spans = zip(nodes, np.min(ends, axis=0), np.max(ends, axis=0), strict=True)
        parts.append(grid([n[(a < n) & (n < b)] if a < b else [a] for n, a, b in spans]))
    angles = np.linspace(0, 2 * np.pi, len(nodes[0]), endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.concatenate(parts + [centre + radius * circle for centre, radius in equation.holes])
