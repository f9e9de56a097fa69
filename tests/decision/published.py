"""Worked PROMETHEE examples from the literature.

The numbers come from public transcriptions of the sources, some of whose flows were recomputed to
more decimals than were printed.
"""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class PublishedExample:
    """A decision matrix and its criteria, with the published flows and ranks."""

    rows: list
    criteria: list  # weight, direction, preference, thresholds
    phi: list
    tolerance: float
    phi_plus: list | None = None
    phi_minus: list | None = None
    rank: list | None = None
    pi: list | None = None  # the aggregated preference index of each row over each other row

    @property
    def matrix(self):
        names = [f"A{number}" for number in range(1, len(self.rows) + 1)]
        return pd.DataFrame(self.rows, names, list(self.criteria_entries))

    @property
    def criteria_entries(self):
        return {
            f"C{number}": {
                "weight": weight,
                "direction": direction,
                "preference": shape,
                **thresholds,
            }
            for number, (weight, direction, shape, thresholds) in enumerate(self.criteria, 1)
        }


# Brans, Vincke and Mareschal (1986), doi:10.1016/0377-2217(86)90044-5: six power stations.
BRANS = PublishedExample(
    rows=[
        [80, 90, 600, 5.4, 8, 5],
        [65, 58, 200, 9.7, 1, 1],
        [83, 60, 400, 7.2, 4, 7],
        [40, 80, 1000, 7.5, 7, 10],
        [52, 72, 600, 2.0, 3, 8],
        [94, 96, 700, 3.6, 5, 6],
    ],
    criteria=[
        (1, "min", "ushape", {"q": 10}),
        (1, "max", "vshape", {"p": 30}),
        (1, "min", "linear", {"q": 50, "p": 500}),
        (1, "min", "level", {"q": 1, "p": 6}),
        (1, "min", "usual", {}),
        (1, "max", "gaussian", {"s": 5}),
    ],
    phi=[-0.1457, 0.0172, -0.0895, -0.02, 0.2929, -0.0549],
    phi_plus=[0.2199, 0.3963, 0.2466, 0.3293, 0.4547, 0.3001],
    phi_minus=[0.3655, 0.3791, 0.3362, 0.3493, 0.1618, 0.3549],
    rank=[6, 2, 5, 3, 1, 4],
    pi=[
        [0, 0.296, 0.25, 0.268, 0.1, 0.185],
        [0.462, 0, 0.389, 0.333, 0.296, 0.5],
        [0.236, 0.18, 0, 0.333, 0.056, 0.429],
        [0.399, 0.505, 0.305, 0, 0.223, 0.212],
        [0.444, 0.515, 0.487, 0.38, 0, 0.448],
        [0.286, 0.399, 0.25, 0.432, 0.133, 0],
    ],
    tolerance=0.0001,
)

# Mareschal, the car purchase that comes with Visual PROMETHEE.
CARS = PublishedExample(
    rows=[
        [25500, 85, 7.0, 4, 3],
        [38000, 90, 8.5, 4, 5],
        [26000, 75, 8.0, 3, 3],
        [35000, 85, 9.0, 5, 4],
        [15000, 50, 7.5, 2, 1],
        [29000, 110, 9.0, 1, 2],
    ],
    criteria=[
        (1, "min", "vshape", {"p": 15000}),
        (1, "max", "linear", {"q": 5, "p": 30}),
        (1, "min", "vshape", {"p": 2}),
        (1, "max", "level", {"q": 1, "p": 2.5}),
        (1, "max", "level", {"q": 0.5, "p": 2.5}),
    ],
    phi=[0.2573, 0.0547, 0.0133, -0.0013, -0.1573, -0.1667],
    phi_plus=[0.3573, 0.276, 0.206, 0.256, 0.2647, 0.228],
    phi_minus=[0.1, 0.2213, 0.1927, 0.2573, 0.422, 0.3947],
    rank=[1, 2, 3, 4, 5, 6],
    tolerance=0.0001,
)

# Zhao, Peng and Li (2013), Procedia Computer Science 17:181-188.
ZHAO = PublishedExample(
    rows=[[4, 3, 2], [3, 2, 4], [5, 1, 3]],
    criteria=[
        (0.5, "max", "usual", {}),
        (0.3, "max", "usual", {}),
        (0.2, "max", "usual", {}),
    ],
    phi=[0.1, -0.3, 0.2],
    tolerance=1e-09,
)

# Abdullah, Chan and Afshari (2019), doi:10.1007/s40092-018-0289-z: four suppliers.
SUPPLIERS = PublishedExample(
    rows=[
        [0.8, 0.6, 0.85, 0.7, 0.8, 0.65, 0.6],
        [0.4, 0.4, 0.75, 0.5, 0.5, 0.5, 0.5],
        [0.5, 0.4, 0.6, 0.55, 0.6, 0.55, 0.7],
        [0.5, 0.45, 0.65, 0.6, 0.65, 0.5, 0.55],
    ],
    criteria=[
        (0.1859, "max", "usual", {}),
        (0.187, "max", "usual", {}),
        (0.1262, "max", "usual", {}),
        (0.1669, "max", "usual", {}),
        (0.1085, "max", "usual", {}),
        (0.108, "max", "usual", {}),
        (0.1176, "max", "usual", {}),
    ],
    phi=[0.9217, -0.7335, -0.189067, 0.000867],
    phi_plus=[0.9609, 0.084133, 0.343367, 0.4515],
    phi_minus=[0.0392, 0.817633, 0.532433, 0.450633],
    rank=[1, 4, 3, 2],
    tolerance=0.0002,
)

# The same matrix, with thresholds that several differences equal exactly.
SUPPLIERS_BY_LEVEL = PublishedExample(
    rows=SUPPLIERS.rows,
    criteria=[
        (0.1859, "max", "vshape", {"p": 0.1}),
        (0.187, "max", "level", {"q": 0.05, "p": 0.1}),
        (0.1262, "max", "level", {"q": 0.05, "p": 0.1}),
        (0.1669, "max", "level", {"q": 0.05, "p": 0.1}),
        (0.1085, "max", "level", {"q": 0.05, "p": 0.1}),
        (0.108, "max", "level", {"q": 0.05, "p": 0.1}),
        (0.1176, "max", "level", {"q": 0.05, "p": 0.1}),
    ],
    phi=[0.815569, -0.474786, -0.14017, -0.200614],
    phi_plus=[0.835167, 0.063094, 0.178032, 0.125937],
    phi_minus=[0.019598, 0.53788, 0.318202, 0.326551],
    rank=[1, 4, 2, 3],
    pi=[
        [0, 0.8782, 0.8285, 0.79905],
        [0, 0, 0.1262, 0.0631],
        [0.0588, 0.35775, 0, 0.1176],
        [0, 0.37785, 0, 0],
    ],
    tolerance=0.0002,
)
