"""Run several solvers on several problems, and tabulate the results."""

import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import chain, count, product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from qopt_vq._utils.validation import check_count
from qopt_vq.solvers.task import open_task
from qopt_vq.solvers.traits import get_traits

from .cases import Case, as_case
from .checkpoint.keys import compute_problem_key, compute_settings_key
from .checkpoint.store import Checkpoint, Key, combine_keys
from .columns import KEY_COLUMNS, RESULT_COLUMNS, SAMPLE_COLUMNS, build_rows, build_table
from .families import Instance
from .runs import (
    PublishedReference,
    Record,
    compute_reference,
    estimate_worst_cost,
    run_solver,
    run_uniform_control,
)
from .sweeps import Sweep

type Jobs = dict[Key, Callable[[], Record]]


class _SolverEntry(NamedTuple):
    """One solver of a study, with the settings that a sweep gave it."""

    name: Any
    swept_settings: dict[str, Any]
    solver: Any
    key: Key
    converter_key: Key | None


class _PlannedRun(NamedTuple):
    key: Key
    problem_name: Any
    entry: _SolverEntry
    #: The cells that identify the run in the table.
    labels: Record


def compare(
    problems: Any,
    solvers: Any,
    repeats: int = 1,
    seed: int = 0,
    *,
    references: Mapping[Any, float | tuple[float, float]] | None = None,
    n_jobs: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    keep_samples: bool = False,
) -> pd.DataFrame:
    """Run every solver on every problem, and return a table with one row per run.

    The manual's page on studies describes the columns. A run that fails has a ``reason``.

    Args:
        problems: programs, docplex models, applications or the instances of ``families``: a dict
            by name, a list, or just one.
        solvers: ``OptimizationAlgorithm`` objects or results of ``sweep``, also as a dict by name,
            a list, or a single one.
        repeats: the number of runs of each solver on each problem.
        seed: the seed from which each run's own seed is derived. That replaces ``seed`` in a copy
            of the solver.
        references: published optima by problem name, each a number or a pair (best, worst). No
            search is made for a value that is given.
        n_jobs: the number of joblib workers. None runs in this process, unless
            ``joblib.parallel_config`` selects other workers.
        checkpoint: a directory in which completed runs and the IDs of submitted circuit jobs are
            stored. Repeating the call executes only the runs that are missing or failed. None
            stores nothing.
        keep_samples: add the columns ``sample_arrays`` and ``raw_sample_arrays``.

    Returns:
        A DataFrame. Its main columns are ``problem``, ``solver`` and ``outcome``; the best
        ``objective`` and its ``gap`` to the ``reference``, which is the optimum or the best known
        value; the fraction ``p_optimal`` of the samples that reach the reference, and the same
        fraction ``p_uniform`` for random bits; the ``approximation_ratio``; and the
        ``samples_to_solution`` and time to solution ``tts`` at 99% confidence.
    """
    check_count("repeats", repeats)
    check_count("seed", seed, 0)
    problems, entries = index_by_name("problems", problems), list(_expand_solvers(solvers))
    cases = {name: as_case(problem) for name, problem in problems.items()}
    problem_keys = {
        name: name if checkpoint is None else compute_problem_key(case.definition)
        for name, case in cases.items()
    }
    published, store = _parse_references(references, cases), Checkpoint(checkpoint)

    jobs: Jobs = {}
    reference_keys = {}
    for name, case in cases.items():
        if name not in published:
            reference_keys[name] = combine_keys(problem_keys[name], "ends")
            jobs[reference_keys[name]] = partial(compute_reference, case)
        elif published[name].worst is None:
            reference_keys[name] = combine_keys(problem_keys[name], "worst")
            jobs[reference_keys[name]] = partial(estimate_worst_cost, case)
    runs = []
    for name, entry, repeat in product(cases, entries, range(repeats)):
        # A run's seed does not depend on which other problems and solvers are in the study.
        entropy = [seed, repeat, zlib.crc32(str(name).encode())]
        run_seed = int(np.random.SeedSequence(entropy).generate_state(1)[0] >> 1)
        key = combine_keys(problem_keys[name], entry.key, run_seed)
        has_remote_jobs = hasattr(entry.solver, "record_jobs") and get_traits(entry.solver).paid
        job_ids = store.open_job_ids(key) if has_remote_jobs else None
        jobs[key] = partial(run_solver, cases[name], entry.solver, run_seed, job_ids)
        labels = build_labels(name, problems[name], entry.name, entry.swept_settings)
        labels |= {"repeat": repeat, "seed": run_seed}
        runs.append(_PlannedRun(key, name, entry, labels))

    records = {key: record for key in jobs if (record := store.load(key, keep_samples))}
    with ExitStack() as tasks:
        for entry in entries:
            _check_budget(entry, [run for run in runs if run.key not in records], cases)
            tasks.enter_context(open_task(entry.solver))
        _run_pending_jobs(jobs, records, store, n_jobs, keep_samples)

    control_keys = {}
    for key, name, entry, _ in runs:
        if records[key].get("logical_qubits") is not None and entry.converter_key:
            variable_count = records[key]["variables"]
            control_key = combine_keys(problem_keys[name], variable_count, entry.converter_key)
            if is_polynomial := records[key].get("form") == "polynomial":
                control_key = combine_keys(control_key, "polynomial")
            jobs[control_key] = partial(
                run_uniform_control, cases[name], entry.solver, is_polynomial
            )
            control_keys[key] = control_key
    records |= {key: record for key in {*control_keys.values()} if (record := store.load(key))}
    _run_pending_jobs(jobs, records, store, n_jobs, keep_samples)

    records_by_problem: dict[Any, list[Record]] = {name: [] for name in cases}
    for key, name, _, labels in runs:
        control = {"uniform": records[control_keys[key]]} if key in control_keys else {}
        records_by_problem[name].append(records[key] | labels | control)
    rows = []
    for name, case in cases.items():
        reference_record = records[reference_keys[name]] if name in reference_keys else {}
        if name in published:
            reference_record = published[name].build_record(case, reference_record)
        rows += build_rows(case, records_by_problem[name], reference_record)
    swept_names = [name for entry in entries for name in entry.swept_settings]
    return build_table(rows, swept_names, keep_samples=keep_samples)


