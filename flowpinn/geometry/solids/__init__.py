"""Sets in space, as the shapes see them: no time, no parameters, and NumPy columns by axis.

A `Solid` classifies boxes as inside, outside or straddling, and lists its interior and its walls as
tiles. A `Tile` is a product of charts, each a uniform map from the unit cube, less the points
that fail its cuts. A `Cover` finds once what is left of a tile, and then draws from it.
"""
