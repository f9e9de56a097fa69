"""The state of `weigh` and its transitions. This module has no dependency on the widgets."""

import itertools
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from tomlkit.exceptions import TOMLKitError

from mcdm_bc.api.criteria import check_toml_output
from mcdm_bc.api.ranking import emit_ranking_warnings, list_ranking_inputs, open_source
from mcdm_bc.api.ranking_options import AnyCriteria, Rankable, RankingOptions, open_matrix
from mcdm_bc.arrays import round_significant
from mcdm_bc.decision import (
    DEFAULT_TERMS,
    Criteria,
    FuzzyNumber,
    format_ranking_toml,
    list_builtin_files,
    load_criteria,
)
from mcdm_bc.decision.criteria_editing import flatten_criteria, update_criteria_toml, update_cutoff
from mcdm_bc.decision.criteria_spec import Requirement, parse_spec
from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.exceptions import DiagnosticError, InputError
from mcdm_bc.io.cells import convert_to_utf8
from mcdm_bc.io.files import expand_path, is_file, write_file
from mcdm_bc.io.outputs import OutputKind, write_output
from mcdm_bc.presentation.formatting import get_file_name
from mcdm_bc.runs import SourcedMatrix, SourcedRanking
from mcdm_bc.runs.run import resolve_threshold_rules

_STEPS_PER_TOTAL_WEIGHT = 50  # the step size is the sum of the saved weights divided by this
_MAX_UNDO_STEPS = 100
_MIN_BUILTIN_CRITERIA = 2  # a built-in file applies if the matrix has this many of its criteria

type FileStates = Mapping[Path, bytes | None]


