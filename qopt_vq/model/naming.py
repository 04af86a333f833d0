"""Default and unique names for variables and constraints."""

from collections.abc import Collection, Iterable, Sequence


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Return the names, with a suffix "#2", "#3" … on each that repeats an earlier one."""
    result = list(names)
    used_names = set(result)
    if len(used_names) == len(result):
        return result
    next_suffix: dict[str, int] = {}
    for index, name in enumerate(result):
        if name in next_suffix:
            while (candidate := f"{name}#{next_suffix[name]}") in used_names:
                next_suffix[name] += 1
            result[index] = candidate
            used_names.add(candidate)
        next_suffix.setdefault(name, 2)
    return result


def fill_default_names(
    names: Sequence[str | None], prefix: str, existing_names: Collection[str] = ()
) -> list[str]:
    """Replace empty names as Qiskit does: ``prefix`` and the index, or the next unused number."""
    if len(given_names := list(filter(None, names))) == len(names):
        return given_names
    result, used_names, number = list[str](), set(names), 0
    for index, name in enumerate(names, len(existing_names)):
        if not name:
            number = max(number, index)
            while f"{prefix}{number}" in used_names or f"{prefix}{number}" in existing_names:
                number += 1
            name, number = f"{prefix}{number}", number + 1
        result.append(name)
    return result
