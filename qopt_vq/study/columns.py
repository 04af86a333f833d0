"""The table of a study: its columns, and the metrics in them."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from qopt_vq._utils.typing import FloatArray
from qopt_vq.solvers.result import Outcome, SampleArrays

from .cases import NO_OPTIMUM, Case
from .runs import SAMPLE_ARRAY_KEYS, Record
from .statistics import compute_samples_to_solution, compute_success_interval

# The metrics of a set of samples. A row has them for the result's samples and for the raw ones.
_METRIC_COLUMNS = {
    **dict.fromkeys(["objective", "gap", "relative_gap", "feasible_share"], "float64"),
    **dict.fromkeys(["mean_objective", "approximation_ratio"], "float64"),
    **dict.fromkeys(["p_optimal", "p_low", "p_high", "samples_to_solution"], "float64"),
    **dict.fromkeys(["tts", "tts_low", "tts_high"], "float64"),
    "clock": None,
}
#: The columns that identify a run. A sweep's settings follow them.
KEY_COLUMNS = {
    "problem": None,
    "family": None,
    "size": "Int64",
    "instance": "Int64",
    "solver": None,
}
RESULT_COLUMNS = {
    **dict.fromkeys(["swept", "repeat", "seed", "outcome", "reason", "form", "conversion"]),
    "polished": "bool",
    **dict.fromkeys(["reference", "worst"], "float64"),
    "reference_proved": "bool",
    **_METRIC_COLUMNS,
    "expected_objective": "float64",
    "expectation": None,
    **{f"raw_{name}": dtype for name, dtype in _METRIC_COLUMNS.items()},
    **dict.fromkeys(["p_uniform", "p_uniform_low", "p_uniform_high"], "float64"),
    "p_uniform_exact": "bool",
    **dict.fromkeys(["estimated_tts", "estimated_tts_low", "estimated_tts_high"], "float64"),
    **dict.fromkeys(["samples", "variables", "logical_qubits", "physical_qubits"], "Int64"),
    **dict.fromkeys(["longest_chain", "depth", "two_qubit_gates"], "Int64"),
    "angles": None,
    **dict.fromkeys(["annealing_time", "chain_multiple", "chain_break_share"], "float64"),
    **dict.fromkeys(["conversion_time", "embedding_time", "training_time"], "float64"),
    **dict.fromkeys(["sampling_time", "polish_time"], "float64"),
    **dict.fromkeys(["device_time", "estimated_device_time"], "float64"),
    "job_id": None,
}
SAMPLE_COLUMNS = dict.fromkeys(["sample_arrays", "raw_sample_arrays"])
#: For each time column, the column that names its time source (host or device).
CLOCK_COLUMNS = {
    prefix + name: f"{prefix}clock"
    for prefix in ("", "raw_")
    for name in ("tts", "tts_low", "tts_high")
}


def is_after_polish(column: str) -> bool:
    """Return whether a column of a polished run describes the polished samples."""
    return not column.startswith(("raw_", "estimated_"))


def build_table(
    rows: list[Record], swept_names: Iterable[str] = (), *, keep_samples: bool
) -> pd.DataFrame:
    """Return the rows as a table, with a column for each of a sweep's settings."""
    swept_columns = dict.fromkeys(swept_names)
    dtypes = KEY_COLUMNS | swept_columns | RESULT_COLUMNS | swept_columns
    dtypes |= SAMPLE_COLUMNS if keep_samples else {}
    return pd.DataFrame({name: _build_column(rows, name, dtype) for name, dtype in dtypes.items()})


def _build_column(rows: list[Record], name: str, dtype: Any) -> Any:
    cells = [row.get(name, np.nan) for row in rows]
    if dtype == "Int64":
        return pd.array(cells, dtype)
    return np.array(cells, dtype) if dtype else cells