def _parse_references(references: Any, cases: dict[Any, Case]) -> dict[Any, PublishedReference]:
    if references is None:
        return {}
    if not hasattr(references, "items"):  # a mapping or a pandas Series
        raise TypeError(
            f"references={references!r} must map problem names to values, as in "
            f"{{{next(iter(cases))!r}: 10}}."
        )
    references = dict(references.items())
    if unknown_names := [name for name in references if name not in cases]:
        raise ValueError(
            f"references names {unknown_names[0]!r}, which is not among the problems. Their names "
            f"begin with {list(cases)[:3]}."
        )
    return {
        name: PublishedReference.from_argument(f"references[{name!r}]", value, cases[name])
        for name, value in references.items()
    }


def _check_budget(entry: _SolverEntry, pending: list[_PlannedRun], cases: dict[Any, Case]) -> None:
    """Raise if a paid solver's pending runs exceed its budget, which a whole sweep shares."""
    problem_names = [run.problem_name for run in pending if run.entry.name == entry.name]
    if problem_names and get_traits(entry.solver).paid:
        programs = (cases[name].get_program(entry.solver) for name in set(problem_names))
        entry.solver.check_budget(len(problem_names), max(p.get_num_vars() for p in programs))


def index_by_name(argument_name: str, items: Any) -> dict[Any, Any]:
    """Return items by name. Those of a list take their own name or their class's.

    A repeated name is numbered from its second use on, so that adding an item renames no other.
    """
    # A mapping to numbers is one problem, such as a QUBO dict.
    if not isinstance(items, Mapping) or any(isinstance(item, Real) for item in items.values()):
        unnamed, items = items if isinstance(items, list | tuple | Iterator) else [items], {}
        for item in unnamed:
            name = getattr(item, "name", "") or type(item).__name__
            candidates = chain([name], (f"{name} ({k})" for k in count(2)))
            items[next(candidate for candidate in candidates if candidate not in items)] = item
    if not items:
        raise ValueError(f"{argument_name} is empty. Pass at least one.")
    return dict(items)


def _expand_solvers(solvers: Any) -> Iterator[_SolverEntry]:
    """Yield each solver, and each variant of a sweep."""
    reserved_columns = {*KEY_COLUMNS, *RESULT_COLUMNS, *SAMPLE_COLUMNS}
    reserved_columns -= {"annealing_time", "chain_multiple"}  # settings, which a sweep may fill
    for name, item in index_by_name("solvers", solvers).items():
        for settings, solver in item.variants if isinstance(item, Sweep) else [({}, item)]:
            if isinstance(solver, type) or not hasattr(solver, "solve"):
                raise TypeError(
                    f"solvers[{name!r}] is {solver!r}, not an OptimizationAlgorithm. "
                    "Wrap a sampler in DimodOptimizer, QAOAOptimizer or SamplingVQEOptimizer."
                )
            if conflicts := sorted(reserved_columns.intersection(settings)):
                raise ValueError(
                    f"solvers[{name!r}] sweeps {conflicts[0]}, which is a column already. "
                    "Sweep a function whose argument has another name."
                )
            key = combine_keys(name, compute_settings_key(settings), compute_settings_key(solver))
            has_converter = hasattr(solver, "converter")
            converter_key = compute_settings_key(solver.converter) if has_converter else None
            yield _SolverEntry(name, settings, solver, key, converter_key)


def build_labels(name: Any, problem: Any, solver_name: Any, swept_settings: Record) -> Record:
    """Return the cells that identify a run's problem and solver."""
    labels = {"problem": name, "solver": solver_name, "swept": " ".join(swept_settings) or None}
    if isinstance(problem, Instance):
        labels |= {"family": problem.family, "size": problem.size, "instance": problem.instance}
    return labels | swept_settings


def _run_pending_jobs(
    jobs: Jobs,
    records: dict[Key, Record],
    store: Checkpoint,
    n_jobs: int | None,
    keep_samples: bool,
) -> None:
    """Run the jobs that have no record yet, and store each record as its job ends."""
    pending = [delayed(_run_job)(key, job) for key, job in jobs.items() if key not in records]
    for key, record in Parallel(n_jobs, return_as="generator_unordered", batch_size=1)(pending):
        records[key] = record
        if "reason" not in record:  # a failure may be transient, so it is retried
            store.save(key, record)
        if not keep_samples:
            record.pop("arrays", None)


def _run_job(key: Key, job: Callable[[], Record]) -> tuple[Key, Record]:
    return key, job()
