"""Text decoding, and the cleaning, parsing and classification of single cells."""

import math
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from mcdm_bc.diagnostics import Diagnostic, Option
from mcdm_bc.exceptions import InputError

_PADDING_CHARACTERS = " \t\r\n\v\f\0\x1a\ufeff\u200b\u200e\u200f"
_SPACE_TRANSLATION = str.maketrans("\xa0\u2007\u2009\u202f\u3000", "     ")
_QUOTE_PAIRS = {"''", '""', "‘’", "“”"}
_FORMULA_ESCAPE_PATTERN = re.compile(r"""(^|;)'(?=[\s"]*[=@+-])""")

MISSING_MARKERS = frozenset(
    ["", "?", "NA", "na", "N/A", "n/a", "N/a", "NaN", "nan", "NULL", "<NA>", "#N/A", "#NULL!"]
)
# These are missing only in a numeric column. As text they may be levels: "-" or "Na".
_NUMERIC_MISSING_MARKERS = {marker.lower() for marker in MISSING_MARKERS}.union(
    ["-", "--", "–", "—", "−", ".", "n.a.", "\\n"]
)
_ASCII_TRANSLATION = str.maketrans("−–‐‑－＋．，％’", "-----+.,%'")
_CURRENCY_PATTERN = "[$€£¥₹]"


def convert_to_utf8(
    content: bytes, source_name: str, encoding: str | None = None
) -> tuple[bytes, list[Diagnostic]]:
    """Return `content` converted from `encoding` to UTF-8, and diagnostics.

    If `encoding` is None, the encoding is detected, and a non-Unicode encoding is reported in a
    diagnostic. `source_name` prefixes messages.
    """
    if content.isascii() and not encoding:
        return content, []
    source_encoding = encoding or _detect_encoding(content)
    try:
        text = content.decode(source_encoding)
    except (LookupError, ValueError) as error:
        if encoding or not isinstance(error, UnicodeDecodeError):
            raise InputError(
                "decoding-failed",
                t"{source_name}: the file cannot be decoded with {Option('encoding', encoding)}: "
                t"{error}",
            ) from None
        line_number = len(error.object[: error.start + 1].splitlines())
        raise InputError(
            "unknown-encoding",
            t"{source_name}, line {line_number}: byte 0x{error.object[error.start]:02x} is not "
            t"valid UTF-8. Save the file as UTF-8 or, for the main table, pass its code page with "
            t"{Option('encoding')}, such as cp1251.",
        ) from None
    diagnostic = Diagnostic(
        "assumed-encoding",
        t"{source_name}: decoded as {source_encoding}. If characters look wrong, pass "
        t"{Option('encoding')}.",
    )
    diagnostics = [] if encoding or source_encoding.startswith("utf") else [diagnostic]
    return text.removeprefix("\ufeff").encode(errors="replace"), diagnostics


def _detect_encoding(content: bytes) -> str:
    """Return the encoding of `content`, or "utf_8" if no candidate encoding can decode it."""
    import charset_normalizer  # slow to import, and an ASCII file does not need it

    # Other code pages are not candidates: one "é" among numbers is detected as Chinese or Baltic.
    candidate_encodings = ["utf_8", "utf_16", "utf_32"]
    # Windows-1252 decodes almost any byte, so it would misdecode UTF-8 or non-Latin text.
    if content.decode(errors="ignore").isascii() and not re.search(rb"[\xc0-\xff]{3}", content):
        candidate_encodings.append("cp1252")
    best_match = charset_normalizer.from_bytes(
        content, cp_isolation=candidate_encodings, threshold=math.inf
    ).best()
    return best_match.encoding if best_match else "utf_8"


