"""The screen of `weigh`, driven through Textual's pilot."""

import asyncio
import random
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from textual import events

import mcdm_bc
from mcdm_bc.api.weighing import start_weighing_session
from mcdm_bc.tui import app as app_module
from mcdm_bc.tui.app import WeighingApp

RESULTS = """\
name,recall,specificity,fit_time
eager,0.99,0.88,3
wary,0.90,0.99,1
[b]middling,0.96,0.95,9
poor,0.85,0.85,2
"""
OURS = '# Agreed on Monday.\n[criteria]\nrecall = "VH"  # the aim\nspecificity = "L"\n'
ROW_PATTERN = re.compile(
    r"[> ] +(\d+) +(?:[↑↓]\d+|new)? +(\S+) +(\d\.\d{4}) +(\d\.\d{4}) +(\S\d\.\d{4})"
)
KEYS = ["up", "down", "left", "right", "right", "tab", "shift+tab", *"012345jlur", "s"]
EDITS = [
    ["p", "down", "enter"],
    ["m", "down", "enter"],
    ["m", "up", "enter"],
    ["w", "down", "enter"],
]


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(app_module, "_ANALYSIS_DELAY", 0)
    Path("results.csv").write_text(RESULTS)
    Path("ours.toml").write_text(OURS)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    features = np.random.default_rng(0).normal(size=(150, 3))
    labels = np.arange(150) % 3 == 0
    frame = pd.DataFrame(features + labels[:, None], columns=["a", "b", "c"]).assign(y=labels)
    settings = {"models": ["lr", "nb", "knn"], "resamplers": ["none"], "folds": 3, "repeats": 1}
    directory = tmp_path_factory.mktemp("run")
    mcdm_bc.evaluate(frame, target="y", probes=False, jobs=1, out=directory, **settings)
    return directory


def run_scenario(scenario, source="results.csv", criteria=None, size=(80, 24)):
    """Run the coroutine function `scenario` with a pilot, and return the application."""
    app = WeighingApp(start_weighing_session(source, criteria))

    async def run_app():
        async with app.run_test(size=size) as pilot:
            await app.main_screen.builtin_loader.wait()
            await scenario(pilot)

    asyncio.run(run_app())
    return app


async def type_keys(pilot, *keys):
    """Send `keys` at once, as type-ahead, and wait until they are processed."""
    for key in keys:
        pilot.app.post_message(events.Key(key, key if len(key) == 1 else None))
    is_processed = asyncio.Event()
    pilot.app.call_later(is_processed.set)
    await is_processed.wait()
    await pilot.pause()


async def wait_for_text(pilot, text):
    async with asyncio.timeout(30):
        while text not in get_screen_text(pilot):
            await pilot.pause(0.02)


def get_screen_text(pilot):
    return "\n".join(strip.text for strip in pilot.app.screen._compositor.render_strips())


def get_displayed_flows(pilot):
    return [match.groups() for match in ROW_PATTERN.finditer(get_screen_text(pilot))]


def format_flows(ranking):
    return [
        (
            str(row.rank),
            row.Index,
            f"{row.phi_plus:.4f}",
            f"{row.phi_minus:.4f}",
            f"{row.phi:+z.4f}",
        )
        for row in ranking.flows.itertuples()
    ]


async def click_text(pilot, text, times=1):
    lines = get_screen_text(pilot).splitlines()
    y = next(index for index, line in enumerate(lines) if text in line)
    await pilot.click(offset=(lines[y].index(text), y), times=times)


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        ("files", 0),
        *(
            pytest.param(kind, seed, marks=pytest.mark.slow)
            for seed, kind in enumerate(["table", "run", "data sets"], 1)
        ),
    ],
)
def test_flows_on_screen_equal_rank_with_the_saved_file(kind, seed, run_directory):
    Path("other.csv").write_text(RESULTS.replace("0.9", "0.8"))
    source = {"run": run_directory, "data sets": ["results.csv", "other.csv"]}.get(
        kind, "results.csv"
    )
    rng = random.Random(seed)
    edits = [*EDITS, *[["c", "down", "down", "enter"]] * 2 * (kind == "run")]

    async def scenario(pilot):
        for _ in range(4):
            await type_keys(pilot, *rng.choices(KEYS, k=8), *rng.choice(edits))
            if pilot.app.screen is not pilot.app.main_screen:  # the edit was invalid
                await type_keys(pilot, "escape")
            displayed_flows = get_displayed_flows(pilot)
            await type_keys(pilot, "s")
            path = re.search(r"Use it with -c (\S+\.toml)\.", get_screen_text(pilot))[1]
            assert displayed_flows == format_flows(mcdm_bc.rank(source, path))
            assert get_displayed_flows(pilot) == displayed_flows

    run_scenario(scenario, source, ["ours.toml", "confirmation"] if kind == "files" else None)
    assert Path("ours.toml").read_text() == OURS


