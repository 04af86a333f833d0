"""Runs on disk: a JSON file for each, beside its samples (.npz) and job IDs (.jobs.json)."""

import json
import os
import zlib
from collections import UserDict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from qopt_vq._utils.atomic_write import atomic_path


@dataclass(frozen=True)
class Key:
    """Identifies a record, or a part of what determines one.

    Attributes:
        current: the value from which a record's file name is derived.
        version1: the values that release 0.2.0 may have used instead.
        defaults: the default arguments that ``current`` omits.
    """

    current: Any
    version1: tuple[Any, ...]
    defaults: Mapping[str, str] = field(default_factory=dict, compare=False)


def combine_keys(*parts: Any) -> Key:
    """Return the hash of several keys and plain values."""
    keys = [part if isinstance(part, Key) else Key(part, (part,)) for part in parts]

    def compute_digest(values: Iterable[Any]) -> str:
        return sha256(repr(tuple(values)).encode()).hexdigest()[:32]

    return Key(
        current=compute_digest([key.current for key in keys]),
        version1=tuple(map(compute_digest, product(*(key.version1 for key in keys)))),
        defaults={name: value for key in keys for name, value in key.defaults.items()},
    )


class JobIdStore(UserDict[str, str]):
    """The IDs of one run's jobs. Each is on disk before the run waits for that job."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        with suppress(FileNotFoundError, ValueError):
            self.data = json.loads(path.read_text())

    def __setitem__(self, key: str, job_id: str) -> None:
        self.data[key] = job_id
        with atomic_path(self._path) as temporary_path:
            temporary_path.write_text(json.dumps(self.data))


class Checkpoint:
    """Records by key. If ``directory`` is None, nothing is stored."""

    def __init__(self, directory: str | os.PathLike[str] | None) -> None:
        self._directory = None if directory is None else Path(directory)
        if self._directory:
            self._directory.mkdir(parents=True, exist_ok=True)

    def load(self, key: Key, with_samples: bool = False) -> dict[str, Any] | None:
        """Return a record, or None if it is missing, corrupt or made under other defaults."""
        if not self._directory:
            return None
        for stem in key.current, *key.version1:
            if record := _read_record(self._directory / stem, with_samples):
                stored = record.pop("defaults", {})
                if all(stored.get(name, value) == value for name, value in key.defaults.items()):
                    return record
        return None

    def open_job_ids(self, key: Key) -> JobIdStore | None:
        """Return the stored job IDs of a run, or None without a directory."""
        if not self._directory:
            return None
        return JobIdStore(self._directory.resolve() / f"{key.current}.jobs.json")

    def save(self, key: Key, record: dict[str, Any]) -> None:
        """Store a record with its samples, so that requesting them later repeats no paid run."""
        if self._directory:
            values = record | {"defaults": key.defaults}
            if arrays := values.pop("arrays", None):
                np.savez_compressed(self._directory / f"{key.current}.npz", **arrays)
            text = json.dumps(values, default=lambda value: value.tolist())
            (self._directory / f"{key.current}.json").write_text(text)


def _read_record(stem: Path, with_samples: bool) -> dict[str, Any] | None:
    try:
        record = json.loads(stem.with_suffix(".json").read_text())
        if with_samples and "outcome" in record and "expectation" not in record:
            with stem.with_suffix(".npz").open("rb") as file:
                record["arrays"] = dict(np.load(file))
    except FileNotFoundError, ValueError, EOFError, NotImplementedError, BadZipFile, zlib.error:
        return None
    return record