def build_rows(case: Case, runs: list[Record], reference_record: Record) -> list[Record]:
    """Return one problem's table rows, evaluated against the best and worst known costs."""
    feasible_records = [record for record in [reference_record, *runs] if record.get("costs")]
    best_cost = min((min(record["costs"]) for record in feasible_records), default=np.nan)
    proved = any(
        r["proved"] and case.matches_best(np.array(r["costs"]), best_cost).any()
        for r in feasible_records
    )
    if reference_record.get("is_published"):
        _warn_if_contradicted(case, runs, reference_record["costs"][0])
    shared_cells = {"reference": case.sign * best_cost, "reference_proved": proved}
    shared_cells |= {
        "worst": case.sign * reference_record["worst"] + 0.0,
        "polished": False,
        "p_uniform_exact": False,
    }
    outcomes = [reference_record.get("verdict"), *(record.get("outcome") for record in runs)]
    # A proof holds for every run, unless one of them has shown it to be wrong.
    possible_outcomes = [Outcome.UNBOUNDED] if feasible_records else NO_OPTIMUM
    if proved_outcome := next((o for o in outcomes if o in possible_outcomes), None):
        return [
            shared_cells | record | _describe_missing_optimum(record, proved_outcome)
            for record in runs
        ]
    return [
        shared_cells | record | _evaluate_run(case, record, best_cost, reference_record["worst"])
        for record in runs
    ]


def _warn_if_contradicted(case: Case, runs: list[Record], published_cost: float) -> None:
    """Warn if a run improves on the published reference, or proves that it cannot be reached."""
    best_costs = [(min(run["costs"]), run) for run in runs if run.get("costs")]
    for cost, run in sorted(best_costs, key=lambda pair: pair[0]):
        if not case.matches_best(np.array(published_cost), cost):
            finding = f"found {case.sign * cost:.15g}, which replaces it"
        elif run["proved"] and not case.matches_best(np.array(cost), published_cost):
            finding = f"proved that the optimum is {case.sign * cost:.15g}"
        else:
            continue
        warnings.warn(
            f"The reference for {run['problem']!r} is {case.sign * published_cost:.15g}, but "
            f"{run['solver']!r} {finding}. Check the reference's sign, constant and digits.",
            stacklevel=4,
        )
        return


def _describe_missing_optimum(record: Record, proved_outcome: str) -> Record:
    if "reason" in record:
        return {"outcome": "failed"}
    feasible_fraction = 0.0 if proved_outcome == Outcome.INFEASIBLE else np.nan
    reason = f"The program is {proved_outcome}, so it has no optimum."
    return {
        "reason": reason,
        "feasible_share": feasible_fraction,
        "raw_feasible_share": feasible_fraction,
    }


def _evaluate_run(case: Case, record: Record, best_cost: float, worst_cost: float) -> Record:
    if "reason" in record:
        return {"outcome": "failed"}
    row: Record = {}
    if record.get("angles") is not None:
        row["angles"] = tuple(np.ravel(record["angles"]).tolist())
    if "hits" in record.get("uniform", {}) and not np.isnan(best_cost):
        row |= _compute_control_metrics(case, record["uniform"], best_cost)
    if "expectation" in record:
        return row | _evaluate_expectation(case, record, best_cost, worst_cost)
    if not record["costs"]:
        row["reason"] = "No feasible solution was found."
    # A sampler that descends from its own reads has polished them, and the raw ones are lost.
    has_descent = record.get("descended", False)
    row["polished"] = record["polished"] or has_descent
    for prefix in [""] if has_descent else ["", "raw_"]:
        record_prefix = prefix if record["polished"] else ""
        costs, probabilities = (
            np.array(record[f"{record_prefix}costs"]),
            np.array(record[f"{record_prefix}shares"]),
        )
        metrics = _compute_quality_metrics(case, costs, probabilities, best_cost, worst_cost)
        if record["samples"] is not None:
            metrics |= _compute_speed_metrics(
                record, metrics["p_optimal"], row["polished"] and not prefix
            )
        row |= {prefix + name: value for name, value in metrics.items()}
        if "arrays" in record:
            arrays = (record["arrays"][record_prefix + key] for key in SAMPLE_ARRAY_KEYS)
            row[f"{prefix}sample_arrays"] = SampleArrays(*arrays)
    if record.get("estimated_device_time") is not None and not has_descent:
        probability_interval = row["raw_p_optimal"], row["raw_p_low"], row["raw_p_high"]
        times = _compute_tts_columns(
            *_split_device_time(record, "estimated_device_time"), *probability_interval
        )
        row |= {f"estimated_{name}": value for name, value in times.items()}
    return row


