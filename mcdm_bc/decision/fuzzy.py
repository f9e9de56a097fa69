"""Fuzzy numbers, linguistic terms, and the parsing of both.

An array of trapezoids has the four vertices of each fuzzy number along its last axis.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from string.templatelib import Template
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcdm_bc.arrays import Floats, round_significant
from mcdm_bc.decision.catalogue import normalize_name
from mcdm_bc.exceptions import InputError
from mcdm_bc.io import parse_number

MAX_MAGNITUDE = 1e150  # so that no sum, difference or square overflows
# By number of vertices, the indices that expand the vertices to a trapezoid.
TRAPEZOID_INDICES = {1: (0, 0, 0, 0), 2: (0, 0, 1, 1), 3: (0, 1, 1, 2), 4: (0, 1, 2, 3)}
_DIGIT_GROUP_PATTERN = re.compile(r"[1-9]\d{0,2}(?:[, ]\d{3}){2,3}")
_DECIMAL_LITERAL = r"-?\d{1,20}(?:\.\d{1,20})?"
_RANGE_PATTERN = re.compile(r"([-−]?[\d.,]*\d%?) ?(?:[-–—]|\.\.|to) ?([-−]?[\d.,]*\d%?)")


class ParsedNumber(NamedTuple):
    value: float  # 95% is 0.95
    is_percent: bool = False


def parse_finite_number(raw_value: object) -> ParsedNumber | None:
    """Parse `raw_value` as a finite number, or return None. Ambiguous text ("1,000") gives None."""
    raw_value = raw_value.item() if isinstance(raw_value, np.generic) else raw_value
    if isinstance(raw_value, int | float) and not isinstance(raw_value, bool):
        return ParsedNumber(float(raw_value)) if abs(raw_value) <= MAX_MAGNITUDE else None
    value = parse_number(raw_value) if isinstance(raw_value, str) and len(raw_value) <= 64 else None
    if value is None or abs(value) > MAX_MAGNITUDE:
        return None
    return ParsedNumber(value, str(raw_value).rstrip().endswith(("%", "％")))


@dataclass(frozen=True)
class FuzzyNumber:
    """A trapezoidal fuzzy number. Triangles, intervals and crisp numbers are special cases.

    The membership is 1 from `core_low` to `core_high`, and decreases linearly to 0 at `low` and
    at `high`.
    """

    low: float
    core_low: float
    core_high: float
    high: float

    def __post_init__(self) -> None:
        if not self.low <= self.core_low <= self.core_high <= self.high:
            raise InputError(
                "invalid-fuzzy-number",
                t"the fuzzy number {self:g} is out of order. Write its vertices in ascending "
                t"order, such as [low, mode, high].",
            )

    @classmethod
    def from_vertices(cls, *vertices: float) -> FuzzyNumber:
        """Return the crisp number, interval, triangle or trapezoid with 1 to 4 `vertices`."""
        return cls(*(vertices[index] for index in TRAPEZOID_INDICES[len(vertices)]))

    @classmethod
    def from_crisp(cls, value: float) -> FuzzyNumber:
        return cls(value, value, value, value)

    @classmethod
    def sum(cls, numbers: Iterable[FuzzyNumber]) -> FuzzyNumber:
        """Return the vertex-wise sum of the weights `numbers`, scaled to the sum of the centroids.

        The scale factor is 1 unless a weight is a trapezoid, whose centroid is not additive. The
        vertices are rounded to remove floating-point error.
        """
        trapezoids = np.array([number.trapezoid for number in numbers], dtype=float)
        vertex_sums = trapezoids.sum(axis=0)
        if centroid := compute_centroids(vertex_sums):
            vertex_sums *= compute_centroids(trapezoids).sum() / centroid
        return cls(*(round_significant(vertex_sum, 14) for vertex_sum in vertex_sums))

    @property
    def trapezoid(self) -> tuple[float, float, float, float]:
        return self.low, self.core_low, self.core_high, self.high

    @property
    def vertices(self) -> tuple[float, ...]:
        """The shortest sequence of arguments for which `from_vertices` returns this number."""
        if self.is_crisp:
            return (self.low,)
        if self.core_low == self.core_high:
            return self.low, self.core_low, self.high
        is_interval = (self.low, self.high) == (self.core_low, self.core_high)
        return (self.low, self.high) if is_interval else self.trapezoid

    @property
    def is_crisp(self) -> bool:
        return self.low == self.high

    @cached_property
    def centroid(self) -> float:
        """The centroid (Yager index), which is the defuzzified value."""
        return self.low if self.is_crisp else float(compute_centroids(np.array(self.trapezoid)))

    def scale(self, factor: float) -> FuzzyNumber:
        """Return this number multiplied by the non-negative `factor`."""
        return FuzzyNumber(*(vertex * factor for vertex in self.trapezoid))

    def __str__(self) -> str:
        return format(self)

    def __format__(self, format_spec: str) -> str:
        """Return the `vertices` formatted by `format_spec`, in brackets unless crisp."""
        vertex_text = ", ".join(format(vertex, format_spec) for vertex in self.vertices)
        return vertex_text if self.is_crisp else f"[{vertex_text}]"


def compute_centroids(trapezoids: Floats) -> Floats:
    """Return the centroid of each of `trapezoids`. For a triangle, it is the mean vertex."""
    low, core_low, core_high, high = np.moveaxis(trapezoids, -1, 0)
    is_crisp, core_width = low == high, core_high - core_low
    core_fraction = core_width / np.where(is_crisp, 1, high - low + core_width)
    centroids = (low + core_high + high - core_fraction * (high - core_low)) / 3
    return np.asarray(np.where(is_crisp, low, centroids))


def compute_quantiles(trapezoids: Floats, probabilities: Floats) -> Floats:
    """Return the quantiles at `probabilities` of `trapezoids`, with broadcasting.

    The density is proportional to the membership function, so its mean is the centroid.
    """
    low, core_low, core_high, high = np.moveaxis(trapezoids, -1, 0)
    left_width, right_width = core_low - low, high - core_high
    total_area = (high - low + core_high - core_low) / 2
    left_area, right_area = probabilities * total_area, (1 - probabilities) * total_area
    quantiles: Floats = np.select(
        [2 * left_area < left_width, 2 * right_area < right_width],
        [low + np.sqrt(2 * left_area * left_width), high - np.sqrt(2 * right_area * right_width)],
        core_low + (left_area - left_width / 2),
    )
    return quantiles


LinguisticScale = Mapping[str, FuzzyNumber]

# Mustapha et al. (2022), doi:10.3390/diagnostics12061326, Table 2.
DEFAULT_TERMS: LinguisticScale = {
    "VL": FuzzyNumber.from_vertices(0, 0, 0.25),
    "L": FuzzyNumber.from_vertices(0, 0.25, 0.5),
    "M": FuzzyNumber.from_vertices(0.25, 0.5, 0.75),
    "H": FuzzyNumber.from_vertices(0.5, 0.75, 1),
    "VH": FuzzyNumber.from_vertices(0.75, 1, 1),
}
_TERM_ABBREVIATIONS = {"verylow": "vl", "low": "l", "medium": "m", "high": "h", "veryhigh": "vh"}
_TERM_ALIASES = _TERM_ABBREVIATIONS | {
    term + abbreviation: abbreviation for term, abbreviation in _TERM_ABBREVIATIONS.items()
}


def normalize_term(term: object) -> str:
    """Return the lookup key of `term`, which is equal for "VH", "very high" and "Very High (VH)".

    "H-" and "H" have different keys.
    """
    term_text = str(term).strip()
    term_key = normalize_name(term_text) + term_text.removeprefix(term_text.rstrip("-−")).replace(
        "−", "-"
    )
    return _TERM_ALIASES.get(term_key, term_key)


def find_term(text: object, terms: LinguisticScale) -> FuzzyNumber | None:
    """Return the fuzzy number that `text` denotes in `terms`, or None."""
    term_key = normalize_term(text)
    return next(
        (number for term, number in terms.items() if normalize_term(term) == term_key), None
    )


def parse_fuzzy_number(raw_value: object) -> FuzzyNumber | None:
    """Parse `raw_value` as a number, an interval, a triangle or a trapezoid, or return None.

    Examples are 5, "4–6", "[4, 6]", "(4, 5, 7)" and [4, 5, 6, 8].
    """
    if isinstance(raw_value, FuzzyNumber):
        return raw_value
    if number := parse_finite_number(raw_value):
        return FuzzyNumber.from_crisp(number.value)
    if isinstance(raw_value, str):
        raw_value = _split_vertices(raw_value.strip())
    if isinstance(raw_value, np.ndarray):
        raw_value = raw_value.tolist()
    if not isinstance(raw_value, list | tuple) or not 2 <= len(raw_value) <= 4:
        return None
    parsed_vertices = [number for vertex in raw_value if (number := parse_finite_number(vertex))]
    if len(parsed_vertices) < len(raw_value):
        return None
    # In "80–90%", the percent sign applies to both vertices.
    has_percent_suffix = parsed_vertices[-1].is_percent
    return FuzzyNumber.from_vertices(
        *(
            round_significant(value / 100, 15) if has_percent_suffix and not is_percent else value
            for value, is_percent in parsed_vertices
        )
    )


def parse_trapezoid_literals(texts: pd.Index) -> Floats:
    """Return the trapezoid of each of `texts` in the form "(1, 2.5, 3)" or "[1,2,3,4]", or NaN.

    This is a vectorized subset of `parse_fuzzy_number`, for large matrices.
    """
    trapezoids = np.full((len(texts), 4), np.nan)
    text_array = pa.array(texts, pa.large_string())
    for delimiter, vertex_count in product((", ", ","), (3, 4)):
        pattern = rf"^[(\[]{delimiter.join([_DECIMAL_LITERAL] * vertex_count)}[)\]]$"
        is_match = pc.match_substring_regex(text_array, pattern)
        vertex_texts = pc.split_pattern(
            pc.utf8_trim(text_array.filter(is_match), "()[]"), delimiter
        )
        vertices = np.asarray(pc.list_flatten(vertex_texts).cast(pa.float64()))
        vertex_indices = TRAPEZOID_INDICES[vertex_count]
        trapezoids[np.asarray(is_match)] = vertices.reshape(-1, vertex_count)[:, vertex_indices]
    trapezoids[(np.diff(trapezoids) < 0).any(axis=1)] = np.nan
    return trapezoids


def validate_digit_groups(texts: Iterable[str], hint: Template | str = "") -> None:
    """Raise InputError if a column's `texts` may be either large numbers or fuzzy numbers.

    "100,200,300" is ambiguous, unless the groups of another cell are out of order, as in
    "2,500,000". `hint` is appended to the message.
    """
    groups_by_text = {
        text: re.split("[, ]", text) for text in texts if _DIGIT_GROUP_PATTERN.fullmatch(text)
    }
    if groups_by_text and all(
        digit_groups == sorted(digit_groups, key=int) for digit_groups in groups_by_text.values()
    ):
        text, digit_groups = next(iter(groups_by_text.items()))
        raise InputError(
            "ambiguous-digit-groups",
            t"{text!r} may be one number or a fuzzy number. Write ({', '.join(digit_groups)})"
            t" or {''.join(digit_groups)}.{hint}",
        )


def _split_vertices(text: str) -> list[str]:
    """Return the text of each vertex in `text`, or [] if `text` is ambiguous."""
    inner_text = text.strip("[]()").strip()
    if range_match := _RANGE_PATTERN.fullmatch(inner_text):
        return list(range_match.groups())
    if ";" in inner_text:
        return inner_text.split(";")
    # A comma is a decimal mark in "(0,5, 1, 1,5)", and a delimiter in "(1,2,4)" and "(1,2, 4)".
    spaced_texts, comma_texts = re.split(r"\s*,\s+|\s+", inner_text), inner_text.split(",")
    if len(comma_texts) == 4 and ", " in inner_text and len(spaced_texts) < 4:
        return []  # "(1,2, 3, 4)" is valid in both readings
    vertex_texts = spaced_texts if len(spaced_texts) > 2 or "," not in inner_text else comma_texts
    # "1,500" and "1 500" are single numbers, and "(1,500)" is negative in accounting notation.
    is_number = len(vertex_texts) == 2 and not (text.startswith("[") or ", " in inner_text)
    return [] if is_number else vertex_texts
