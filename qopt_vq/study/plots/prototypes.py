"""A plot of a prototype classifier, after Figure 1 of "Quantum-ready vector quantization"."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch
from numpy.typing import ArrayLike

from qopt_vq._utils.typing import Array, FloatArray

_GRID_SIZE = 300
_MAX_LEGEND_CLASSES = 20
_MAX_LABEL_LENGTH = 30


def plot_prototypes(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    ax: Axes | None = None,
    *,
    features: Sequence[int | str] | None = None,
) -> Axes:
    """Draw the points, the prototypes, their balls and the decision regions.

    Data of more than two features are projected on a plane through their mean. The regions are
    the model's predictions on that plane, so a point far from it may lie on another colour and
    still be classified correctly. A ring marks the points that the model really gets wrong.

    Args:
        model: a fitted ``SetCoverClassifier`` or ``PPNNClassifier`` whose metric is not
            precomputed.
        X: the points to show, of shape (N, features). They need not be the training set.
        y: their labels.
        ax: the Matplotlib axes to draw on, which are also returned. None creates a new figure.
        features: two features, by name or position, that span the plane. By default, the first two
            principal components.
    """
    predicted = model.predict(X)
    if model.prototypes_ is None:
        raise ValueError(
            'A model with metric="precomputed" has no coordinates to draw. Fit one on features.'
        )
    points, labels = np.asarray(X, dtype=float), np.asarray(y)
    if labels.shape != (len(points),):
        raise ValueError(f"y has shape {labels.shape}, but X has {len(points)} rows.")
    feature_names = getattr(model, "feature_names_in_", None)
    origin, basis, axis_names = _choose_projection_plane(points, feature_names, features)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(8, 5), layout="constrained")[1]

    classes = pd.Index(pd.unique(np.concatenate([model.classes_, labels])), tupleize_cols=False)
    colours = _make_palette(len(classes))
    projected_points, projected_prototypes = (
        (points - origin) @ basis,
        (model.prototypes_ - origin) @ basis,
    )
    prototype_classes = classes.get_indexer(model.prototype_labels_)
    radius = getattr(model, "radius_", 0.0) if len(projected_prototypes) else 0.0
    is_euclidean = radius > 0 and model.metric in ("euclidean", "l2")

    drawn_radius = radius if is_euclidean else 0.0
    bounding_points = np.vstack(
        [projected_points, projected_prototypes - drawn_radius, projected_prototypes + drawn_radius]
    )
    span = np.ptp(bounding_points, axis=0)
    margin = 0.05 * np.where(span > 0, span, span.max() or 1.0)
    low, high = bounding_points.min(axis=0) - margin, bounding_points.max(axis=0) + margin
    grid_x, grid_y = np.linspace(low, high, _GRID_SIZE).T
    grid = np.dstack(np.meshgrid(grid_x, grid_y))
    regions, min_distance_grids = _predict_on_grid(
        model, grid, origin, basis, feature_names, radius > 0 and not is_euclidean
    )
    extent = low[0], high[0], low[1], high[1]
    # Circles look round only on equal scales, which would squash data of very unequal spread.
    aspect = "equal" if max(high - low) < 4 * min(high - low) else "auto"
    image = colours[classes.get_indexer(regions)].reshape(_GRID_SIZE, _GRID_SIZE, 4)
    ax.imshow(image, extent=extent, origin="lower", alpha=0.15, aspect=aspect)  # type: ignore[arg-type]

    if is_euclidean:
        balls = [Circle(centre, radius) for centre in projected_prototypes]
        ball_alpha = float(
            np.clip(20 / len(balls), 0.06, 0.6)
        )  # or many balls would hide the points
        ax.add_collection(
            PatchCollection(
                balls, fc="none", ec=colours[prototype_classes], lw=0.8, alpha=ball_alpha
            )
        )
    for label, min_distances in min_distance_grids:
        if min_distances.min() < radius < min_distances.max():
            colour = colours[classes.get_indexer([label])]
            ax.contour(grid_x, grid_y, min_distances, [radius], colors=colour, linewidths=0.8)
    marker_size = float(np.clip(3000 / len(points), 3, 18))
    misclassified = predicted != labels
    ax.scatter(
        projected_points[:, 0],
        projected_points[:, 1],
        s=marker_size,
        c=colours[classes.get_indexer(labels)],
        linewidths=0,
    )
    ax.scatter(
        projected_points[misclassified, 0],
        projected_points[misclassified, 1],
        s=3.5 * marker_size,
        fc="none",
        ec="k",
        lw=0.6,
    )
    star_size = float(np.clip(5000 / max(len(projected_prototypes), 1), 30, 200))
    ax.scatter(
        projected_prototypes[:, 0],
        projected_prototypes[:, 1],
        s=star_size,
        c=colours[prototype_classes],
        marker="*",
        ec="k",
        lw=star_size / 250,
    )

    ax.set(xlim=extent[:2], ylim=extent[2:])
    ax.set_xlabel(axis_names[0], parse_math=False)
    ax.set_ylabel(axis_names[1], parse_math=False)
    method = f"Set cover, radius {model.radius_:.3g}" if hasattr(model, "radius_") else "p-PNN"
    ax.set_title(
        f"{method}: {len(projected_prototypes)} prototypes, {1 - misclassified.mean():.1%} correct"
    )
    _add_legend(ax, classes, colours, radius > 0, misclassified.any(), points.shape[1] > 2)
    return ax


def _choose_projection_plane(
    points: FloatArray, names: Array | None, features: Sequence[int | str] | None
) -> tuple[FloatArray, FloatArray, list[str]]:
    """Return the plane's origin, its two axes as columns, and their names."""
    feature_count = points.shape[1]
    feature_names = (
        [f"feature {k}" for k in range(feature_count)] if names is None else names.tolist()
    )
    mean = points.mean(axis=0)
    if features is None and feature_count > 2:
        variances, vectors = np.linalg.eigh((points - mean).T @ (points - mean))
        variance_fractions = variances[::-1] / (variances.sum() or 1.0)
        titles = [
            f"principal axis {k + 1} ({variance_fractions[k]:.0%} of variance)" for k in (0, 1)
        ]
        return mean, vectors[:, :-3:-1], titles
    if features is None and feature_count == 1:
        return np.zeros(1), np.eye(1, 2), [_truncate_label(feature_names[0]), "(no second feature)"]
    pair = [
        feature_names.index(f) if f in feature_names else f
        for f in ((0, 1) if features is None else features)
    ]
    if len(pair) != 2 or pair[0] == pair[1] or not all(k in range(feature_count) for k in pair):
        raise ValueError(
            f"features={features!r} must be two different features, by index below "
            f"{feature_count} or by name from {feature_names[:20]}."
        )
    feature_indices = np.array(pair, int)
    basis = (np.arange(feature_count)[:, None] == feature_indices).astype(float)
    return (
        mean * ~basis.any(axis=1),
        basis,
        [_truncate_label(feature_names[k], 2 * _MAX_LABEL_LENGTH) for k in feature_indices],
    )


