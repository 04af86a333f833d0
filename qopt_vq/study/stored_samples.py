"""Rows of a study's table from samples that were taken elsewhere."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import tee
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from qiskit.primitives import BitArray, PrimitiveResult, SamplerPubResult
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.typing import Array, FloatArray
from qopt_vq.converters import Conversion, ToQubo
from qopt_vq.converters.decoder import merge_duplicate_rows
from qopt_vq.converters.polynomial_form import prepare_polynomial
from qopt_vq.model.io.samples import (
    check_column_order,
    is_indexed_by_qubit,
    read_samples,
    round_to_bits,
)
from qopt_vq.model.model import Model
from qopt_vq.model.program import as_model
from qopt_vq.solvers.result import Outcome, SampleArrays

from .cases import Case, ProgramCase, as_case
from .columns import build_rows, build_table
from .comparison import build_labels, index_by_name
from .runs import (
    SAMPLE_ARRAY_KEYS,
    PublishedReference,
    Record,
    compute_histogram,
    compute_reference,
    estimate_worst_cost,
)

#: Of a constraint, relative to the size of its terms: rounding, and a numerical solver's error.
_INTEGER_TOLERANCE, _CONTINUOUS_TOLERANCE = 2.0**-48, 1e-6


class _Encoding(NamedTuple):
    """The variables that samples may be in: a conversion's bits, or else the model's own."""

    model: Model
    conversion: Conversion | None = None

    @property
    def names(self) -> list[str]:
        return (
            self.conversion.decoder.bit_names if self.conversion else [*self.model.original_names]
        )

    def decode(self, samples: Any) -> SampleArrays:
        """Return each row's point, with its occurrence count in place of a probability."""
        model, conversion = self
        if conversion:
            bits, counts = read_samples(samples, self.names)
            x = conversion.interpret(round_to_bits(np.atleast_2d(bits)))
            feasible = conversion.is_feasible(x)
        else:
            lower, upper = model.drop_auxiliaries(np.array([model.lower, model.upper]))
            values, counts = read_samples(samples, self.names, lower, upper)
            x = np.atleast_2d(values).astype(float)
            is_integer = model.integer_mask[: x.shape[1]]
            x[:, is_integer] = round_to_bits(x[:, is_integer])
            x = x.clip(lower, upper)
            feasible = ~model.find_violations(x, _compute_tolerances(model, x)).any(axis=1)
        counts = np.ones(len(x)) if counts is None else counts.astype(float)
        return SampleArrays(x, model.evaluate(x), counts, feasible)


def evaluate_samples(
    problem: Any,
    samples: Any,
    name: Any = "samples",
    *,
    reference: float | tuple[float, float] | None = None,
    converter: Any = None,
    bit_labels: Iterable[Any] | None = None,
    device_time: float | None = None,
    keep_samples: bool = False,
) -> pd.DataFrame:
    """Return rows of ``compare``'s table for stored samples, one row per run.

    Args:
        problem: a problem as ``compare`` takes it. A dict of one entry also names it.
        samples: counts, a ``BitArray``, a ``SampleSet``, or rows of values. A list of the first
            three, a sampler's whole result or a ``BitArray`` of several circuits is several runs.
        name: the value of the ``solver`` column.
        reference: the published optimum, or a pair (best, worst). By default they are searched for.
        converter: the ``ToQubo``, or the solver, whose bits were sampled, or False for values of
            the program's own variables. By default it is whichever of those variables and the
            default conversions fits the samples.
        bit_labels: for counts or a ``BitArray`` of the program's own variables, the label that
            each classical bit measures, from bit 0 on. Bits with other labels are ignored. Without
            it or a ``converter``, integer labels that leave the order in doubt raise ValueError.
        device_time: the seconds that each run took on the device, for the time to solution. By
            default, the access time in a ``SampleSet`` from a QPU.
        keep_samples: add the columns ``sample_arrays`` and ``raw_sample_arrays``.
    """
    problems = index_by_name("problem", problem)
    if len(problems) > 1:
        raise ValueError(f"problem holds {len(problems)} problems. Pass the one that was sampled.")
    if not (device_time is None or (isinstance(device_time, Real) and 0 < device_time < np.inf)):
        raise ValueError(f"device_time={device_time!r} must be a positive number of seconds.")
    [(problem_name, problem)] = problems.items()
    case = as_case(problem)
    published = None
    if reference is not None:
        published = PublishedReference.from_argument("reference", reference, case)

    runs = list(_split_runs(samples))
    if not runs or any(isinstance(run, Mapping) and not run for run in runs):
        raise ValueError("samples is empty. Pass at least one sample.")
    if bit_labels is not None:
        if converter:
            raise ValueError("converter and bit_labels both set the bit order. Pass one of them.")
        bit_labels, converter = list(bit_labels), False
        runs = [_label_bits(run, bit_labels, as_model(case.get_program())) for run in runs]
    # Each conversion is built once, and only when a run needs it.
    encodings_by_run = tee(_list_encodings(case, converter), len(runs))
    labels = build_labels(problem_name, problem, name, {})
    records = [
        _build_record(case, encodings, run, device_time, bool(converter))
        | labels
        | {"repeat": repeat}
        for repeat, (run, encodings) in enumerate(zip(runs, encodings_by_run, strict=True))
    ]
    if published is None:
        reference_record = compute_reference(case)
    else:
        worst_record = estimate_worst_cost(case) if published.worst is None else None
        reference_record = published.build_record(case, worst_record)
    return build_table(build_rows(case, records, reference_record), keep_samples=keep_samples)


