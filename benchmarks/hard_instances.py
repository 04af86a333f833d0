"""Public instances of up to 20,000 variables, from a directory with an ``index.csv``.

The index has the columns name, file, format, parameter, best_known and best_peer_10s. A file is
LP or MPS, or xz-compressed text in the format of its source library.
"""

import csv
import lzma
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from qopt_vq import read_program
from qopt_vq.converters import add_linear_constraints, binary_program, set_objective


@dataclass(frozen=True)
class HardInstance:
    name: str
    path: Path
    file_format: str
    parameters: list[int]
    best_known: float
    #: The best objective that CP-SAT, SCIP or MQLib reached in 10 s, as the index records it.
    best_peer: float | None

    def load_program(self):
        if self.file_format in ("lp", "mps"):
            return read_program(self.path)
        with lzma.open(self.path, "rt") as file:
            return globals()[f"parse_{self.file_format}"](file.read(), *self.parameters)

    def compute_gap(self, value):
        """Return the primal gap in percent: 100 if ``value`` is None, and never more."""
        if value is None:
            return 100.0
        scale = max(abs(value), abs(self.best_known)) or 1
        return 100 * min(abs(round(value - self.best_known, 6)) / scale, 1.0)


def list_instances(directory, names=()):
    """Return the instances whose names contain any of ``names``, or all of them."""
    with Path(directory, "index.csv").open(newline="") as file:
        return [
            HardInstance(
                name=row["name"],
                path=Path(directory, row["file"]),
                file_format=row["format"],
                parameters=[int(word) for word in row["parameter"].split()],
                best_known=float(row["best_known"]),
                best_peer=float(row["best_peer_10s"]) if row["best_peer_10s"] else None,
            )
            for row in csv.DictReader(file)
            if any(name in row["name"] for name in names or [""])
        ]


def build_program(linear, quadratic=None, constraints=(), maximize=False):
    program = binary_program(f"x{k}" for k in range(len(linear)))
    set_objective(program, linear, quadratic, maximize=maximize)
    for matrix, sense, right_side in constraints:
        add_linear_constraints(program, sparse.csr_array(matrix), sense, right_side)
    return program


def build_sum_rows(row_count, column_count):
    """Return the matrices that sum the rows, and the columns, of a flattened table."""
    cells = np.arange(row_count * column_count)
    return [
        sparse.csr_array((np.ones(len(cells)), (group, cells)))
        for group in np.divmod(cells, column_count)
    ]


def build_permutation(first, second):
    size = len(first)
    quadratic = sparse.csr_array(sparse.kron(sparse.csr_array(first), sparse.csr_array(second)))
    constraints = [(rows, "==", 1) for rows in build_sum_rows(size, size)]
    return build_program(np.zeros(size * size), quadratic, constraints)


def parse_gset(text):
    header, _, body = text.partition("\n")
    size = int(header.split()[0])
    first, second, weights = np.array(body.split(), int).reshape(-1, 3).T
    edges = sparse.csr_array((weights.astype(float), (first - 1, second - 1)), (size, size))
    return build_program(edges.sum(axis=0) + edges.sum(axis=1), -2 * edges, maximize=True)


def parse_qaplib(text):
    size, *entries = text.split()
    return build_permutation(*np.array(entries, float).reshape(2, int(size), int(size)))


def parse_tsplib(text):
    coordinates = np.array(re.findall(r"(?m)^ *\d+ +([-\d.e+]+) +([-\d.e+]+)", text), float)
    distances = np.floor(np.hypot(*(coordinates[:, None] - coordinates).T) + 0.5)
    size = len(distances)
    return build_permutation(np.eye(size, k=1) + np.eye(size, k=1 - size), distances)


def parse_mknap(text, index):
    problem_count, *entries = text.split()
    entries = np.array(entries, float).reshape(int(problem_count), -1)[index]
    item_count, row_count = entries[:2].astype(int)
    profits, weights, capacities = np.split(entries[3:], [item_count, -row_count])
    constraint = weights.reshape(row_count, item_count), "<=", capacities
    return build_program(profits, constraints=[constraint], maximize=True)


def parse_qkp(text):
    size, *entries = map(int, text.split())
    profits, pairs, capacity, weights = np.split(np.array(entries, float), [size, -size - 1, -size])
    quadratic = sparse.csr_array((pairs, np.triu_indices(size, 1)), (size, size))
    return build_program(profits, quadratic, [(weights[None], "<=", capacity)], maximize=True)


def parse_gap(text):
    agent_count, job_count, *entries = map(int, text.split())
    cell_count = agent_count * job_count
    costs, weights, capacities = np.split(np.array(entries, float), [cell_count, 2 * cell_count])
    by_agent, by_job = build_sum_rows(agent_count, job_count)
    constraints = [(by_job, "==", 1), (by_agent * weights, "<=", capacities)]
    return build_program(costs, constraints=constraints)


def parse_dimacs_col(text, colour_count):
    """Return the assignment model, whose last variables say which colours are used, in order."""
    edges = sorted({tuple(sorted(map(int, e))) for e in re.findall(r"(?m)^e (\d+) (\d+)", text)})
    node_count = int(re.search(r"(?m)^p \w+ (\d+)", text)[1])
    cells = np.arange((node_count + 1) * colour_count).reshape(-1, colour_count)
    unit_rows = sparse.eye_array(cells.size, format="csr")
    first, second = (unit_rows[cells[ends - 1].ravel()] for ends in np.array(edges).T)
    used = unit_rows[cells[-1]]
    constraints = [
        (build_sum_rows(*cells.shape)[0][:node_count], "==", 1),
        (first + second - sparse.vstack([used] * len(edges)), "<=", 0),
        (used[1:] - used[:-1], "<=", 0),
    ]
    return build_program(used.sum(axis=0), constraints=constraints)


def parse_opb(text):
    program = binary_program(f"x{k + 1}" for k in range(int(re.search(r"= (\d+)", text)[1])))
    for statement in re.sub(r"(?m)^\*.*", "", text).split(";")[:-1]:
        terms = {1: {}, 2: {}}
        for coefficient, factors in re.findall(r"([-+]?\d+)((?: +x\d+)+)", statement):
            names = tuple(factors.split())
            key, group = names if len(names) > 1 else names[0], terms[len(names)]
            group[key] = group.get(key, 0) + int(coefficient)
        if comparison := re.search(r"([<>]?=) *([-+]?\d+)", statement):
            side = comparison[1], int(comparison[2])
            if terms[2]:
                program.quadratic_constraint(terms[1], terms[2], *side)
            else:
                program.linear_constraint(terms[1], *side)
        else:
            program.minimize(0, terms[1], terms[2])
    return program
