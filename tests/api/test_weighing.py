"""The transitions of a weighing session, and the files that it reads and writes."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc.api.weighing import start_weighing_session
from mcdm_bc.decision import DEFAULT_TERMS
from tests.assertions import assert_diagnostic, raises_diagnostic

RESULTS = """\
name,Sensitivity,specificity,fit_time,price
eager,0.99,0.88,3,10
wary,0.90,0.99,1,30
middling,0.96,0.95,9,20
poor,0.85,0.85,2,5
"""


@pytest.fixture(autouse=True)
def _results_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("results.csv").write_text(RESULTS)


def test_weight_adjustment_changes_the_winner_and_is_reversible():
    draft = start_weighing_session("results.csv", {"recall": "VH", "specificity": "VL"}).draft
    assert draft.ranking.winners == ["eager"]
    assert draft.step_weight(1, 400).ranking.winners == ["wary"]
    restored_draft = draft.step_weight(1, 3).step_weight(1, -3)
    assert restored_draft.ranking.criteria[1].weight == DEFAULT_TERMS["VL"]
    assert not restored_draft.is_modified
    assert draft.step_weight(1, 400).reset().ranking.winners == ["eager"]
    assert draft.step_weight(1, 400).reset().undo().ranking.winners == ["wary"]


def test_weight_adjustment_stops_at_zero_and_keeps_one_positive_weight():
    draft = start_weighing_session("results.csv").draft
    for _ in range(40):
        draft = draft.step_weight(0, -1)
    assert list(draft.ranking.weights) == [0, 1]
    assert draft.step_weight(0, 1).ranking.weights["recall"] > 0
    with raises_diagnostic("zero-weights"):
        draft.set_level(1, 0)


OURS = """\
# Agreed by the team on Monday.
description = "Ours"

[criteria]
specificity = "L"  # false alarms are cheap

