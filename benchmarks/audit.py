"""The audit's detection rate for unlabelled patient ids, and its false positive rate."""

import string
from itertools import product

import numpy as np
import pandas as pd

from mcdm_bc.data import dataset_from_arrays
from mcdm_bc.exceptions import InputError

ID_GENERATORS = {
    "counted": lambda rng, n: np.arange(1, n + 1),
    "sparse": lambda rng, n: rng.choice(900_000, n, replace=False) + 100_000,
    "prefixed": lambda rng, n: np.array([f"K-{i:04}" for i in rng.permutation(n)]),
    "letters": lambda rng, n: np.array([make_random_word(rng) for _ in range(n)]),
    "inside": lambda rng, n: np.array([f"scan_{i:03}" for i in rng.permutation(n)]),
}
FEATURE_GENERATORS = {
    "age": lambda rng, n, z: (58 + 12 * z).round(),
    "count": lambda rng, n, z: rng.poisson(np.exp(1.5 + z / 2)),
    "score": lambda rng, n, z: rng.integers(1, 101, n),
    "pressure": lambda rng, n, z: (130 + 20 * z).round(-1) + rng.integers(0, 5, n) * 2,
    "income": lambda rng, n, z: np.exp(10.5 + z / 2).round(-2),
    "year": lambda rng, n, z: rng.integers(1990, 2024, n),
    "ward": lambda rng, n, z: rng.integers(101, 116, n),
    "town": lambda rng, n, z: rng.choice([make_random_word(rng) for _ in range(25)], n),
}


def make_random_word(rng: np.random.Generator) -> str:
    return "".join(rng.choice(list(string.ascii_lowercase), 7))


def make_table_with_hidden_id(
    seed: int, patient_count: int, noise: float, shuffled: bool, form: str | None = None
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a noise table whose patient id has a random column name, and each row's patient.

    `noise` is the within-patient SD divided by the between-patient SD. The outcome is per patient
    if `seed` is odd, and otherwise per visit.
    """
    rng = np.random.default_rng(seed)
    max_visits = rng.integers(2, 9)
    visit_counts = (
        np.full(patient_count, max_visits)
        if rng.random() < 0.5
        else rng.integers(1, max_visits + 2, patient_count)
    )
    patient_indices = np.repeat(np.arange(patient_count), visit_counts)
    column_count = rng.integers(3, 13)
    cells = rng.normal(size=(patient_count, column_count))[patient_indices] + noise * rng.normal(
        size=(len(patient_indices), column_count)
    )
    table = pd.DataFrame(cells.round(2)).add_prefix("x")
    form = form or rng.choice(list(ID_GENERATORS))
    ids = ID_GENERATORS[form](rng, patient_count)[patient_indices]
    if form == "inside":
        ids = [f"{name}_{row}" for row, name in enumerate(ids)]
    table.insert(rng.integers(column_count + 1), make_random_word(rng), ids)
    is_positive = (
        (rng.random(patient_count) < 0.4)[patient_indices]
        if seed % 2
        else rng.random(len(patient_indices)) < 0.4
    )
    table["outcome"] = np.where(is_positive, "yes", "no")
    order = rng.permutation(len(patient_indices)) if shuffled else np.arange(len(patient_indices))
    return table.iloc[order].reset_index(drop=True), patient_indices[order]


def make_ungrouped_table(seed: int, row_count: int) -> pd.DataFrame:
    """Return independent rows of correlated integer and text features under random names."""
    rng = np.random.default_rng(seed)
    health = rng.normal(size=row_count)
    table = pd.DataFrame(
        {
            make_random_word(rng): generate(
                rng, row_count, 0.7 * health + 0.7 * rng.normal(size=row_count)
            )
            for generate in FEATURE_GENERATORS.values()
        }
    )
    table["outcome"] = np.where(health + rng.normal(size=row_count) > 0.6, "yes", "no")
    return table.sort_values(rng.choice(table.columns), ignore_index=True) if seed % 2 else table


def classify_audit_result(table: pd.DataFrame, patient_indices: np.ndarray | None = None) -> str:
    try:
        groups = dataset_from_arrays(table, "outcome").groups
    except InputError:
        return "stopped"
    if groups is None:
        return "ungrouped"
    return (
        "grouped"
        if patient_indices is None or (groups == pd.factorize(patient_indices)[0]).all()
        else "misgrouped"
    )


def main(table_count: int = 50) -> None:
    for patient_count, shuffled in product((20, 100, 500), (False, True)):
        detection_rates = [
            np.mean(
                [
                    classify_audit_result(
                        *make_table_with_hidden_id(seed, patient_count, noise, shuffled)
                    )
                    == "grouped"
                    for seed in range(table_count)
                ]
            )
            for noise in (0.1, 0.5, 1.0, 2.0)
        ]
        rates = ", ".join(f"{rate:.0%}" for rate in detection_rates)
        order = "shuffled" if shuffled else "in order"
        print(
            f"Ids found of {patient_count} patients, {order}, at noise 0.1, 0.5, 1 and 2: {rates}"
        )
    for row_count in 60, 300, 3_000:
        results = [
            classify_audit_result(make_ungrouped_table(seed, row_count))
            for seed in range(4 * table_count)
        ]
        print(
            f"Ungrouped tables of {row_count:,} rows: {pd.Series(results).value_counts().to_dict()}"
        )


if __name__ == "__main__":
    main()
