"""A seeded random decision problem has the same flows in every layout of a sheet."""

import csv
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import mcdm_bc

THRESHOLD_KEYS = {
    "usual": "",
    "ushape": "q",
    "vshape": "p",
    "level": "qp",
    "linear": "qp",
    "gaussian": "s",
}
DIALECTS = {  # the labels of the settings, the directions, and the preference functions
    "visual-promethee": (
        ["Min/Max", "Weight", "Preference Fn.", "- Q: Indifference",
         "- P: Preference", "- S: Gaussian"],
        ["max", "min"],
        ["Usual", "U-shape", "V-shape", "Level", "Linear", "Gaussian"],
    ),
    "pymcdm": (
        ["types", "weights", "preference_function", "q", "p", "s"],
        [1, -1],
        ["usual", "ushape", "vshape", "level", "vshape_2", "gaussian"],
    ),
    "pydecision": (
        ["criterion_type", "W", "F", "Q", "P", "S"],
        ["max", "min"],
        ["t1", "t2", "t3", "t4", "t5", "t6"],
    ),
    "textbook": (
        ["Objective", "Importance", "Type", "Indifference", "Preference", "sigma"],
        ["Benefit", "Cost"],
        [1, 2, 3, 4, 5, 6],
    ),
}  # fmt: skip
CRITERION_NAMES = ["Price", "Weight (kg)", "Comfort", "Sensitivity", "Training time", "Range"]
EXPERTS = ["DM1", "DM2", "DM3"]


@dataclass
class Problem:
    """Triangular ratings with shape (experts, alternatives, criteria, 3), and their settings."""

    alternatives: list
    criteria: list
    ratings: np.ndarray
    is_cost: np.ndarray
    weights: np.ndarray
    functions: np.ndarray
    thresholds: dict
    dialect: str

    @classmethod
    def from_seed(cls, seed):
        rng = np.random.default_rng(seed)
        row_count, column_count = rng.integers(2, 7), rng.integers(2, 7)
        ratings = np.sort(rng.uniform(11, 99, (3, row_count, column_count, 3)).round(2))
        q = rng.uniform(1, 9, column_count).round(3)
        return cls(
            [f"Pump {number}" for number in range(row_count)],
            rng.permutation(CRITERION_NAMES)[:column_count].tolist(),
            ratings,
            rng.integers(2, size=column_count),
            rng.uniform(0.05, 1, column_count).round(2),
            rng.integers(6, size=column_count),
            {"q": q + 0.0001, "p": q + 20.0001, "s": q + 5},
            list(DIALECTS)[seed % len(DIALECTS)],
        )

    @property
    def modes(self):
        return self.ratings[0, :, :, 1]

    @property
    def settings_rows(self):
        """The settings rows. Only Visual PROMETHEE omits the thresholds that are not in use."""
        labels, directions, functions = DIALECTS[self.dialect]
        used_keys = [list(THRESHOLD_KEYS.values())[index] for index in self.functions]
        rows = [
            [directions[index] for index in self.is_cost],
            self.weights.tolist(),
            [functions[index] for index in self.functions],
        ]
        for key, values in self.thresholds.items():
            rows.append(
                [
                    round(value, 4) if key in keys or self.dialect != "visual-promethee" else "n/a"
                    for value, keys in zip(values.tolist(), used_keys, strict=True)
                ]
            )
        return [[label, *row] for label, row in zip(labels, rows, strict=True)]

    @property
    def header(self):
        return ["Option", *self.criteria]

    def make_rows(self, cells):
        return [[name, *row] for name, row in zip(self.alternatives, cells.tolist(), strict=True)]

    def make_triangle_rows(self, expert_index):
        triangles = self.ratings[expert_index].tolist()
        return self.make_rows(np.array([[str(tuple(cell)) for cell in row] for row in triangles]))

    def compute_flows(self, values):
        """Return the net flows of `values` by the definitions of Brans and Vincke (1985)."""
        d = (values[:, None] - values[None]) * np.where(self.is_cost, -1, 1)
        q, p, s = self.thresholds.values()
        functions = [
            d > 0,
            d > q,
            np.clip(d / p, 0, 1),
            0.5 * (d > q) + 0.5 * (d > p),
            np.clip((d - q) / (p - q), 0, 1),
            (d > 0) * (1 - np.exp(-(d**2) / (2 * s**2))),
        ]
        preferences = np.choose(self.functions, functions) @ self.weights / self.weights.sum()
        flows = (preferences.sum(axis=1) - preferences.sum(axis=0)) / (len(values) - 1)
        return dict(zip(self.alternatives, flows, strict=True))