@dataclass(frozen=True, eq=False)
class Draft:
    """An open criteria file, with its `saved_ranking` and the `ranking` after any unsaved edits.

    Every transition returns a new draft, or raises `DiagnosticError`.
    """

    name: str
    options: RankingOptions
    saved_ranking: SourcedRanking
    ranking: SourcedRanking
    file_states: FileStates = field(default_factory=dict)  # of the watched files, when last read
    toml_path: Path | None = None  # None unless the draft is a custom TOML file
    toml_text: str | None = None  # the last valid content of that file
    error: Diagnostic | None = None  # set while a watched file is invalid
    is_output: bool = False  # True if this session created `toml_path`
    is_fork: bool = False  # True for a copy with edits that conflict with a change on disk
    history: tuple[SourcedRanking, ...] = ()
    # By criterion name: the last weight that was set, and the step count since then. Opposite
    # steps therefore restore that weight exactly.
    adjustments: Mapping[str, tuple[FuzzyNumber, int]] = field(default_factory=dict)

    @cached_property
    def is_modified(self) -> bool:
        return _get_editable_settings(self.ranking) != _get_editable_settings(self.saved_ranking)

    @property
    def is_stale(self) -> bool:
        """True if a file in `file_states` has changed on disk, unless `is_fork` is True."""
        recorded_states = self.file_states.items()
        return not self.is_fork and any(
            _read_file_state(path) != state for path, state in recorded_states
        )

    def step_weight(self, criterion_index: int, step_count: int) -> Self:
        """Add `step_count` weight steps, which may be negative, at `criterion_index`."""
        criterion = self.ranking.criteria[criterion_index]
        if step_count < 0 and criterion.weight.centroid == 0:
            return self
        weight, previous_count = self.adjustments.get(criterion.name, (criterion.weight, 0))
        return self._adjust_weight(criterion_index, weight, previous_count + step_count)

    def set_level(self, criterion_index: int, term_level: int) -> Self:
        """Set the weight at `criterion_index` to the linguistic term at `term_level`.

        `term_level` is from 1 (VL) to 5 (VH), or 0 for a weight of 0. The term is rescaled if the
        saved weights exceed 1.
        """
        weight = [FuzzyNumber.from_crisp(0), *DEFAULT_TERMS.values()][term_level]
        max_weight = max(criterion.weight.high for criterion in self.saved_ranking.criteria)
        if max_weight > 1:
            weight = _rescale_weight(weight, weight.centroid * max_weight)
        return self._adjust_weight(criterion_index, weight, 0)

    def set_weight(self, assignment_text: str) -> Self:
        """Apply `assignment_text`, such as "price=H:min", and add the criterion if it is new."""
        criterion_name, _, weight_text = (
            token.strip() for token in assignment_text.rpartition("=")
        )
        if not criterion_name:
            raise InputError("invalid-weight", t"write NAME=WEIGHT, such as recall=VH.")
        return self._recompute_ranking(
            flatten_criteria(self.ranking).with_weights({criterion_name: weight_text})
        )

    def set_preference(self, criterion_index: int, preference_text: str) -> Self:
        """Set the preference function at `criterion_index` to `preference_text`.

        `preference_text` is a function name and its thresholds, such as "vshape p=0.1".
        """
        function_name, *threshold_tokens = re.split(
            r"[\s,]*\b([qps])\s*=\s*", preference_text.strip()
        )
        spec_fields = {
            "preference": function_name,
            **dict(zip(threshold_tokens[::2], threshold_tokens[1::2], strict=True)),
        }
        criteria = flatten_criteria(self.ranking)
        specs, parsed_spec = list(criteria.specs), parse_spec("", spec_fields, criteria.terms)
        specs[criterion_index] = replace(
            specs[criterion_index],
            preference=parsed_spec.preference,
            thresholds=parsed_spec.thresholds,
        )
        return self._recompute_ranking(replace(criteria, specs=tuple(specs)))

    def set_requirements(self, conditions_text: str) -> Self:
        """Replace the requirements by the semicolon-separated conditions in `conditions_text`."""
        requirements = (
            Requirement.parse(condition_text)
            for condition_text in conditions_text.split(";")
            if condition_text.strip()
        )
        return self._recompute_ranking(
            replace(flatten_criteria(self.ranking), requirements=tuple(requirements))
        )

    def set_cutoff(self, rule_text: str) -> Self:
        """Apply the threshold rule `rule_text` to every candidate. The weights do not change."""
        return self._recompute_ranking(flatten_criteria(self.ranking), rule_text)

    def reset(self) -> Self:
        return self._push_ranking(self.saved_ranking) if self.is_modified else self

    def undo(self) -> Self:
        *history, ranking = self.history or (self.ranking,)
        return replace(self, ranking=ranking, history=tuple(history), adjustments={})

    def _adjust_weight(
        self, criterion_index: int, base_weight: FuzzyNumber, step_count: int
    ) -> Self:
        total_weight = sum(criterion.weight.centroid for criterion in self.saved_ranking.criteria)
        centroid = base_weight.centroid + step_count * total_weight / _STEPS_PER_TOTAL_WEIGHT
        weight = _rescale_weight(base_weight, max(centroid, 0)) if step_count else base_weight
        criterion_name = self.ranking.criteria[criterion_index].name
        return replace(
            self._push_ranking(self.ranking.with_weights({criterion_name: weight})),
            adjustments={**self.adjustments, criterion_name: (base_weight, step_count)},
        )

    def _recompute_ranking(self, criteria: Criteria, cutoff: str | None = None) -> Self:
        options = RankingOptions([criteria], cutoff=cutoff)
        return self._push_ranking(options.rank(self.ranking.matrix))

    def _push_ranking(self, ranking: SourcedRanking) -> Self:
        history = (*self.history, self.ranking)[-_MAX_UNDO_STEPS:]
        return replace(self, ranking=ranking, history=history, adjustments={})


def _rescale_weight(weight: FuzzyNumber, centroid: float) -> FuzzyNumber:
    """Return `weight` scaled to have `centroid`, and rounded for output in a criteria file."""
    ratios = [vertex / weight.centroid if weight.centroid else 1 for vertex in weight.vertices]
    return FuzzyNumber.from_vertices(*(round_significant(ratio * centroid, 4) for ratio in ratios))


def _get_editable_settings(ranking: SourcedRanking) -> tuple[object, ...]:
    """Return the criteria, requirements and threshold rules of `ranking`."""
    rule_texts_by_run = [run.rule_texts for run in ranking.matrix.runs]
    return ranking.criteria, ranking.criteria_config.requirements, rule_texts_by_run


def _read_file_state(path: Path) -> bytes | None:
    """Return the bytes of `path` if it is a TOML file, or else its inode, size and mtime.

    Return None if `path` is unreadable.
    """
    with suppress(OSError):
        if path.suffix.lower() == ".toml":
            return path.read_bytes()
        stat_result = path.stat()
        return f"{stat_result.st_ino} {stat_result.st_size} {stat_result.st_mtime_ns}".encode()
    return None