def _label_bits(samples: Any, bit_labels: Iterable[Any], model: Model) -> pd.DataFrame:
    """Return the bits of the model's variables as labelled columns, with their counts."""
    labels = list(map(str, bit_labels))
    if not is_indexed_by_qubit(samples, model.original_names.tolist()):
        raise ValueError(
            f"bit_labels applies only to counts or a BitArray, but samples is a "
            f"{type(samples).__name__}. Omit bit_labels."
        )
    try:
        bits, counts = read_samples(samples, labels)
    except QiskitOptimizationError as error:
        raise ValueError(
            f"bit_labels has {len(labels)} labels, and samples does not have as many bits. "
            "Give one label per classical bit, with None for a bit that is no variable."
        ) from error
    frame = pd.DataFrame(bits, columns=labels)
    frame = frame.loc[:, frame.columns.isin(model.original_names)]
    return frame if counts is None else frame.assign(num_occurrences=counts)


def _check_bit_order(names: list[str], bit_count: int) -> None:
    """Raise if the variables' integer labels suggest another bit order than their indices do."""
    if not all(name.removeprefix("-").isdecimal() for name in names):
        return
    labels = list(map(int, names))
    index = next((k for k, label in enumerate(labels) if label != k), None)
    # Increasing labels can be bit indices themselves only if the samples have enough bits.
    if index is not None and (labels != sorted(labels) or 0 <= labels[0] <= labels[-1] < bit_count):
        raise ValueError(
            f"The bit order of samples is ambiguous, because the variable at index {index} has the "
            f"label {labels[index]}. For a circuit from build_circuit, pass its solver as "
            "converter. Otherwise pass the label that each classical bit measures, such as "
            "bit_labels=model.variables for to_ising's order, or bit_labels=range(bit_count)."
        )


def _split_runs(samples: Any) -> Iterator[Any]:
    """Yield the samples of each circuit, parameter set or job."""
    if isinstance(samples, SamplerPubResult):
        yield from _split_runs(samples.join_data())
    elif isinstance(samples, BitArray) and samples.shape:
        yield from (samples[index] for index in np.ndindex(samples.shape))
    elif isinstance(samples, PrimitiveResult) or (
        isinstance(samples, list | tuple) and all(map(_is_run, samples))
    ):
        for item in samples:
            yield from _split_runs(item)
    else:
        yield samples


def _is_run(item: Any) -> bool:
    """Return whether a list's item is a set of samples, and not a single one."""
    if isinstance(item, Mapping):  # counts, unless the keys are the labels of two variables
        return is_indexed_by_qubit(item, ["0", "1"])
    is_result = isinstance(item, BitArray | SamplerPubResult | PrimitiveResult)
    return is_result or hasattr(item, "record")


def _list_encodings(case: Case, converter: Any) -> Iterator[_Encoding]:
    """Yield each form in which this package could have given the problem to a sampler."""
    if not (
        converter is False
        or isinstance(converter, ToQubo | None)
        or hasattr(converter, "converter")
    ):
        raise TypeError(f"converter={converter!r} must be a ToQubo, or a solver that has one.")
    if isinstance(case, ProgramCase):
        models = [case.definition]
    else:
        models = [as_model(case.definition), as_model(case.get_program())]
    for model in models:
        if converter is False:
            yield _Encoding(model)
        elif converter is None:
            yield _Encoding(model)
            for default_converter in ToQubo(), ToQubo(tune=True):
                with suppress(QiskitOptimizationError):  # then it was not the one that was used
                    yield from _list_conversions(model, default_converter)
        elif isinstance(converter, ToQubo):
            yield from _list_conversions(model, converter)
        elif hasattr(converter, "convert"):  # QAOA, whose mixer can change the bits
            yield _Encoding(model, converter.convert(model))
        else:
            yield from _list_conversions(model, converter.converter)


def _list_conversions(model: Model, converter: ToQubo) -> Iterator[_Encoding]:
    if model.reduction:
        yield _Encoding(model, prepare_polynomial(converter, model))
    yield _Encoding(model, converter.prepare(model))


