"""Plans every group of rows, and splits or refines groups until no column's tail loses too much."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, IntArray
from qopt_vq.compression.arrays.scaler import Scaler
from qopt_vq.compression.codebook.whitening import Refinement, compute_error_weights
from qopt_vq.compression.metrics.accumulators import add_optional
from qopt_vq.compression.metrics.guarantee import CONDITIONAL_LOSS_FACTOR, SECONDARY_LOSS_FACTOR
from qopt_vq.compression.metrics.tails import ErrorLimit, TailLoss
from qopt_vq.compression.preprocessing.partitioning import RowPartitioner
from qopt_vq.compression.preprocessing.row_group import RowGroup
from qopt_vq.compression.preprocessing.transforms import ResolvedTail

from .audit import fit_group_preprocessor
from .options import Target
from .planner import EncodingPlanner
from .planning_task import PlanningTask

TAIL_MARGIN = 0.9  # of the limit, so that the final check on the stored rows passes
SAMPLED_TAIL_MARGIN = 0.7  # if the tails of a sample represent those of more rows
REFINEMENT_MARGIN = 1.3  # on the required factor, so that one refinement is likely to suffice
MAX_REFINEMENTS = 3  # of a group's directions. Afterwards its error is lowered in all of them
MAX_REFINEMENT_FACTOR = 256
MIN_PROXY_CORRELATION = 0.99  # of a tail's worst direction with the tail's own column
RETRY_FAILURE_FRACTION = 0.1  # of the rows over an error limit, for which no other code meets it
MAX_LIMITED_FRACTION = 1 / 3  # of a tail's rows; with more, retries fail far more often
TIE_TOLERANCE = 1e-6  # the relative difference below which two rows' losses count as equal
MAX_ROUNDS, MAX_ADDED_GROUPS = 16, 32  # afterwards the rows that fail are stored exactly
SAMPLED_UNION_TOLERANCE = 8  # times max_loss; a few sampled rows of a group overstate its loss
PART_OVERHEAD_BITS = 800  # a part's description and preprocessing, in addition to its decoder


@dataclass(frozen=True, eq=False)
class _PlannedGroup:
    """A group with its planner, and its rows of the sample on which the tails are measured."""

    task: PlanningTask
    planner: EncodingPlanner
    sample_offsets: IntArray
    sample: Array
    is_group_sample: bool
    kept_mask: BoolArray

    @cached_property
    def result(self) -> tuple[Array, BoolArray]:
        """The decoded form of ``sample``, and a mask of its outlier rows."""
        plan = self.planner.plan
        if plan is None or not len(self.sample):
            return self.sample, np.zeros(len(self.sample), bool)
        encoder = plan.encoder
        encoded_rows = encoder.encode_rows(
            encoder.preprocessor.transform(self.sample),
            plan.codes if self.is_group_sample else None,
        )
        outlier_mask = encoder.find_outliers(encoded_rows)
        return encoded_rows.restore_exact_rows(outlier_mask | self.kept_mask), outlier_mask

    @property
    def model_bits(self) -> int:
        decoder = self.planner.plan and self.planner.plan.encoder.part.decoder
        return 8 * len(decoder.pack()) + PART_OVERHEAD_BITS if decoder else 0

    @property
    def retry_failure_fraction(self) -> float:
        decoder = self.planner.plan and self.planner.plan.encoder.part.decoder
        return RETRY_FAILURE_FRACTION if decoder and decoder.is_row_independent else 1

    @property
    def can_refine_directions(self) -> bool:
        """Whether single directions can be made finer, which needs a dense whitening."""
        plan = self.planner.plan
        is_sparse = plan is not None and plan.encoder.preprocessor.metric.directions.bound
        return not is_sparse and len(self.task.refinements) < MAX_REFINEMENTS

    def estimate_refinement_bits(self, refinement: Refinement) -> float:
        """Estimate how many bits ``refinement`` adds to the group's codes."""
        assert self.planner.plan is not None
        encoder, refinements = self.planner.plan.encoder, [*self.task.refinements, refinement]
        rows, coded_mask = self.task.group.sample, encoder.part.coded_mask
        log_ratio = np.log2(refinement.factors.max())
        if self.can_refine_directions:
            values = encoder.preprocessor.transform(rows).imputed[:, coded_mask]
            scaler = Scaler.fit(values)
            factor = np.linalg.qr(scaler(values), mode="r")
            refinements = [replace(r, directions=r.directions[coded_mask]) for r in refinements]
            before, after = (
                np.trace(compute_error_weights(factor, scaler.scale, applied))
                for applied in (refinements[:-1], refinements)
            )
            log_ratio = np.log2(after / before)
        return float(log_ratio / 2 * self.task.group.row_count * coded_mask.sum())

    def estimate_split_bits(self, strata: Sequence[RowGroup]) -> float:
        """Estimate the size of the additional models, and of each row's part index."""
        counts = np.array([stratum.row_count for stratum in strata])
        return float((len(strata) - 1) * self.model_bits - counts @ np.log2(counts / counts.sum()))

    def create_refined_task(self, refinement: Refinement) -> PlanningTask:
        task = self.task
        if self.can_refine_directions:
            plan = self.planner.plan
            return replace(
                task,
                refinements=[*task.refinements, refinement],
                allows_transforms=bool(plan and plan.encoder.part.column_transforms),
            )
        target = Target("max_loss", task.options.target.value / float(refinement.factors.max()))
        return replace(task, options=replace(task.options, target=target))


