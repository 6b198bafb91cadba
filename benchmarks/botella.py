"""Velocities on the centre lines of the cavity with a uniform lid, at Re = 1000.

They are Tables 9 and 10 of Botella and Peyret, Comput. Fluids 27 (1998) 421–433, less the walls,
and mirrored so that the lid moves to the right.
"""

import numpy as np

REYNOLDS = 1000
_U = {  # y: u(½, y)
    0.0547: -0.1812881,
    0.0625: -0.2023300,
    0.0703: -0.2228955,
    0.1016: -0.3004561,
    0.1719: -0.3885691,
    0.2813: -0.2803696,
    0.4531: -0.1081999,
    0.5000: -0.0620561,
    0.6172: 0.0570178,
    0.7344: 0.1886747,
    0.8516: 0.3372212,
    0.9531: 0.4723329,
    0.9609: 0.5169277,
    0.9688: 0.5808359,
    0.9766: 0.6644227,
}
_V = {  # x: v(x, ½)
    0.0625: 0.2807056,
    0.0703: 0.2962703,
    0.0781: 0.3099097,
    0.0938: 0.3330442,
    0.1563: 0.3769189,
    0.2266: 0.3339924,
    0.2344: 0.3253592,
    0.5000: 0.0257995,
    0.8047: -0.3202137,
    0.8594: -0.4264545,
    0.9063: -0.5264392,
    0.9453: -0.4103754,
    0.9531: -0.3553213,
    0.9609: -0.2936869,
    0.9688: -0.2279225,
}


def largest_gap(solution):
    """How far from the tables a solution ever is."""
    u, v = solution(x=0.5, y=np.array([*_U]))["u"], solution(x=np.array([*_V]), y=0.5)["v"]
    return float(abs(np.concatenate([u, v]) - [*_U.values(), *_V.values()]).max())