@dataclass
class WeighingSession:
    """The open `drafts`, of which the one at `active_index` is displayed."""

    load_matrix: Callable[[RankingOptions], SourcedMatrix]
    table_paths: list[Path]  # the source files; empty if the source is a run
    input_files: list[object]  # must not be overwritten
    out: Path | None = None
    overwrite: bool = False
    drafts: list[Draft] = field(default_factory=list)
    active_index: int = 0
    # The label and the ranking that rank changes are relative to.
    reference: tuple[str, SourcedRanking] | None = None

    @property
    def draft(self) -> Draft:
        return self.drafts[self.active_index]

    def update_draft(self, draft: Draft) -> None:
        """Replace the active draft by `draft`, an edited copy of it."""
        self.drafts[self.active_index] = draft
        self.reference = "saved", draft.saved_ranking

    def activate_draft(self, draft_index: int) -> None:
        """Activate the draft at `draft_index`, modulo the number of drafts."""
        if (draft_index := draft_index % len(self.drafts)) != self.active_index:
            self.reference, self.active_index = (self.draft.name, self.draft.ranking), draft_index

    def load_draft(self, options: RankingOptions) -> Draft:
        """Return a `Draft` of the criteria in `options`, without changing the session.

        Unless `options.consensus` is set, the draft is for the last item of `options.criteria`.
        """
        input_paths = _list_existing_paths(options.input_files)
        # The states are read first, so that a concurrent write makes the draft stale.
        file_states = {path: _read_file_state(path) for path in [*input_paths, *self.table_paths]}
        options = replace(options)  # clears the cache of parsed files
        comparison = options.compare(self.load_matrix(options))
        uses_last_criteria = options.criteria and not options.consensus
        ranking = comparison.rankings[-1] if uses_last_criteria else comparison.final_ranking
        draft = Draft(get_file_name(ranking.name), options, ranking, ranking, file_states)
        path = expand_path(ranking.name)  # the name of a built-in file has no suffix
        if path.suffix.lower() == ".toml" and (file_content := file_states.get(path)):
            toml_text = convert_to_utf8(file_content, ranking.name)[0].decode()
            return replace(draft, toml_path=path, toml_text=toml_text)
        return draft

    def load_builtin_drafts(self) -> Iterator[Draft]:
        """Yield a draft of each applicable built-in file, unless criteria files were passed."""
        first_draft = self.drafts[0]
        if first_draft.options.criteria:
            return
        open_names = {draft.name for draft in self.drafts}
        for builtin_name in list_builtin_files():
            matrix = first_draft.saved_ranking.matrix
            active_specs = load_criteria(builtin_name).get_active_specs(matrix.cutoff)
            with suppress(DiagnosticError):
                criterion_count = sum(matrix.has_values(spec.name) for spec in active_specs)
                if builtin_name not in open_names and criterion_count >= _MIN_BUILTIN_CRITERIA:
                    yield self.load_draft(replace(first_draft.options, criteria=[builtin_name]))

    def reload_draft(self, draft: Draft) -> Draft:
        """Return `draft` reloaded from its files, without changing the session.

        If the files are invalid, return `draft` with `error` set.
        """
        file_states = {path: _read_file_state(path) for path in draft.file_states}
        try:
            return replace(self.load_draft(draft.options), is_output=draft.is_output)
        except DiagnosticError as error:
            return replace(draft, file_states=file_states, error=error.diagnostic)
        except OSError as error:
            diagnostic = Diagnostic("unreadable-file", t"{error.filename}: {error.strerror}")
            return replace(draft, file_states=file_states, error=diagnostic)

    def merge_draft(self, draft_index: int, loaded_draft: Draft) -> Draft | None:
        """Replace the draft at `draft_index` by `loaded_draft`, the result of `reload_draft`.

        Reapply the unsaved weights and return None, unless they conflict with the file. On a
        conflict, move all unsaved edits to a new draft, and return that draft.
        """
        draft, forked_draft = self.drafts[draft_index], None
        if loaded_draft.error:
            self.drafts[draft_index] = replace(
                draft, file_states=loaded_draft.file_states, error=loaded_draft.error
            )
            return None
        if draft_index == self.active_index:
            self.reference = "before the edit", draft.ranking
        if rebased_ranking := _rebase_edits(draft, loaded_draft.ranking):
            loaded_draft = replace(loaded_draft, ranking=rebased_ranking)
        else:
            forked_draft = replace(
                draft,
                name=f"{draft.name} (unsaved)",
                toml_path=None,
                is_output=False,
                is_fork=True,
                error=None,
            )
            self.drafts.append(forked_draft)
        self.drafts[draft_index] = loaded_draft
        return forked_draft

    def get_output_path(self) -> Path:
        """Return the default output path of the active draft, which is unique among `drafts`."""
        if self.draft.is_output and self.draft.toml_path:
            return self.draft.toml_path
        if self.out and all(draft.toml_path != self.out for draft in self.drafts):
            return self.out
        path = self.out or Path("weights.toml")
        numbered_paths = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
        return next(path for path in itertools.chain([path], numbered_paths) if not path.exists())

    def save_draft(self, path: Path | None = None) -> list[str]:
        """Save the active draft to `path`, and return the `rank` arguments that reproduce it.

        `path` defaults to `get_output_path()`. If `path` is not `draft.toml_path`, the saved file
        becomes a new, active draft, and the original draft is reset.
        """
        draft, path = self.draft, expand_path(path or self.get_output_path())
        is_in_place = bool(draft.toml_path and draft.toml_path.resolve() == path.resolve())
        toml_text, ranking = _format_draft(draft, os.fspath(path))
        if is_in_place:
            _overwrite_criteria_file(draft, path, toml_text)
        else:
            overwrite = self.overwrite and path == self.out
            open_paths = [open_draft.toml_path for open_draft in self.drafts]
            check_toml_output(path, overwrite, [*self.input_files, *open_paths])
            write_output(path, toml_text, OutputKind.CRITERIA, overwrite)
        cutoff = self._find_cutoff_option(draft, ranking.criteria_config)
        options = replace(
            draft.options, criteria=[path], weights={}, require=(), consensus=False, cutoff=cutoff
        )
        saved_draft = Draft(
            path.name,
            options,
            ranking,
            ranking,
            {table_path: draft.file_states.get(table_path) for table_path in self.table_paths}
            | {path: toml_text.encode()},
            path,
            toml_text,
            is_output=draft.is_output or not is_in_place,
            history=draft.history,
        )
        if not (is_in_place or draft.is_fork):
            self.drafts[self.active_index] = draft.reset()
            self.drafts.append(saved_draft)
            self.active_index = len(self.drafts) - 1
        self.drafts[self.active_index] = saved_draft
        return ["-c", os.fspath(path), *(["--cutoff", cutoff] if cutoff else [])]

    def _find_cutoff_option(self, draft: Draft, criteria: Criteria) -> str | None:
        """Return the threshold rule of `draft` if the `cutoff` key of `criteria` cannot set it.

        A run's stored option, a model's rule and a baseline's explicit threshold take precedence
        over that key. Return None if the key is sufficient.
        """
        runs = draft.ranking.matrix.runs
        stored_runs = self.load_matrix(draft.options).runs if runs else []
        for run, stored_run in zip(runs, stored_runs, strict=True):
            if run.ranking_config.cutoff and run.threshold_rules != resolve_threshold_rules(
                run.rule_texts,
                len(run.data.class_counts),
                run.config,
                criteria,
                stored_run.ranking_config.cutoff,
                run.explicit_cutoffs,
            ):
                return run.ranking_config.cutoff
        return None