class GroupPlanner:
    """Finds the groups of an array's rows and a plan for each.

    A tail that is a union of groups loses at most ``max_loss``, as each of them does. So a split
    at a tail's threshold protects that tail for good. Where it is cheaper, a group's code is made
    finer in the tails' narrow directions instead.
    """

    def __init__(
        self,
        partitioner: RowPartitioner,
        create_task: Callable[[RowGroup], PlanningTask],
        exact_columns: IntArray,
        kept_indices: IntArray,
    ) -> None:
        self._partitioner, self._create_task = partitioner, create_task
        self._exact_columns, self._kept_indices = exact_columns, kept_indices
        self._root_task = create_task(partitioner.root)
        self._is_sampled = len(partitioner.reference_indices) < partitioner.root.row_count
        margin = SAMPLED_TAIL_MARGIN if self._is_sampled else TAIL_MARGIN
        self._loss_limit = margin * CONDITIONAL_LOSS_FACTOR * self._root_task.options.target.value

    def plan_groups(self) -> tuple[list[RowGroup], list[EncodingPlanner]]:
        """Return the groups and their planners."""
        partitioner = self._partitioner
        if not self._root_task.enforces_guarantee:
            return [partitioner.root], [EncodingPlanner(self._root_task, self._exact_columns)]
        label_groups = list(partitioner.split_by_labels())
        groups = [
            self._plan_group(self._create_task(group))
            for label_group in label_groups
            for group in partitioner.split_burn_in(label_group)
        ]
        max_group_count = len(groups) + MAX_ADDED_GROUPS
        for _ in range(MAX_ROUNDS):
            if len(groups) > max_group_count or not (failures := self._find_failures(groups)):
                break
            tasks = (
                self._resolve_tails(groups, failures)
                or self._limit_errors(groups, failures)
                or self._choose_repair(groups, failures)
            )
            groups = [planned for planned in groups if planned not in tasks]
            groups += [self._plan_group(task) for new_tasks in tasks.values() for task in new_tasks]
        # The writer can repair a tail row by row only if it measures all rows.
        while self._is_sampled and (failures := self._find_failures(groups, TAIL_MARGIN)):
            groups = self._store_exactly(groups, self._select_groups(groups, failures[0])[-1])
        for label_group in label_groups:
            while planned := self._find_union_failure(label_group, groups):
                groups = self._store_exactly(groups, planned)
        return [planned.task.group for planned in groups], [planned.planner for planned in groups]

    def _find_failures(
        self, groups: Sequence[_PlannedGroup], margin: float | None = None
    ) -> list[TailLoss]:
        if not self._partitioner.tail_metric.has_tails:
            return []
        decoded = np.empty_like(self._partitioner.reference_sample)
        for planned in groups:
            decoded[planned.sample_offsets] = planned.result[0]
        max_loss = self._root_task.options.target.value
        limit = margin * CONDITIONAL_LOSS_FACTOR * max_loss if margin else self._loss_limit
        losses = self._partitioner.tail_metric.compute_losses(decoded)
        return [loss for loss in losses if loss.loss > limit]

    def _find_union_failure(
        self, label_group: RowGroup, groups: Sequence[_PlannedGroup]
    ) -> _PlannedGroup | None:
        """Measure a split group as ``verify`` will. If it fails, return its worst subgroup.

        A direction may be rounding noise in a subgroup, and so unprotected, but not in the union.
        """
        members = [planned for planned in groups if label_group in planned.task.group.lineage]
        plans = [planned.planner.plan for planned in members if planned.planner.plan]
        metrics = [plan.encoder.preprocessor.metric for plan in plans]
        if len(members) < 2 or not plans or any(metric.directions.bound for metric in metrics):
            return None
        coded_mask = np.any([metric.coded_mask for metric in metrics], axis=0)
        if not (preprocessor := fit_group_preprocessor(label_group, coded_mask, None)):
            return None
        layout, metric = self._partitioner.layout, preprocessor.metric
        total, mean_errors = None, dict[_PlannedGroup, float]()
        for planned in filter(lambda planned: len(planned.sample), members):
            (decoded, outlier_mask), rows = planned.result, preprocessor.transform(planned.sample)
            times = layout.get_time_indices(
                self._partitioner.reference_indices[planned.sample_offsets]
            )
            rows = replace(rows, inlier_mask=rows.inlier_mask | ~outlier_mask)
            last_half_mask = times >= label_group.midpoint_time
            total = add_optional(total, metric.accumulate_errors(rows, decoded, last_half_mask))
            errors = np.nan_to_num(metric.directions.compute_errors(planned.sample, decoded))
            if planned.planner.plan:
                whitened = metric.directions.whiten(errors.clip(-1e50, 1e50))
                mean_errors[planned] = float(np.mean(np.sum(whitened**2, axis=1)))
        if total is None or not mean_errors:
            return None
        losses, limit = metric.compute_losses(total), self._root_task.options.target.value
        limit *= SAMPLED_UNION_TOLERANCE if self._is_sampled else 1
        if max(losses.direction, losses.last_half / SECONDARY_LOSS_FACTOR) <= limit:
            return None
        return max(mean_errors, key=mean_errors.__getitem__)

    def _store_exactly(
        self, groups: Sequence[_PlannedGroup], planned: _PlannedGroup
    ) -> list[_PlannedGroup]:
        all_columns = np.arange(planned.sample.shape[1])
        exact = replace(planned, planner=EncodingPlanner(planned.task, all_columns))
        return [exact if other is planned else other for other in groups]

    def _plan_group(self, task: PlanningTask) -> _PlannedGroup:
        indices, group = self._partitioner.reference_indices, task.group
        offsets = np.arange(len(indices))
        if group.row_indices is not None:
            offsets = np.flatnonzero(np.isin(indices, group.row_indices))
        return _PlannedGroup(
            task,
            EncodingPlanner(task, self._exact_columns),
            sample_offsets=offsets,
            sample=self._partitioner.reference_sample[offsets],
            is_group_sample=np.array_equal(indices[offsets], group.sample_indices),
            kept_mask=np.isin(indices[offsets], self._kept_indices),
        )

    def _resolve_tails(
        self, groups: Sequence[_PlannedGroup], failures: Sequence[TailLoss]
    ) -> dict[_PlannedGroup, list[PlanningTask]]:
        """Return new tasks for the tails that fail only because their own column is too coarse.

        A transform of that column is far cheaper than a split. It is tried once for each tail.
        """
        tasks: dict[_PlannedGroup, PlanningTask] = {}
        for loss in failures:
            rows = self._partitioner.reference_sample[loss.row_indices]
            tail_column_values, used_mask = rows[:, loss.tail.column], loss.directions[:, -1] != 0
            with np.errstate(all="ignore"):
                projections = rows[:, used_mask] @ loss.directions[used_mask, -1]
                correlation = np.corrcoef(tail_column_values, projections)[0, 1]
            if not abs(correlation) > MIN_PROXY_CORRELATION:
                continue
            deviation = float(tail_column_values.std(dtype=float))
            # Errors that are uniform up to the maximum use half of the limit.
            request = ResolvedTail(
                loss.tail,
                deviation=deviation * np.sqrt(CONDITIONAL_LOSS_FACTOR / 6),
                max_error=deviation * np.sqrt(1.5 * self._loss_limit),
            )
            for planned in self._select_groups(groups, loss):
                task = tasks.get(planned, planned.task)
                if all(resolved.tail is not loss.tail for resolved in task.resolved_tails):
                    resolved_tails = [*task.resolved_tails, request]
                    tasks[planned] = replace(
                        task, resolved_tails=resolved_tails, allows_transforms=True
                    )
        return {planned: [task] for planned, task in tasks.items()}

    def _limit_errors(
        self, groups: Sequence[_PlannedGroup], failures: Sequence[TailLoss]
    ) -> dict[_PlannedGroup, list[PlanningTask]]:
        """Return new tasks for the tails whose loss comes from so few rows that no split pays."""
        tasks: dict[_PlannedGroup, PlanningTask] = {}
        row_bits = 8 * self._partitioner.reference_sample[0].nbytes
        for loss in failures:
            # A row that is encoded again ends at a third of the limit on average.
            row_losses, tail = np.sort(loss.row_losses), loss.tail
            excess_counts = np.arange(len(row_losses))[::-1]
            totals = np.cumsum(row_losses) + excess_counts * row_losses / 3
            index = max(int(np.searchsorted(totals, self._loss_limit / REFINEMENT_MARGIN)) - 1, 0)
            # Repeated rows have equal losses, and a limit at that value would change none of them.
            if excess_counts[index]:
                is_lower = row_losses < row_losses[index + 1] * (1 - TIE_TOLERANCE)
                index = max(int(is_lower.sum()) - 1, 0)
            selected = self._select_groups(groups, loss)
            exact_count = excess_counts[index] * max(
                planned.retry_failure_fraction for planned in selected
            )
            is_cheap = exact_count * row_bits < sum(planned.model_bits for planned in selected)
            is_cheap &= excess_counts[index] <= MAX_LIMITED_FRACTION * len(row_losses)
            if not is_cheap or np.any(loss.direction_losses[:-1] > self._loss_limit):
                if loss is failures[0]:  # its repair may well repair the others too
                    break
                continue
            limit = ErrorLimit(
                tail.column, tail.sign, tail.threshold, loss.directions[:, -1], row_losses[index]
            )
            for planned in selected:
                task = tasks.get(planned, planned.task)
                tasks[planned] = replace(task, error_limits=[*task.error_limits, limit])
        return {planned: [task] for planned, task in tasks.items()}

    def _choose_repair(
        self, groups: Sequence[_PlannedGroup], failures: Sequence[TailLoss]
    ) -> dict[_PlannedGroup, list[PlanningTask]]:
        """Return the tasks that replace some groups: a split at the worst tail, or refinements."""
        sides = [(loss.tail.column, loss.tail.sign) for loss in failures]
        tails = [loss.tail for loss, side in zip(failures, sides, strict=True) if side == sides[0]]
        strata = {
            planned: self._partitioner.split_by_tails(planned.task.group, tails)
            for planned in self._select_groups(groups, failures[0])
        }
        strata = {planned: subgroups for planned, subgroups in strata.items() if len(subgroups) > 1}
        split_bits = sum(planned.estimate_split_bits(strata[planned]) for planned in strata)
        # The refinements repair all tails, whereas other columns may need further splits.
        split_bits *= np.sqrt(len(set(sides)))
        refinements = self._find_refinements(groups, failures)
        if strata and (
            failures[0].loss > MAX_REFINEMENT_FACTOR * self._loss_limit
            or split_bits
            < sum(key.estimate_refinement_bits(refinements[key]) for key in refinements)
        ):
            return {
                key: [
                    replace(
                        self._create_task(group),
                        resolved_tails=key.task.resolved_tails,
                        error_limits=key.task.error_limits,
                    )
                    for group in strata[key]
                ]
                for key in strata
            }
        return {key: [key.create_refined_task(refinements[key])] for key in refinements}

    def _find_refinements(
        self, groups: Sequence[_PlannedGroup], failures: Sequence[TailLoss]
    ) -> dict[_PlannedGroup, Refinement]:
        failures_by_group: dict[_PlannedGroup, list[TailLoss]] = {}
        for loss in failures:
            for planned in self._select_groups(groups, loss):
                failures_by_group.setdefault(planned, []).append(loss)
        refinements = {}
        for planned, losses in failures_by_group.items():
            factors = np.concatenate([loss.direction_losses for loss in losses])
            factors = (factors * REFINEMENT_MARGIN / self._loss_limit).clip(
                0, MAX_REFINEMENT_FACTOR
            )
            order = np.argsort(-factors, kind="stable")[: np.count_nonzero(factors > 1)]
            directions = np.hstack([loss.directions for loss in losses])
            refinements[planned] = Refinement(directions[:, order], factors[order])
        return refinements

    def _select_groups(
        self, groups: Sequence[_PlannedGroup], loss: TailLoss
    ) -> list[_PlannedGroup]:
        """Return the fewest groups without which ``loss`` is far below the limit."""
        row_losses = np.zeros(len(self._partitioner.reference_indices))
        row_losses[loss.row_indices] = loss.row_losses
        group_losses = np.array([row_losses[planned.sample_offsets].sum() for planned in groups])
        order = np.argsort(group_losses, kind="stable")
        return [
            groups[index] for index in order[np.cumsum(group_losses[order]) > self._loss_limit / 4]
        ]