# The main thing.
[criteria.Sensitivity]
weight = "VH"  # never below H
s = 0.05  # five points matter
"""


def write_file(text=OURS, name="ours.toml"):
    Path(name).write_text(text)
    return Path(name)


def edit(session, method, *arguments):
    session.update_draft(getattr(session.draft, method)(*arguments))


def reload(session, index=0):
    assert session.drafts[index].is_stale
    return session.merge_draft(index, session.reload_draft(session.drafts[index]))


def get_weights(ranking):
    return {criterion.name: criterion.weight for criterion in ranking.criteria}


def assert_save_reproduces_ranking(session, source="results.csv", path=None):
    expected = session.draft.ranking
    _, saved_path, *cutoff = session.save_draft(path)
    ranking = mcdm_bc.rank(source, saved_path, cutoff=cutoff[1] if cutoff else None)
    pd.testing.assert_frame_equal(ranking.flows, expected.flows, atol=1e-12)
    assert not any(draft.is_modified or draft.is_stale for draft in session.drafts)
    return Path(saved_path).read_text()


def test_saving_changes_only_the_edited_values():
    session = start_weighing_session("results.csv", write_file())
    edit(session, "set_level", 0, 3)
    edit(session, "set_level", 1, 4)
    text = assert_save_reproduces_ranking(session)
    assert text == OURS.replace('"L"', '"M"').replace('"VH"', '"H"')
    assert Path("ours.toml").read_text() == OURS
    assert [draft.name for draft in session.drafts] == ["ours.toml", "weights.toml"]


@pytest.mark.parametrize(
    "text",
    [
        OURS,
        OURS.replace("\n", "\r\n"),
        '# a\norder = ["specificity", "recall"]  # b\n',
        '# a\nweighting = "critic"  # b\n[criteria.specificity]\n[criteria.recall]\n',
        '# a\n[criteria.specificity]\n[criteria.recall]\n[criteria.price]  # b\nrequire = "> 6"\n',
        "# a\n[criteria]\nspecificity = [1, 2, 6]  # b\nrecall = { weight = 7, s = 0.1 }\n",
        '# a\ncutoff = "recall>=0.9"\n[criteria]\nf1 = 1\n'
        "[without_cutoff]\nspecificity = 1  # b\nrecall = 2\n",
        '[groups.errors]\nweight = "H"  # a\nmembers = ["specificity", "recall"]\n'
        '[criteria.fit_time]  # b\nweight = "L"\n',
    ],
    ids=["plain", "crlf", "order", "critic", "equal", "inline", "fallback", "groups"],
)
def test_comments_survive_every_kind_of_edit(text):
    session = start_weighing_session("results.csv", path := write_file(text))
    for arguments in [
        ("step_weight", 0, 3),
        ("set_preference", 1, "linear q=1% p=0.1"),
        ("set_weight", "fit_time=0.2:min"),
        ("set_requirements", "recall>=0.86; fit_time<9"),
        ("set_preference", 0, "usual"),
        ("set_requirements", ""),
    ]:
        edit(session, *arguments)
        saved_text = assert_save_reproduces_ranking(session, path=path)
        assert all(comment.strip() in saved_text for comment in re.findall("#.*", text))
        is_rewritten = "before it was adjusted" in saved_text
        assert is_rewritten == bool(re.search("order|weighting", text)), saved_text


def test_file_saved_in_place_is_still_protected_from_other_commands():
    session = start_weighing_session("results.csv", path := write_file())
    edit(session, "step_weight", 0, 1)
    session.save_draft(path)
    with raises_diagnostic("output-exists"):
        start_weighing_session("results.csv", out=path)


@pytest.mark.parametrize(
    "name", ["screening", "entropy", "ours.csv", "ours.xlsx", "recall > price:min"]
)
def test_other_sources_of_weights_are_saved_as_new_toml_files(name):
    table = pd.DataFrame({"criterion": ["recall", "specificity"], "weight": ["(1, 2, 6)", "3"]})
    table.to_csv("ours.csv", index=False)
    table.to_excel("ours.xlsx", index=False)
    session = start_weighing_session(
        "results.csv", name, weights={"fit_time": 0.3}, require="price>5"
    )
    edit(session, "step_weight", 0, 2)
    assert_save_reproduces_ranking(session)
    assert session.draft.toml_path == Path("weights.toml")


def test_each_draft_keeps_its_edits_and_saves_to_its_own_path():
    session = start_weighing_session(
        "results.csv", ["screening", "confirmation"], out=Path("out.toml")
    )
    rankings = []
    for index in 0, 1:
        session.activate_draft(index)
        edit(session, "set_level", 0, 1)
        rankings.append(session.draft.ranking)
    for index in 0, 1:
        session.activate_draft(index)
        session.save_draft()
    for ranking, path in zip(rankings, ["out.toml", "out-2.toml"], strict=True):
        assert get_weights(mcdm_bc.rank("results.csv", path)) == get_weights(ranking)
    with raises_diagnostic("output-is-input"):
        session.save_draft(Path("out.toml"))


def test_weighting_takes_its_criteria_from_another_file():
    files = [write_file('[criteria.price]\ndirection = "min"\n[criteria.recall]'), "critic"]
    session = start_weighing_session("results.csv", files)
    for draft, ranking in zip(
        session.drafts, mcdm_bc.compare("results.csv", files).rankings, strict=True
    ):
        assert draft.ranking.flows.equals(ranking.flows)


def test_builtin_files_are_offered_only_if_they_apply_and_none_was_given():
    names = [draft.name for draft in start_weighing_session("results.csv").load_builtin_drafts()]
    assert {"screening", "confirmation"} <= set(names)
    assert "clinical" not in names
    assert not list(start_weighing_session("results.csv", "screening").load_builtin_drafts())


def test_broken_edit_keeps_the_last_valid_ranking_and_is_not_overwritten():
    session = start_weighing_session("results.csv", path := write_file())
    edit(session, "set_level", 0, 5)
    ranking = session.draft.ranking
    path.write_text(broken_text := OURS.replace('"VH"', '"VVH"'))
    reload(session)
    assert_diagnostic(session.draft.error, "unknown-name", "VVH")
    assert session.draft.ranking is ranking
    with raises_diagnostic("criteria-file-changed"):
        session.save_draft(path)
    assert path.read_text() == broken_text
    path.write_text(OURS.replace('"VH"', '"VL"') + "# new\n")
    assert reload(session) is None
    assert session.draft.error is None
    assert get_weights(session.draft.ranking) == {
        "specificity": DEFAULT_TERMS["VH"],
        "recall": DEFAULT_TERMS["VL"],
    }
    assert "# new" in assert_save_reproduces_ranking(session, path=path)


def test_conflicting_edits_are_both_kept():
    session = start_weighing_session("results.csv", path := write_file())
    edit(session, "set_level", 0, 5)
    path.write_text(OURS.replace('"L"', '"VL"'))
    fork = reload(session)
    assert get_weights(session.draft.ranking)["specificity"] == DEFAULT_TERMS["VL"]
    assert get_weights(fork.ranking)["specificity"] == DEFAULT_TERMS["VH"]
    session.activate_draft(1)
    assert "# The main thing." in assert_save_reproduces_ranking(session)
    assert path.read_text() == OURS.replace('"L"', '"VL"')


def test_sheet_with_its_own_weights_is_watched_and_saved():
    sheet = "name,price,quality\nType,min,max\nWeight,{},{}\na,1,2\nb,2,5\nc,3,4\n"
    session = start_weighing_session(path := write_file(sheet.format(0.9, 0.1), "sheet.csv"))
    assert session.draft.ranking.winners == ["a"]
    path.write_text(sheet.format(0.25, 0.75))
    reload(session)
    assert session.draft.ranking.winners == ["b"]
    edit(session, "set_preference", 1, "vshape p=2")
    edit(session, "step_weight", 0, 5)
    assert_save_reproduces_ranking(session, path)


@pytest.fixture(scope="module")
def cases():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(120, 3)), columns=["a", "b", "score"])
    return frame.assign(y=(frame.sum(axis=1) + rng.normal(size=120) > 0).astype(int))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected_flags"),
    [({}, []), ({"cutoff": "risk>=0.5"}, ["--cutoff"]), ({"baseline": "score>=0"}, ["--cutoff"])],
)
def test_cutoff_flag_is_advised_only_where_the_file_cannot_set_it(cases, options, expected_flags):
    run = mcdm_bc.evaluate(
        cases,
        target="y",
        positive=1,
        models=["lr", "nb"],
        resamplers=["none"],
        probes=False,
        folds=3,
        repeats=1,
        jobs=1,
        **options,
    )
    session = start_weighing_session(run, "screening")
    assert_save_reproduces_ranking(session, run)
    weights = get_weights(session.draft.ranking)
    edit(session, "set_cutoff", "cost=5:1")
    assert get_weights(session.draft.ranking) == weights
    assert_save_reproduces_ranking(session, run)
    assert session.save_draft()[2:3] == expected_flags