def _list_existing_paths(sources: Iterable[object]) -> list[Path]:
    """Return the items of `sources` that are paths of existing files."""
    paths = (source for source in sources if isinstance(source, str | os.PathLike))
    return [expand_path(path) for path in paths if is_file(path)]


def _rebase_edits(draft: Draft, new_ranking: SourcedRanking) -> SourcedRanking | None:
    """Return `new_ranking` with the unsaved edits of `draft`, or None if they conflict."""
    saved_weights, edited_weights, new_weights = (
        {criterion.name: criterion.weight for criterion in ranking.criteria}
        for ranking in (draft.saved_ranking, draft.ranking, new_ranking)
    )
    if not draft.is_modified or _get_editable_settings(draft.ranking) == _get_editable_settings(
        new_ranking
    ):
        return new_ranking
    if _get_editable_settings(draft.saved_ranking) == _get_editable_settings(new_ranking) and (
        draft.saved_ranking.flows.equals(new_ranking.flows)
    ):
        return draft.ranking  # only comments or formatting changed
    changed_weights = dict(edited_weights.items() - saved_weights.items())
    if all(
        saved_weights.get(criterion_name, False) == new_weights.get(criterion_name)
        for criterion_name in changed_weights
    ):
        with suppress(InputError):  # every weight may be zero
            reweighted_ranking = draft.saved_ranking.with_weights(changed_weights)
            if _get_editable_settings(reweighted_ranking) == _get_editable_settings(draft.ranking):
                return new_ranking.with_weights(changed_weights)
    return None


