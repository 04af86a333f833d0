"""Uniform random sampling, the baseline that any sampler must outperform."""

import copy
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.validation import check_count
from qopt_vq.converters import Conversion, Qubo, ToQubo
from qopt_vq.model.model import Model

from .base import QuboOptimizer, Samples
from .traits import Traits


@dataclass(frozen=True)
class RandomSamplingDetails:
    """The ``details`` of a result from ``RandomOptimizer``."""

    shots: int

    def columns(self) -> dict[str, Any]:
        """Return this run's columns of a study table."""
        return {"samples": self.shots}


class RandomOptimizer(QuboOptimizer):
    """Draw the QUBO's bits uniformly, independently of its energies.

    It gets the same presolve and encoding as other samplers, so it shows what those alone achieve.

    Args:
        shots: the number of samples.
        seed: the random seed, or None for new samples on each call.
        polish: whether to repair and improve each sample by classical local search. This is the
            baseline for any other solver with ``polish=True``.
        converter: the ``ToQubo`` that chooses the bits. None uses the default presolve and
            encoding. Penalties are tuned only if the program has no exact QUBO, because they change
            no sample.
    """

    _initial_solution_hint = (
        "Uniform samples depend on no starting point. Omit it, or use LocalSearchOptimizer."
    )

    def __init__(
        self,
        shots: int = 1024,
        seed: int | None = 0,
        *,
        polish: bool = False,
        converter: ToQubo | None = None,
    ) -> None:
        super().__init__(converter, polish)
        check_count("shots", shots)
        if seed is not None:
            check_count("seed", seed, 0)
        self.shots, self.seed = shots, seed

    @property
    def traits(self) -> Traits:
        return Traits(samples=True)

    def _prepare_conversion(self, model: Model) -> Conversion:
        """Tune only if there is no exact QUBO: tuning takes time and changes no sample."""
        untuned_converter = copy.copy(self.converter)
        untuned_converter.tune = False
        with suppress(QiskitOptimizationError):
            conversion = untuned_converter.prepare(model)
            conversion.check_size()
            return conversion
        return super()._prepare_conversion(model)

    def _sample(self, qubo: Qubo) -> Samples:
        shape = self.shots, qubo.num_variables
        bits = np.random.default_rng(self.seed).integers(2, size=shape, dtype=np.uint8)
        return Samples(
            bits, np.full(self.shots, 1 / self.shots), details=RandomSamplingDetails(self.shots)
        )
