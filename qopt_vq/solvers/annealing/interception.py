"""Intercepting the jobs that a stack of dimod composites submits to its innermost sampler.

A composite has no public way to replace its child. So a call runs on shallow copies of the
composites, whose innermost child is a proxy. The user's objects never refer to that proxy.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dimod

type SampleFunction = Callable[..., dimod.SampleSet]


class _SamplerProxy(dimod.Sampler):
    """Forwards ``sample`` to a function, and every other attribute to the wrapped sampler."""

    def __init__(self, sampler: dimod.Sampler, sample: SampleFunction) -> None:
        self._wrapped, self._sample_function = sampler, sample

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("_wrapped"), name)

    @property
    def parameters(self) -> dict[str, Any]:
        return self._wrapped.parameters

    @property
    def properties(self) -> dict[str, Any]:
        return self._wrapped.properties

    def sample(self, bqm: dimod.BQM, **parameters: Any) -> dimod.SampleSet:
        return self._sample_function(bqm, **parameters)


@dimod.Structured.register
class _StructuredSamplerProxy(_SamplerProxy):
    """The proxy of a structured sampler, for composites that test their child's type."""


@contextmanager
def intercept_jobs(stack: Sequence[Any], sample: SampleFunction) -> Iterator[dimod.Sampler]:
    """Yield an equivalent of ``stack[0]`` that calls ``sample`` in place of ``stack[-1].sample``.

    An attribute that a composite assigns during the call, such as the embedding of a
    ``LazyFixedEmbeddingComposite``, is assigned on the original too, as in a direct call.
    """
    is_structured = isinstance(stack[-1], dimod.Structured)
    proxy = (_StructuredSamplerProxy if is_structured else _SamplerProxy)(stack[-1], sample)
    composites = stack[:-1]
    copies = [object.__new__(type(composite)) for composite in composites]
    pairs = list(zip(stack, [*copies, proxy], strict=True))
    copy_by_id = {id(original): copied for original, copied in pairs}
    original_by_id = {id(copied): original for original, copied in pairs}
    snapshots = [
        {name: _replace_samplers(value, copy_by_id) for name, value in vars(composite).items()}
        for composite in composites
    ]
    for copied, snapshot in zip(copies, snapshots, strict=True):
        vars(copied).update(snapshot)
    try:
        yield pairs[0][1]
    finally:
        for original, copied, snapshot in zip(composites, copies, snapshots, strict=True):
            for name, value in vars(copied).items():
                if name not in snapshot or value is not snapshot[name]:
                    vars(original)[name] = _replace_samplers(value, original_by_id)


def _replace_samplers(value: Any, replacement_by_id: dict[int, Any]) -> Any:
    """Replace a sampler, or those in a list or tuple. Any other value is returned uncopied."""
    if type(value) in (list, tuple) and any(id(item) in replacement_by_id for item in value):
        return type(value)(replacement_by_id.get(id(item), item) for item in value)
    return replacement_by_id.get(id(value), value)