def _predict_on_grid(
    model: Any,
    grid: FloatArray,
    origin: FloatArray,
    basis: FloatArray,
    names: Array | None,
    with_distances: bool,
) -> tuple[Array, list[tuple[Any, FloatArray]]]:
    """Return the predictions on the grid, and each class's minimum dissimilarity if requested."""
    prototype_classes, labels = pd.factorize(model.prototype_labels_)
    predictions, min_distances = [], []
    for grid_rows in np.array_split(grid, 30):
        points = origin + grid_rows.reshape(-1, 2) @ basis.T
        queries = points if names is None else pd.DataFrame(points, columns=names)
        predictions.append(model.predict(queries))
        if with_distances:
            distances = model.dissimilarities(queries)
            min_distances.append(
                [distances[:, prototype_classes == k].min(axis=1) for k in range(len(labels))]
            )
    min_distance_grids = (
        zip(labels, np.hstack(min_distances).reshape(-1, _GRID_SIZE, _GRID_SIZE), strict=True)
        if min_distances
        else []
    )
    return np.concatenate(predictions), list(min_distance_grids)


def _make_palette(class_count: int) -> FloatArray:
    if class_count <= 10:
        return to_rgba_array(colormaps["tab10"](np.arange(class_count)))
    return to_rgba_array(colormaps["turbo"](np.linspace(0.03, 0.97, class_count)))


def _add_legend(
    ax: Axes,
    classes: pd.Index,
    colours: FloatArray,
    has_balls: bool,
    has_errors: bool,
    is_projection: bool,
) -> None:
    def make_marker(shape: str, face: Any, edge: Any, size: float) -> Line2D:
        return Line2D([], [], ls="none", marker=shape, mfc=face, mec=edge, ms=size)

    listed_classes = zip(classes[:_MAX_LEGEND_CLASSES], colours, strict=False)
    entries: list[tuple[Artist, str]] = [
        (make_marker("o", colour, colour, 5), _truncate_label(label))
        for label, colour in listed_classes
    ]
    if len(classes) > _MAX_LEGEND_CLASSES:
        entries.append(
            (make_marker("", "none", "none", 0), f"{len(classes) - len(entries)} more classes")
        )
    entries.append((make_marker("*", "silver", "k", 12), "prototype"))
    if has_balls:
        entries.append((Line2D([], [], color="grey", lw=0.8), "ball boundary"))
    if has_errors:
        entries.append((make_marker("o", "none", "k", 7), "misclassified"))
    region = "decision region\nin this plane" if is_projection else "decision region"
    entries.append((Patch(color="grey", alpha=0.25, lw=0), region))
    legend = ax.legend(
        [handle for handle, _ in entries],
        [""] * len(entries),
        loc="center left",
        bbox_to_anchor=(1.02, 0.5),
        frameon=False,
        fontsize="small" if len(entries) < 18 else "x-small",
    )
    # Set afterwards, as Matplotlib hides a label that starts with "_" and typesets "$…$".
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label, parse_math=False)


def _truncate_label(label: Any, limit: int = _MAX_LABEL_LENGTH) -> str:
    text = " ".join(str(label).split())
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