def _evaluate_expectation(
    case: Case, record: Record, best_cost: float, worst_cost: float
) -> Record:
    """Return the metrics that are linear in the objective, and so follow from its expectation."""
    reason = f"{record['logical_qubits']} qubits are too many to sample."
    if case.has_penalties:
        return {"reason": f"{reason} expected_objective includes penalties, so it has no ratio."}
    cost = np.array([case.sign * record["expected_objective"]])
    metrics = _compute_quality_metrics(case, cost, np.ones(1), best_cost, worst_cost)
    return {"reason": reason} | {
        prefix + name: metrics[name]
        for prefix in ("", "raw_")
        for name in ("feasible_share", "mean_objective", "approximation_ratio")
    }


def _compute_quality_metrics(
    case: Case, costs: FloatArray, probabilities: FloatArray, best_cost: float, worst_cost: float
) -> Record:
    """Return the metrics of feasible samples, whose ``probabilities`` may sum to less than 1."""
    optimal = case.matches_best(costs, best_cost)
    probability = min(float(probabilities[optimal].sum()), 1.0)
    # A feasible sample scores from 0 at the worst cost to 1 at the best, and any other scores 0.
    scores = np.where(
        optimal, 1, np.clip((worst_cost - costs) / ((worst_cost - best_cost) or 1), 0, 1)
    )
    metrics: Record = {
        "feasible_share": min(probabilities.sum(), 1.0),
        "approximation_ratio": min(scores @ probabilities, 1.0),
        "p_optimal": probability,
        "samples_to_solution": compute_samples_to_solution(probability),
    }
    if len(costs):
        gap = 0.0 if optimal.any() else costs.min() - best_cost
        metrics["objective"], metrics["gap"] = case.sign * costs.min(), gap
        metrics["relative_gap"] = gap and (gap / abs(best_cost) if best_cost else np.inf)
    if probabilities.any():
        metrics["mean_objective"] = case.sign * np.average(costs, weights=probabilities)
    return metrics


def _compute_speed_metrics(record: Record, probability: float, polished: bool) -> Record:
    """Return the probability's interval, and the time to solution with its own.

    Polishing runs on the host, so polished samples never get device time.
    """
    sample_count = record["samples"]
    low, high = (
        (probability,) * 2
        if record["proved"]
        else compute_success_interval(probability, sample_count)
    )
    if record.get("device_time") is not None and not polished:
        clock, (fixed_time, time_per_sample) = "device", _split_device_time(record, "device_time")
    elif "sampling_time" not in record:  # stored samples
        return {"p_low": low, "p_high": high}
    else:
        # Training and tuning both search for the solution, and are a one-time cost.
        clock, fixed_time = "host", record.get("training_time", 0.0)
        fixed_time += record["conversion_time"] if record.get("conversion") == "tuned" else 0.0
        time_per_sample = (
            record["sampling_time"] + (record["polish_time"] if polished else 0.0)
        ) / sample_count
    times = _compute_tts_columns(fixed_time, time_per_sample, probability, low, high)
    return times | {"p_low": low, "p_high": high, "clock": clock}


def _split_device_time(record: Record, column: str) -> tuple[float, float]:
    """Return the device seconds of training, and the device seconds per final sample."""
    time_per_sample = record[column] / record.get("total_samples", record["samples"])
    return record[column] - time_per_sample * record["samples"], time_per_sample


def _compute_tts_columns(
    fixed_time: float, time_per_sample: float, probability: float, low: float, high: float
) -> Record:
    probability_by_column = {"tts": probability, "tts_low": high, "tts_high": low}
    return {
        name: fixed_time + time_per_sample * compute_samples_to_solution(p) if p else np.inf
        for name, p in probability_by_column.items()
    }


def _compute_control_metrics(case: Case, control: Record, best_cost: float) -> Record:
    """Return the probability that random bits reach the best cost, with its interval."""
    hit_count = control["hits"] if case.matches_best(np.array(control["least"]), best_cost) else 0
    probability = low = high = hit_count / control["draws"]
    if not control["listed"]:
        # One string is optimal, even if none of those drawn was.
        estimates = probability, *compute_success_interval(probability, control["draws"])
        probability, low, high = (max(estimate, 2.0 ** -control["bits"]) for estimate in estimates)
    metrics = {"p_uniform": probability, "p_uniform_low": low, "p_uniform_high": high}
    return metrics | {"p_uniform_exact": control["listed"]}
