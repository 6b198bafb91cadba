"""Each experiment is a function from a scale to its cells. They are listed in running order."""

from collections.abc import Callable, Mapping
from functools import partial

from experiments import hard_constraints as hc
from experiments import ours, tasks
from experiments import residual_flows as rf
from experiments.cell import Cell, Scale

EXPERIMENTS: Mapping[str, Callable[[Scale], list[Cell]]] = {
    "ours": ours.architectures,
    "rf-pilot": rf.pilot,
    "rf-headline": rf.headline,
    "rf-table2": rf.table_2,
    "rf-table3": rf.table_3,
    "hc-pilot": hc.pilot,
    "hc-headline": hc.headline,
    "hc-first-tries": hc.first_tries,
    "hc-table1": hc.table_1,
    "hc-table2-case1": partial(hc.ablation, "allen_cahn_case1"),
    "rf-table1": rf.table_1,
    "rf-table7": rf.table_7,
    "rf-table8": rf.table_8,
    "rf-maps": rf.maps,
    "hc-table2-case2": partial(hc.ablation, "allen_cahn_case2"),
    "hc-table3": partial(hc.ablation, "kuramoto_sivashinsky"),
    "hc-table4": partial(hc.ablation, "cahn_hilliard"),
    "hc-table5": partial(hc.ablation, "gray_scott"),
    "hc-table6": partial(hc.ablation, "schrodinger"),
    "hc-table7": hc.table_7,
    "hc-table8": partial(hc.ablation, "advection60"),
    "hc-modes": hc.sensitivity,
    "hc-figure1": hc.figure_1,
    "hc-snapshots": hc.snapshots,
    "rf-published-size": rf.published_size,
    "rf-table5": tasks.table_5,
    "rf-table6": tasks.table_6,
}
