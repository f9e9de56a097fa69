"""Write a SYNTHETIC table in the shape of BCSC's risk.txt. It describes no real woman.

    python examples/sakri2023/make_stand_in.py stand-in
    MCDM_BC_DATA=stand-in mcdm-bc inspect bcsc

Within each class the risk factors are drawn independently, from the totals of the BCSC risk
estimation data (Barlow et al., JNCI 98(17), 2006, doi:10.1093/jnci/djj331). Every count is 1, and
cancers are as common as among the rows that Sakri and Basheer took for cases. Results on this
table show how the methods behave; they say nothing about breast cancer.
"""

from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

# For each risk factor, in the file's order: code: (cancers, mammograms).
TOTALS = {
    "menopaus": {0: (1726, 568215), 1: (9300, 1642824), 9: (612, 181959)},
    "agegrp": {
        1: (88, 42758), 2: (648, 287281), 3: (1281, 387246), 4: (1704, 428312),
        5: (1795, 334132), 6: (1576, 263521), 7: (1467, 231904), 8: (1420, 203106),
        9: (1089, 145102), 10: (570, 69636),
    },
    "density": {
        1: (328, 148209), 2: (3361, 782384), 3: (3726, 674008), 4: (717, 136011),
        9: (3506, 652386),
    },
    "race": {
        1: (8698, 1738015), 2: (425, 102998), 3: (576, 121534), 4: (82, 28359),
        5: (102, 22288), 9: (1755, 379804),
    },
    "Hispanic": {0: (8772, 1749604), 1: (584, 157340), 9: (2282, 486054)},
    "bmi": {
        1: (2474, 508897), 2: (1703, 325352), 3: (754, 144823), 4: (400, 77821),
        9: (6307, 1336105),
    },
    "agefirst": {0: (3607, 722195), 1: (724, 141287), 2: (1081, 201222), 9: (6226, 1328294)},
    "nrelbc": {0: (7934, 1718360), 1: (1913, 295768), 2: (143, 15551), 9: (1648, 363319)},
    "brstproc": {0: (7614, 1722256), 1: (2799, 420430), 9: (1225, 250312)},
    "lastmamm": {0: (8566, 1799934), 1: (267, 34046), 9: (2805, 559018)},
    "surgmeno": {0: (4316, 717966), 1: (2180, 427332), 9: (5142, 1247700)},
    "hrt": {0: (3985, 729196), 1: (3950, 683350), 9: (3703, 980452)},
}  # fmt: skip
CANCER_PREVALENCE = 6_769 / 180_465
INVASIVE_FRACTION = 0.8  # of cancers; an assumption
ROW_FORMAT = "%d %2d" + " %d" * 13 + " %6d"
MARKER_FILE = "SYNTHETIC.txt"


def generate_rows(row_count: int, seed: int) -> NDArray[np.int64]:
    rng = np.random.default_rng(seed)
    cancer = rng.permutation(row_count) < round(row_count * CANCER_PREVALENCE)
    factors = []
    for totals in TOTALS.values():
        cancers, exams = np.array(list(totals.values())).T
        with_cancer, without_cancer = (
            rng.choice(list(totals), row_count, p=counts / counts.sum())
            for counts in (cancers, exams - cancers)
        )
        factors.append(np.where(cancer, with_cancer, without_cancer))
    invasive = cancer & (rng.random(row_count) < INVASIVE_FRACTION)
    training = count = np.ones(row_count, dtype=np.int64)
    return np.column_stack([*factors, invasive, cancer, training, count])


@click.command(help="Write a synthetic, BCSC-shaped risk.txt into DIRECTORY.")
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--rows", type=click.IntRange(100, 5_000_000), default=3_000, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def main(directory: Path, rows: int, seed: int) -> None:
    path = directory / "risk.txt"
    if path.exists() and not (directory / MARKER_FILE).exists():
        raise click.UsageError(f"{path} may be the real data. Choose another directory.")
    directory.mkdir(parents=True, exist_ok=True)
    (directory / MARKER_FILE).write_text(f"risk.txt is synthetic: make_stand_in.py, seed {seed}.\n")
    np.savetxt(path, generate_rows(rows, seed), fmt=ROW_FORMAT)
    click.echo(f"Wrote {rows:,} synthetic rows to {path}.")


if __name__ == "__main__":
    main()
