"""Translating a model's own labels, in a user's options, to the labels that a sampler sees."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import dimod

#: The options of Ocean's, dwave-hybrid's and OpenJij's samplers that hold samples.
_SAMPLE_OPTIONS = "initial_state", "initial_states", "init_sample"


def match_labels(
    labels: Iterable[Hashable], names: Sequence[str] | None, size: int
) -> list[Hashable]:
    """Return the label of each variable: the one that prints as its name, or else its index.

    Labels take precedence unless indices cover more variables. The result may have keys that are
    missing from ``labels``, for the caller to report.
    """
    label_by_name = {str(label): label for label in labels}
    indices: list[Hashable] = list(range(size))
    if names is None:
        return indices
    index_count = len(set(label_by_name.values()).intersection(indices))
    if sum(name in label_by_name for name in names) < index_count:
        return indices
    return [label_by_name.get(name, name) for name in names]


def relabel_parameters(
    parameters: dict[str, Any], names: Sequence[str], new_labels: Sequence[Hashable]
) -> dict[str, Any]:
    """Return the sampler's parameters, with each variable's label replaced by its new one."""

    def relabel(option: str, values: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return dict(zip(new_labels, _order_values(option, values, names), strict=True))

    relabeled = dict(parameters)
    for option in _SAMPLE_OPTIONS:
        value = parameters.get(option)
        if isinstance(value, Mapping):
            relabeled[option] = relabel(option, value)
        elif value is not None and option == "initial_states":
            states, labels = dimod.as_samples(value)
            columns = relabel(option, {v: k for k, v in enumerate(labels)})
            relabeled[option] = states[:, list(columns.values())], list(columns)
    if (positions := parameters.get("pos")) is not None:
        relabeled["pos"] = relabel("pos", positions)
    if (order := parameters.get("elimination_order")) is not None:
        ranks = relabel("elimination_order", {v: k for k, v in enumerate(order)})
        relabeled["elimination_order"] = sorted(ranks, key=ranks.__getitem__)
    return relabeled


def _order_values(option: str, values: Mapping[Hashable, Any], names: Sequence[str]) -> list[Any]:
    """Return the value of each variable. Those of variables that presolve removed are dropped."""
    keys = match_labels(values, names, len(names))
    if missing := [key for key in keys if key not in values]:
        raise ValueError(
            f"{option} has no value for variable {missing[0]!r}. The QUBO has {len(names)} "
            "variables, slack included. To start from a point of the program, use "
            "solve(program, initial_solution=...)."
        )
    return [values[key] for key in keys]