def clean_cell(cell: str) -> str:
    """Return `cell` in Unicode normal form NFC, without surrounding whitespace and quotes.

    The apostrophe that escapes formula injection in CSV output (`'+ve`) is removed.
    """
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).translate(_SPACE_TRANSLATION)
    cell = cell.strip(_PADDING_CHARACTERS)
    if cell[:1] + cell[-1:] in _QUOTE_PAIRS and cell[0] not in cell[1:-1]:
        return cell[1:-1].strip(_PADDING_CHARACTERS)
    return _FORMULA_ESCAPE_PATTERN.sub(r"\1", cell) if "'" in cell else cell


def _compile_number_pattern(decimal: str, thousands_separator: str) -> re.Pattern[str]:
    grouped_digits = (
        rf"(?!0)\d{{1,3}}(?P<group>[{thousands_separator} '])\d{{3}}(?:(?P=group)\d{{3}})*"
    )
    return re.compile(
        rf"(?P<sign>[+-]?)(?:{_CURRENCY_PATTERN} "
        rf"?)?(?=[{decimal}]?\d)(?P<integer>{grouped_digits}|\d*)"
        rf"(?:[{decimal}](?P<fraction>\d*))?(?:[eE](?P<power>[+-]?\d{{1,3}}))?"
        rf"(?: ?(?P<percent>%)| ?{_CURRENCY_PATTERN})?"
    )


_NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}


def parse_number(text: str, decimal: str | None = None) -> float | None:
    """Return the finite number in `text` (`−1,5`, `1 234.5`, `97.5%` as 0.975), or None.

    `decimal` is the decimal mark for ambiguous text such as `1,234` and `1.234`. If `decimal` is
    None, `1,234` gives None and `1.234` is parsed with a decimal point.
    """
    cell = clean_cell(text)
    point_value = parse_with_decimal_mark(cell, ".")
    comma_value = parse_with_decimal_mark(cell, ",")
    if point_value is None or comma_value is None:
        return comma_value if point_value is None else point_value
    if decimal is None and "," in cell:
        return None
    return comma_value if decimal == "," else point_value


def parse_with_decimal_mark(cell: str, decimal: str) -> float | None:
    """Return the number in a cleaned `cell` whose decimal mark is `decimal`, or None."""
    match = _NUMBER_PATTERNS[decimal].fullmatch(
        cell if cell.isascii() else cell.translate(_ASCII_TRANSLATION)
    )
    if match is None:
        return None
    sign, integer_digits, thousands_separator, fraction_digits, exponent_text, percent_sign = (
        match.groups()
    )
    # Shifting the exponent parses 97.1% as exactly 0.971, which dividing by 100 would not.
    exponent = int(exponent_text or 0) - (2 if percent_sign else 0)
    value = float(
        f"{sign}{integer_digits.replace(thousands_separator or ' ', '')}"
        f".{fraction_digits or 0}e{exponent}"
    )
    return value if math.isfinite(value) else None


@lru_cache(maxsize=8192)  # header detection tests the same cells many times
def is_number(cell: str) -> bool:
    return (
        parse_with_decimal_mark(cell, ".") is not None
        or parse_with_decimal_mark(cell, ",") is not None
    )


def is_percent(cell: str) -> bool:
    return cell.endswith(("%", "％"))


def is_missing_number(cell: str) -> bool:
    """Return True if `cell` marks a missing value in a numeric column."""
    return cell.lower() in _NUMERIC_MISSING_MARKERS


def is_text(cell: str) -> bool:
    """Return True if `cell` is neither a number nor a missing-value marker."""
    return not is_missing_number(cell) and not is_number(cell)


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark, point or comma, of the unambiguous `cells`.

    Return None if the unambiguous `cells` contain neither mark or both marks.
    """
    decimal_marks = set()
    for cell in cells:
        point_value = parse_with_decimal_mark(cell, ".")
        comma_value = parse_with_decimal_mark(cell, ",")
        if (point_value is None) != (comma_value is None):
            decimal_marks.add("," if point_value is None else ".")
    return decimal_marks.pop() if len(decimal_marks) == 1 else None
