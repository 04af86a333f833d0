"""Replace integer flows by one path of bits for each sink.

A sampler cannot reroute a flow in the binary encoding, since that changes many bits at once. A path
is rerouted one arc at a time. Each sink then receives its entire demand along one path.
"""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from qopt_vq._utils.typing import BoolArray, FloatArray, IntArray
from qopt_vq.converters.presolve.definitions import Definitions
from qopt_vq.converters.substitution import AffineMap, substitute
from qopt_vq.model.model import Model, to_name_array
from qopt_vq.model.sparse_rows import sum_rows

from .base import Reformulation
from .objective_bound import find_objective_variable, get_value_range, minimize_squares

_MIN_FLOW_RANGE = 4
_MAX_PATH_BITS, _MAX_NETWORKS = 20_000, 2000


class _Network:
    """The equalities of one commodity, without that of its source.

    Attributes:
        incidence: a row for each node and a column for each arc, with entries of ±1.
        sinks: the rows whose right side is not 0.
    """

    def __init__(self, model: Model, rows: IntArray) -> None:
        matrix, demands = model.constraint_matrix[rows], model.row_lower[rows]
        self.arcs, node_counts = np.unique(matrix.indices, return_counts=True)
        # If no arc comes from outside, the source has a row too, which the others imply.
        is_kept = np.ones(len(rows), bool)
        is_kept[np.abs(demands).argmax()] = node_counts.min() == 1
        self.has_one_source = bool(
            is_kept.all() or 2 * np.abs(demands).max() == np.abs(demands).sum()
        )
        self.row_names, self.demands = model.row_names[rows[is_kept]], demands[is_kept]
        self.incidence = matrix[is_kept][:, self.arcs]
        self.sinks = np.flatnonzero(self.demands)

    def find_paths(self, flows: FloatArray) -> FloatArray:
        """Return each sink's bits: a path of arcs that can still carry its demand, or any flow."""
        bits, remaining = np.zeros((len(self.sinks), len(self.arcs))), flows.astype(float)
        for k in np.argsort(-np.abs(self.demands[self.sinks])):
            demand = abs(self.demands[self.sinks[k]])
            path = self._search(self.sinks[k], remaining >= demand)
            path = path or self._search(self.sinks[k], remaining > 0)
            bits[k, path] = 1
            remaining[path] -= demand
        return bits.ravel()

    def _search(self, sink: int, is_usable: BoolArray) -> list[int]:
        """Follow usable arcs backwards from ``sink``, and return a path to the source or []."""
        columns, rows = self.incidence.tocsc(), self.incidence
        queue: list[tuple[int, float, list[int]]] = [(sink, np.sign(self.demands[sink]), [])]
        visited = {sink}
        for node, sign, path in queue:
            entries = slice(rows.indptr[node], rows.indptr[node + 1])
            for arc in rows.indices[entries][rows.data[entries] == sign]:
                if not is_usable[arc]:
                    continue
                ends = slice(columns.indptr[arc], columns.indptr[arc + 1])
                if ends.stop - ends.start == 1:
                    return [*path, arc]
                for end, value in zip(columns.indices[ends], columns.data[ends], strict=True):
                    if end not in visited:
                        visited.add(end)
                        queue.append((end, -value, [*path, arc]))
        return []


def split_flows_into_paths(model: Model) -> Reformulation | None:
    """Return the model over path bits, or None unless it has flows from single sources.

    ``model`` must not be presolved, since fixing or eliminating an arc would hide its network.
    """
    is_flow_row, networks = _find_networks(model)
    bit_count = sum(len(network.sinks) * len(network.arcs) for network in networks)
    if not 0 < bit_count <= _MAX_PATH_BITS or not all(net.has_one_source for net in networks):
        return None
    remainder = model.select_rows(~is_flow_row)
    definitions: tuple[Definitions, ...] = ()
    description = f"each demand takes one path, with {bit_count:,} bits in all"
    arcs = np.concatenate([network.arcs for network in networks])
    variable = find_objective_variable(model)
    if (
        variable is not None
        and variable not in arcs
        and np.isfinite(get_value_range(model, variable)[0])
    ):
        remainder, definitions = minimize_squares(remainder, variable)
        description += f", and a sum of squares replaces the maximum {model.names[variable]!r}"
    others, identity = np.setdiff1d(range(model.num_variables), arcs), sparse.eye_array
    selection = sparse.csr_array(identity(model.num_variables))
    remainder = remainder.add_rows(
        model.names[arcs] + " is within its bound",
        selection[arcs],
        model.lower[arcs],
        model.upper[arcs],
    )
    map_blocks, row_blocks = [selection[:, others]], [sparse.csr_array((0, len(others)))]
    names, row_names, sides = [*model.names[others]], [], []
    for network in networks:
        demands = network.demands[network.sinks]
        map_blocks.append(sparse.kron(np.abs(demands)[None], selection[:, network.arcs]))
        row_blocks.append(sparse.kron(identity(len(demands)), network.incidence))
        for sink in network.sinks:
            names += [*model.names[network.arcs] + f"@{network.row_names[sink]}"]
            row_names += [*network.row_names]
            sides.append(np.sign(network.demands) * (np.arange(len(network.demands)) == sink))
    matrix = sparse.csr_array(sparse.hstack(map_blocks))
    matrix.eliminate_zeros()
    variable_map, ones = AffineMap(matrix, np.zeros(model.num_variables)), np.ones(bit_count)
    path_model = substitute(
        remainder,
        variable_map,
        to_name_array(names),
        np.r_[remainder.lower[others], 0 * ones],
        np.r_[remainder.upper[others], ones],
        np.r_[remainder.integer_mask[others], ones > 0],
    )
    path_rows, row_sides = sparse.csr_array(sparse.block_diag(row_blocks)), np.concatenate(sides)
    path_rows.eliminate_zeros()
    return Reformulation(
        model=path_model.add_rows(to_name_array(row_names), path_rows, row_sides, row_sides),
        variable_map=variable_map,
        encode_points=partial(_encode_flows, others, networks),
        description=description,
        definitions=definitions,
        precedes_presolve=True,
    )


def _find_networks(model: Model) -> tuple[BoolArray, list[_Network]]:
    """Return a mask of the equalities over flows alone, and each connected set of them."""
    rows = model.constraint_matrix
    is_flow = (model.lower >= 0) & ~model.binary_mask
    is_other_term = ~is_flow[rows.indices] | (np.abs(rows.data) != 1)
    is_flow_row = (model.row_lower == model.row_upper) & (sum_rows(rows, is_other_term) == 0)
    has_long_column = np.bincount(rows[is_flow_row].indices).max(initial=0) > 2
    if has_long_column or not (model.upper[rows[is_flow_row].indices] >= _MIN_FLOW_RANGE).any():
        return is_flow_row, []
    indices, pattern = np.flatnonzero(is_flow_row), abs(rows[is_flow_row])
    components = connected_components(pattern @ pattern.T, directed=False)[1]
    row_counts = np.bincount(components)
    is_flow_row[indices] = row_counts[components] > 1
    labels = np.flatnonzero(row_counts > 1)
    if len(labels) > _MAX_NETWORKS:
        return is_flow_row, []
    return is_flow_row, [_Network(model, indices[components == label]) for label in labels]


def _encode_flows(others: IntArray, networks: list[_Network], x: FloatArray) -> FloatArray:
    paths = [[network.find_paths(point[network.arcs]) for point in x] for network in networks]
    return np.hstack([x[:, others], *paths])
