"""The terminal prompts of the best-worst method of weight elicitation."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from rich.console import RenderableType

from mcdm_bc.decision import Criteria, identify_criterion
from mcdm_bc.decision.catalogue import normalize_name
from mcdm_bc.decision.elicitation import SAATY_SCALE, BestWorstComparisons, Swing
from mcdm_bc.diagnostics import format_list
from mcdm_bc.exceptions import InputError
from mcdm_bc.presentation.formatting import format_matrix_value
from mcdm_bc.presentation.terminal import (
    create_console,
    join_blocks,
    make_text,
    render_columns,
)
from mcdm_bc.runs import SourcedRanking


def prompt_best_worst(
    ranking: SourcedRanking, swings: Mapping[str, list[Swing]]
) -> BestWorstComparisons:
    """Prompt for the best-worst comparisons of `swings`, and return the answers.

    `ranking` is used to format the swings. If the comparisons are inconsistent, offer to revise the
    answers.
    """
    swing_texts = {
        name: _format_swings(ranking, criterion_swings) for name, criterion_swings in swings.items()
    }
    criterion_names = list(swing_texts)
    _print_message(
        "Picture a candidate that is the worst on all of these. Each could rise to the best:\n"
    )
    columns = [
        ("", range(1, len(criterion_names) + 1)),
        ("criterion", criterion_names),
        ("from worst to best", swing_texts.values()),
    ]
    create_console(stderr=True).print(
        render_columns(columns, ["criterion", "from worst to best"], padding=1), ""
    )

    selected_names = _prompt_for_valid_answer(
        "Which of these gains matter to you? Give numbers, or Enter for all:",
        lambda answer: _parse_criteria(answer, criterion_names),
    )
    best_criterion = _prompt_for_valid_answer(
        "Which would you take first?",
        lambda answer: _parse_criterion(answer, criterion_names, selected_names),
    )
    other_names = [name for name in selected_names if name != best_criterion]
    worst_criterion = (
        other_names[0]
        if len(other_names) == 1
        else _prompt_for_valid_answer(
            "And which last?", lambda answer: _parse_criterion(answer, criterion_names, other_names)
        )
    )

    def prompt_ratio(preferred_name: str, other_name: str) -> int:
        return _prompt_for_valid_answer(
            f"  {preferred_name} ({swing_texts[preferred_name]}) against {other_name} "
            f"({swing_texts[other_name]}):",
            _parse_ratio,
        )

    _print_message(
        "\nHow many times as much is the first gain worth? From 1 (the same) to 9 (extremely more)."
    )
    best_over_worst = prompt_ratio(best_criterion, worst_criterion)
    intermediate_names = [name for name in other_names if name != worst_criterion]
    best_to_others = (
        dict.fromkeys(selected_names, 1)
        | {worst_criterion: best_over_worst}
        | {criterion: prompt_ratio(best_criterion, criterion) for criterion in intermediate_names}
    )
    others_to_worst = (
        dict.fromkeys(selected_names, 1)
        | {best_criterion: best_over_worst}
        | {criterion: prompt_ratio(criterion, worst_criterion) for criterion in intermediate_names}
    )
    answers = BestWorstComparisons(best_criterion, worst_criterion, best_to_others, others_to_worst)
    while (name := answers.inconsistent_criterion) is not None:
        best_over_name, name_over_worst, best_over_worst = (
            answers.best_to_others[name],
            answers.others_to_worst[name],
            answers.best_to_others[worst_criterion],
        )
        _print_message(
            f"\nThese do not fit: {best_criterion} is {best_over_name} × {name}, and that is "
            f"{name_over_worst} × {worst_criterion}. So {best_criterion} is "
            f"{best_over_name * name_over_worst} × "
            f"{worst_criterion}, but you said {best_over_worst}."
        )
        if not _prompt_for_valid_answer("Answer these three again? [Y/n]", _parse_confirmation):
            break
        best_over_worst, best_over_name, name_over_worst = (
            prompt_ratio(best_criterion, worst_criterion),
            prompt_ratio(best_criterion, name),
            prompt_ratio(name, worst_criterion),
        )
        answers = replace(
            answers,
            best_to_others={
                **answers.best_to_others,
                worst_criterion: best_over_worst,
                name: best_over_name,
            },
            others_to_worst={
                **answers.others_to_worst,
                best_criterion: best_over_worst,
                name: name_over_worst,
            },
        )
    return answers


def render_normalized_weights(criteria: Criteria) -> list[RenderableType]:
    """Render the weights of `criteria`, which sum to 1, in descending order."""
    ungrouped_weights = {
        spec.name: spec.weight for spec in criteria.specs if spec.weight and not spec.group
    }
    weights = dict(
        sorted({**ungrouped_weights, **criteria.groups}.items(), key=lambda pair: -pair[1].centroid)
    )
    columns: list[tuple[str, Iterable[object]]] = [
        ("criterion", weights),
        ("weight", [f"{weight.centroid:.1%}" for weight in weights.values()]),
        ("range", [f"{weight.low:.1%} to {weight.high:.1%}" for weight in weights.values()]),
    ]
    return [
        "",
        *join_blocks([render_columns(columns, padding=1)], [make_text(criteria.description)]),
    ]


def _format_swings(ranking: SourcedRanking, swings: list[Swing]) -> str:
    endpoints = [
        [
            format_matrix_value(ranking, alternative, swing.criterion)
            for alternative in (swing.worst, swing.best)
        ]
        for swing in swings
    ]
    range_texts = [f"{worst_value} → {best_value}" for worst_value, best_value in endpoints]
    if not any(swings[0].criterion in members for members in ranking.groups.values()):
        return range_texts[0]
    return format_list(
        (
            f"{swing.criterion} {range_text}"
            for swing, range_text in zip(swings, range_texts, strict=True)
        ),
        3,
    )


def _print_message(message: str) -> None:
    for line in message.split("\n"):
        create_console(stderr=True).print(make_text(line))


def _prompt_for_valid_answer[T](question: str, parse_answer: Callable[[str], T]) -> T:
    while True:
        create_console(stderr=True).print(make_text(f"{question} ", "bold"), end="", soft_wrap=True)
        try:
            return parse_answer(input().strip())
        except EOFError:
            _print_message("")
            raise InputError(
                "end-of-input", t"the answers ended before the questions did. Nothing was saved."
            ) from None
        except InputError as error:
            _print_message(f"  {error.diagnostic.format_for_cli()}")


def _parse_criterion(
    answer: str, criterion_names: Sequence[str], allowed_names: Sequence[str]
) -> str:
    """Return the item of `allowed_names` that `answer` identifies, or raise `InputError`.

    `answer` is a criterion name or a 1-based index into `criterion_names`.
    """
    criterion_info = identify_criterion(answer)
    for position, name in enumerate(criterion_names, 1):
        aliases = str(position), normalize_name(name)
        if name in allowed_names and (
            normalize_name(answer) in aliases or (criterion_info and criterion_info.name == name)
        ):
            return name
    choices_text = ", ".join(
        f"{criterion_names.index(name) + 1} ({name})" for name in allowed_names
    )
    raise InputError("invalid-answer", t"Give one of: {choices_text}.")


def _parse_criteria(answer: str, criterion_names: Sequence[str]) -> list[str]:
    if answer.lower() in ("", "all"):
        return list(criterion_names)
    tokens = re.split(r"\s*[,;]\s*" if re.search("[,;]", answer) else r"\s+", answer.strip(",;"))
    selected_names = {_parse_criterion(token, criterion_names, criterion_names) for token in tokens}
    if len(selected_names) < 2:
        raise InputError("invalid-answer", t"Give at least two, such as 1 3.")
    return [name for name in criterion_names if name in selected_names]


def _parse_ratio(answer: str) -> int:
    if answer not in map(str, SAATY_SCALE):
        raise InputError("invalid-answer", t"Give an integer from 1 to 9.")
    return int(answer)


def _parse_confirmation(answer: str) -> bool:
    if answer.lower() not in ("", "y", "yes", "n", "no"):
        raise InputError("invalid-answer", t"Give y or n.")
    return not answer.lower().startswith("n")