def _format_draft(draft: Draft, criteria_name: str) -> tuple[str, SourcedRanking]:
    """Return the TOML text for `draft.ranking`, and its ranking, named `criteria_name`.

    `draft.toml_text` is updated key by key. If that cannot express the edits, as for a file with
    `order`, every setting is written explicitly and the old text is appended as a comment.
    """
    ranking, old_text = draft.ranking, draft.toml_text

    def rank_with_criteria_text(toml_text: str) -> SourcedRanking:
        criteria = replace(load_criteria(tomllib.loads(toml_text)), name=criteria_name)
        return RankingOptions([criteria]).rank(ranking.matrix)

    if old_text is not None:
        with suppress(DiagnosticError, TOMLKitError, tomllib.TOMLDecodeError):
            runs = ranking.matrix.runs
            cutoff = runs[0].ranking_config.cutoff if runs else None
            toml_text = update_cutoff(old_text, cutoff) if cutoff else old_text
            toml_text = update_criteria_toml(toml_text, rank_with_criteria_text(toml_text), ranking)
            saved_ranking = rank_with_criteria_text(toml_text)
            if (
                saved_ranking.alternatives.equals(ranking.alternatives)
                and np.allclose(saved_ranking.flows, ranking.flows, rtol=0, atol=1e-10)
                and all(comment.strip() in toml_text for comment in re.findall("#.*", old_text))
            ):
                return toml_text, saved_ranking
    toml_text = format_ranking_toml(ranking, f"Adjusted from {draft.saved_ranking.name}.")
    if old_text is not None:
        old_lines = ["The file before it was adjusted:", *old_text.splitlines()]
        toml_text += "".join(f"\n# {line}".rstrip(" ") for line in old_lines) + "\n"
    return toml_text, rank_with_criteria_text(toml_text)


def _overwrite_criteria_file(draft: Draft, path: Path, toml_text: str) -> None:
    """Write `toml_text` to `path`, the criteria file of `draft`.

    Raise `InputError` if the file is invalid or has changed on disk since `draft` was loaded.
    """
    if path.exists() and (draft.error or draft.is_stale):
        raise InputError(
            "criteria-file-changed",
            t"{path} was not replaced, because it has an edit that is not on the screen.",
        )
    try:
        write_output(path, toml_text, OutputKind.CRITERIA, overwrite=False)
    except InputError:  # a file that the user has edited must not be recorded as an output
        write_file(path, toml_text)


def start_weighing_session(
    source: Rankable,
    criteria: AnyCriteria = None,
    *,
    out: Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> WeighingSession:
    """Return a `WeighingSession` on `source`, with one draft for each item of `criteria`.

    `out` is the criteria file to write, and defaults to an unused file name. If `overwrite` is
    True, an existing file may be replaced. `options` are the read and ranking options.
    """
    ranking_options, loaded_source = open_source(source, criteria, options)
    matrix = open_matrix(loaded_source)
    input_files = list_ranking_inputs(source, ranking_options, matrix)
    check_toml_output(out, overwrite, input_files)
    table_paths = _list_existing_paths(
        [] if matrix.runs else list_ranking_inputs(source, RankingOptions(), matrix)
    )
    table_states = list(map(_read_file_state, table_paths))

    def load_matrix(draft_options: RankingOptions) -> SourcedMatrix:
        if table_states == list(map(_read_file_state, table_paths)):
            return matrix
        return open_matrix(open_source(source, draft_options.criteria, options)[1])

    session = WeighingSession(
        load_matrix, table_paths, input_files, out and expand_path(out), overwrite
    )
    session.drafts += map(
        session.load_draft, _split_options_by_criteria_file(ranking_options, matrix)
    )
    emit_ranking_warnings([draft.ranking for draft in session.drafts], source)
    return session


def _split_options_by_criteria_file(
    options: RankingOptions, matrix: SourcedMatrix
) -> list[RankingOptions]:
    """Return a copy of `options` for each criteria file in `options` or stored in `matrix`."""
    config = options.resolve_config(matrix)
    if config.consensus or len(config.criteria) == 1:
        return [options]
    if not options.criteria:
        stored_criteria = matrix.runs[0].ranking_config.criteria
        return [
            options,
            *(replace(options, criteria=[criteria]) for criteria in stored_criteria[1:]),
        ]
    # An objective weighting has no specs, and applies to those of the first file that has any.
    has_specs = [bool(criteria.specs) for criteria in config.criteria]
    template_sources = list(itertools.compress(options.criteria, has_specs))[:1]
    return [
        replace(
            options,
            criteria=[criteria_source] if is_complete else [*template_sources, criteria_source],
        )
        for criteria_source, is_complete in zip(options.criteria, has_specs, strict=True)
    ]