def test_swap_shows_moves_and_keeps_unsaved_weights_until_quit_asks():
    async def scenario(pilot):
        await type_keys(pilot, "right")
        edited_flows = get_displayed_flows(pilot)
        await type_keys(pilot, "tab")
        assert get_displayed_flows(pilot) == format_flows(
            mcdm_bc.rank("results.csv", "confirmation")
        )
        assert re.search(r"1 ↑2 +wary.*3 ↓2 +eager", get_screen_text(pilot), re.DOTALL)
        await type_keys(pilot, "shift+tab")
        assert get_displayed_flows(pilot) == edited_flows
        await type_keys(pilot, "tab", "q")
        assert "Save the unsaved changes to ours.toml?" in get_screen_text(pilot)
        await type_keys(pilot, "escape", "q")
        await pilot.press("s")
        assert format_flows(mcdm_bc.rank("results.csv", "weights.toml")) == edited_flows

    assert run_scenario(scenario, criteria=["ours.toml", "confirmation"]).return_code == 0
    assert "# the aim" in Path("weights.toml").read_text()


def test_file_saved_in_an_editor_reranks_and_a_broken_one_keeps_the_ranking():
    async def scenario(pilot):
        Path("ours.toml").write_text(OURS.replace('"VH"', '"VL"'))
        await wait_for_text(pilot, "Reloaded ours.toml")
        expected_flows = format_flows(mcdm_bc.rank("results.csv", "ours.toml"))
        assert get_displayed_flows(pilot) == expected_flows
        Path("ours.toml").write_text(OURS + "oops")
        await wait_for_text(pilot, "line 5")
        assert get_displayed_flows(pilot) == expected_flows

    run_scenario(scenario, criteria="ours.toml")


def test_mouse_swaps_weighs_and_opens_a_row():
    async def scenario(pilot):
        session = pilot.app.main_screen.session
        await click_text(pilot, "confirmation")
        assert session.draft.name == "confirmation"
        await click_text(pilot, "specificity ")
        await click_text(pilot, "◂")
        assert (
            session.draft.ranking.weights["specificity"]
            < session.draft.saved_ranking.weights["specificity"]
        )
        await click_text(pilot, "[b]middling", times=2)
        await wait_for_text(pilot, "[b]middling against wary")

    run_scenario(scenario, criteria=["ours.toml", "confirmation"])


@pytest.mark.slow
@pytest.mark.parametrize("size", [(80, 24), (200, 50)])
def test_run_shows_confidence_set_errors_intervals_and_help(run_directory, size):
    explanation = mcdm_bc.explain(run_directory, "general")
    run, second = explanation.run, explanation.ranking.alternatives[1]

    async def scenario(pilot):
        await wait_for_text(pilot, f"{explanation.p_beats_winner[second]:.0%}*")
        for row in explanation.stability.dropna(subset="wins_above").itertuples():
            assert f"–{round(100 * row.winner_high, 1):g}%" in get_screen_text(pilot)
        await type_keys(pilot, "J", "enter")
        low, high = run.intervals.loc[(second, "accuracy"), ["low", "high"]]
        await wait_for_text(pilot, f"{low:.3f}–{high:.3f}")
        await type_keys(pilot, "escape", "question_mark")
        await wait_for_text(pilot, "Swap to the next")
        await type_keys(pilot, "escape", "c", *"risk>=0.2", "enter")
        ranking = mcdm_bc.rank(run_directory, "general", cutoff="risk>=0.2")
        assert get_displayed_flows(pilot) == format_flows(ranking)
        missed_count = (1 - ranking.values["recall"].iloc[0]) * 1000 / 3
        await wait_for_text(pilot, f"{missed_count:.0f} of 333 missed")

    run_scenario(scenario, run_directory, "general", size)


@pytest.mark.slow
def test_long_table_scrolls_to_its_excluded_rows_on_a_tiny_screen():
    values = np.random.default_rng(0).random((300, 2))
    frame = pd.DataFrame(values, [f"row{index}" for index in range(300)], ["recall", "f1"])

    async def scenario(pilot):
        await type_keys(pilot, "m", *"f1>0.5", "enter", "end", "enter")
        assert f"{frame.index[frame['f1'] <= 0.5][-1]} is excluded" in get_screen_text(pilot)
        await pilot.resize_terminal(20, 6)
        await type_keys(pilot, "home", "right", "pagedown", "enter", "escape")
        await pilot.resize_terminal(80, 24)
        assert get_displayed_flows(pilot)

    run_scenario(scenario, frame)