def _decode_samples(
    case: Case, encodings: Iterator[_Encoding], samples: Any
) -> tuple[SampleArrays, _Encoding]:
    """Decode by the encodings that fit the samples' width and labels. They must all agree."""
    matches, errors, widths = [], [], set()
    for encoding in encodings:
        try:
            matches.append((encoding.decode(samples), encoding))
        except QiskitOptimizationError as error:
            errors.append(error.message)
            widths.add(len(encoding.names))
        if matches and not (encoding.conversion or case.has_penalties):
            break  # a conversion of this width would only pass the variables through
    if not matches:
        width_text = " or ".join(map(str, sorted(widths)))
        raise ValueError(
            f"samples does not fit the problem, which has {width_text} variables or bits. "
            f"{errors[0]} If a conversion of your own was sampled, pass its ToQubo as converter. "
            "If the circuit measured further qubits, pass bit_labels."
        )
    first_x, *other_x = (arrays.x[:, : case.decision_variable_count] for arrays, _ in matches)
    if not all(np.array_equal(first_x, x) for x in other_x):
        raise ValueError(
            "samples fits several encodings of the problem, which decode it differently. Pass the "
            "ToQubo or the solver whose bits were sampled as converter, or converter=False for "
            "values of the program's own variables."
        )
    return matches[0]


def _build_record(
    case: Case,
    encodings: Iterator[_Encoding],
    samples: Any,
    device_time: float | None,
    is_bit_order_known: bool,
) -> Record:
    arrays, encoding = _decode_samples(case, encodings, samples)
    names = [*encoding.model.original_names]
    if not is_bit_order_known and is_indexed_by_qubit(samples, names):
        _check_bit_order(names, len(encoding.names))
    elif encoding.names != list(map(str, range(len(encoding.names)))):
        check_column_order(samples, encoding.names)
    counts = arrays.probability
    if not (np.isfinite(counts).all() and (counts >= 0).all() and counts.any()):
        raise ValueError("samples must have counts or probabilities >= 0, not all of them zero.")
    arrays = _merge_samples(arrays, encoding.model)
    costs = case.compute_costs(arrays)
    record: Record = {
        "outcome": str(Outcome.UNKNOWN if np.isnan(costs).all() else Outcome.FEASIBLE),
        "proved": False,
        "polished": False,
        # Probabilities do not say how many shots they came from.
        "samples": round(counts.sum()) if (counts == counts.round()).all() else None,
        "variables": arrays.x.shape[1],
        "arrays": {key: getattr(arrays, key) for key in SAMPLE_ARRAY_KEYS},
    }
    if encoding.conversion or encoding.model.binary_mask.all():
        record["logical_qubits"] = len(encoding.names)
    record["costs"], record["shares"] = compute_histogram(costs, arrays.probability)
    if hasattr(samples, "record"):
        record |= _read_sampleset_columns(samples)
    return record | ({} if device_time is None else {"device_time": device_time})


def _merge_samples(arrays: SampleArrays, model: Model) -> SampleArrays:
    """Return the distinct points that occurred, best first, with their probabilities."""
    occurs = arrays.probability > 0
    rows = np.column_stack([arrays.x, arrays.feasible])[occurs]
    rows, counts = merge_duplicate_rows(rows, arrays.probability[occurs])
    x, feasible = rows[:, :-1], rows[:, -1] > 0
    order = np.lexsort((model.compute_costs(x), ~feasible))
    x, probability = x[order], counts[order] / counts.sum()
    return SampleArrays(x, model.evaluate(x), probability, feasible[order])


def _read_sampleset_columns(sampleset: Any) -> Record:
    """Return what a QPU's ``SampleSet`` records about its job."""
    columns: Record = {"job_id": sampleset.info.get("problem_id")}
    if access_microseconds := sampleset.info.get("timing", {}).get("qpu_access_time"):
        columns["device_time"] = access_microseconds * 1e-6
    if estimated_microseconds := sampleset.info.get("estimated_access_time"):
        columns["estimated_device_time"] = estimated_microseconds * 1e-6
    if (breaks := sampleset.data_vectors.get("chain_break_fraction")) is not None:
        columns["chain_break_share"] = np.average(breaks, weights=sampleset.record.num_occurrences)
    return columns


def _compute_tolerances(model: Model, x: Array) -> FloatArray:
    """Return the violation of each constraint that counts as none, for each point."""
    magnitudes = (abs(model.constraint_matrix) @ np.abs(model.compute_terms(x)).T).T
    if model.integer_mask.all():
        return _INTEGER_TOLERANCE * magnitudes
    return _CONTINUOUS_TOLERANCE * np.maximum(magnitudes, 1)