def transpose(rows):
    return [list(column) for column in zip(*rows, strict=True)]


def write_csv(directory, rows, name="sheet.csv", delimiter=","):
    with (directory / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return directory / name


def write_workbook(directory, sheets):
    with pd.ExcelWriter(directory / "book.xlsx") as workbook:
        for title, rows in sheets.items():
            pd.DataFrame(rows).to_excel(workbook, sheet_name=title, header=False, index=False)
    return directory / "book.xlsx"


def assert_flows(expected, source, *arguments, **options):
    actual = mcdm_bc.rank(source, *arguments, **options).flows["phi"].to_dict()
    assert actual == pytest.approx(expected, abs=1e-9)


@pytest.fixture(params=[0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def problem(request):
    return Problem.from_seed(request.param)


def test_settings_rows_and_columns_give_the_same_flows(problem, tmp_path):
    header, settings = problem.header, problem.settings_rows
    data, expected = problem.make_rows(problem.modes), problem.compute_flows(problem.modes)
    for rows in (
        [header, *data, *settings],
        [header, *settings, *data],
        [*settings, header, *data],
        [["Criteria", *header[1:]], *settings[:2], *data, [], *settings[2:]],
    ):
        assert_flows(expected, write_csv(tmp_path, rows))
    columns = transpose([header, *settings, *data])
    assert_flows(expected, write_csv(tmp_path, columns))
    assert_flows(expected, write_csv(tmp_path, columns), transpose=True)
    coded_columns = [[f"C{index}" if index else "Code", *row] for index, row in enumerate(columns)]
    coded_columns[0][1] = "Criterion"
    assert_flows(expected, write_csv(tmp_path, coded_columns))
    frame = pd.DataFrame([*data, *settings], columns=header)
    frame.to_csv(tmp_path / "indexed.csv")
    for source in (
        tmp_path / "indexed.csv",
        frame,
        frame.set_index("Option"),
        frame.set_index("Option").T,
    ):
        assert_flows(expected, source)


def test_decimal_commas_give_the_same_flows(problem, tmp_path):
    rows = [problem.header, *problem.make_rows(problem.modes), *problem.settings_rows]
    rows = [
        [str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row]
        for row in rows
    ]
    for layout in rows, transpose(rows):
        path = write_csv(tmp_path, layout, delimiter=";")
        assert_flows(problem.compute_flows(problem.modes), path)


def test_criteria_sheet_gives_the_same_flows(problem, tmp_path):
    data = [problem.header, *problem.make_rows(problem.modes)]
    settings = [["Criterion", *problem.criteria], *problem.settings_rows]
    expected = problem.compute_flows(problem.modes)
    assert_flows(
        expected, write_workbook(tmp_path, {"Criteria": transpose(settings), "Data": data})
    )
    path = write_workbook(tmp_path, {"Data": transpose(data), "Sheet2": settings})
    assert_flows(expected, path, criteria_sheet="Sheet2")


def test_starter_file_reproduces_the_flows_without_the_settings(problem, tmp_path, mcdm):
    data = [problem.header, *problem.make_rows(problem.modes)]
    path = write_csv(tmp_path, [*data, *problem.settings_rows])
    assert mcdm("criteria", "new", path, "-o", tmp_path / "new.toml").exit_code == 0
    assert_flows(
        problem.compute_flows(problem.modes), write_csv(tmp_path, data), tmp_path / "new.toml"
    )


def test_triangles_in_one_cell_or_three_columns_give_the_same_flows(problem, tmp_path):
    header, settings = problem.header, problem.settings_rows
    expected = problem.compute_flows(problem.ratings[0].mean(axis=-1))
    assert_flows(expected, write_csv(tmp_path, [header, *problem.make_triangle_rows(0), *settings]))
    data = problem.make_rows(problem.ratings[0].reshape(len(problem.alternatives), -1))

    def spread_cells(row):
        return [row[0], *(cell for value in row[1:] for cell in (value, "", ""))]

    wide_settings = list(map(spread_cells, settings))
    wide_settings[1][1:] = (problem.weights[:, None] * [0.5, 1, 1.5]).ravel().round(4).tolist()
    for header_rows in (
        [["Option", *(f"{name}_{vertex}" for name in problem.criteria for vertex in "lmu")]],
        [spread_cells(header)],
        [spread_cells(header), ["", *"lmu" * len(problem.criteria)]],
        [spread_cells(header), ["", *["low", "mid", "high"] * len(problem.criteria)]],
    ):
        assert_flows(expected, write_csv(tmp_path, [*header_rows, *data, *wide_settings]))


def test_every_layout_of_experts_gives_the_same_flows(problem, tmp_path):
    header, settings = problem.header, problem.settings_rows
    expected = problem.compute_flows(problem.ratings.mean(axis=(0, -1)))
    tables = {expert: problem.make_triangle_rows(index) for index, expert in enumerate(EXPERTS)}
    data = [[expert, *row] for expert, rows in tables.items() for row in rows]
    sparse_data = [[row[0] if row[1] == "Pump 0" else "", *row[1:]] for row in data]
    for rows in (
        [["Expert", *header], *data, *(["", *row] for row in settings)],
        [["Expert", *header], *([row[0], "", *row[1:]] for row in settings), *sparse_data],
        [
            ["Option", "Rater", *header[1:]],
            *sorted([row[1], row[0], *row[2:]] for row in data),
            *([row[0], "", *row[1:]] for row in settings),
        ],
    ):
        assert_flows(expected, write_csv(tmp_path, rows))
    rows = [["Clinician", *header], *data, *(["", *row] for row in settings)]
    assert_flows(expected, write_csv(tmp_path, rows), expert="clinician")

    labels, *criterion_settings = transpose(settings)
    long_rows = [
        [expert, name, criterion, cell, *criterion_settings[index]]
        for expert, name, *cells in data
        for index, (criterion, cell) in enumerate(zip(problem.criteria, cells, strict=True))
    ]
    long_header = ["expert", "device", "criterion", "rating", *labels]
    assert_flows(expected, write_csv(tmp_path, [long_header, *long_rows]))
    assert_flows(expected, pd.DataFrame(long_rows, columns=long_header).set_index("expert"))

    criteria = transpose([["Criterion", *problem.criteria], *settings])
    by_criterion = [
        [criterion if row_index == 0 else "", name]
        + [tables[expert][row_index][index] for expert in EXPERTS]
        for index, criterion in enumerate(problem.criteria, 1)
        for row_index, name in enumerate(problem.alternatives)
    ]
    sheets = {"Ratings": [["Criteria", "Candidates", *EXPERTS], *by_criterion], "Weights": criteria}
    assert_flows(expected, write_workbook(tmp_path, sheets))
    sheets = {expert: [header, *rows] for expert, rows in tables.items()}
    assert_flows(expected, write_workbook(tmp_path, sheets | {"Criteria": criteria}))
    sheets = {name: rows + settings for name, rows in zip("XYZ", sheets.values(), strict=True)}
    assert_flows(expected, write_workbook(tmp_path, sheets), expert="sheets")
