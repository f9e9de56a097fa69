"""Patterns that match column names to roles. Test a name with `name in PATIENT_ID_PATTERN`."""

import re
from functools import lru_cache

from mcdm_bc.io.limits import MAX_COLUMNS

_WORD_PATTERN = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+|#")
_TARGET_STOP_WORDS = {
    "is", "has", "in", "of", "to", "at", "the", "and", "within", "after", "next", "last",
    "status", "flag", "label", "class", "target", "outcome", "result", "time",
    "day", "days", "week", "weeks", "month", "months", "year", "years", "yr", "hospital",
}  # fmt: skip


@lru_cache(maxsize=MAX_COLUMNS)  # each name is matched against many patterns
def normalize_name(name: str) -> str:
    """Return `name` as lowercase words: "patient id" for both `PatientID` and `patient_id`."""
    return " ".join(_WORD_PATTERN.findall(name)).casefold()


def has_common_word(column_name: str, target_name: str) -> bool:
    """Return True if `column_name` and `target_name` share a word.

    Words in `_TARGET_STOP_WORDS` are ignored.
    """
    target_words = [
        word
        for word in normalize_name(target_name).split()
        if word.isalpha() and word not in _TARGET_STOP_WORDS
    ]
    name_words = normalize_name(column_name).split()
    return any(
        target_word in name_words or (len(target_word) > 2 and target_word in "".join(name_words))
        for target_word in target_words
        if len(target_word) > 1
    )


class NamePattern:
    """A container of the column names whose normalized form matches one of `patterns`."""

    def __init__(self, *patterns: str) -> None:
        self.pattern = "|".join(patterns)
        self._fullmatch = re.compile(self.pattern).fullmatch

    def __contains__(self, name: str) -> bool:
        return self._fullmatch(normalize_name(name)) is not None


def _build_word_pattern(*patterns: str) -> str:
    """Return a regex for names that contain any of `patterns` as complete words."""
    return rf".*\b({'|'.join(patterns)})\b.*"


_PERSON_PATTERN = r"(patient(en|e)?|subject|participant|person|individual|donor|woman|animal)"
_ABBREVIATED_PERSON_PATTERN = (
    rf"({_PERSON_PATTERN}|pat|pt|subj)"  # PT alone is a clotting time or a stage
)
_CASE_PATTERN = r"(case|record|sample|specimen|encounter|row|accession)"
_RECORD_PATTERN = (
    rf"({_CASE_PATTERN}|study|serial|sl|sr|s|exam|image|slide|lesion|chart|file|registration)"
)
_ID_PATTERN = r"(ids?|identifier|uid|uuid|guid|barcode)"
_SERIAL_NUMBER_PATTERN = r"(code ?)?(number|nummer|num|nbr|nr|no|code|key|#)"
_TIME_UNIT_PATTERN = r"(time|length|duration|period|days?|weeks?|months?|mos?|years?|yrs?)"
_ENDPOINT_PATTERN = r"(survival|surv|follow ?up|fu|os|dfs|rfs|pfs|dss|dmfs|efs)"
_EVENT_PATTERN = (
    r"(event|death|recurrence|relapse|progression|censor\w*|last (contact|follow ?up|known))"
)

OUTCOME_PATTERN = NamePattern(r"diagnosis|class|classification|label|target|outcome|y")
OUTCOME_KEYWORD_PATTERN = NamePattern(
    _build_word_pattern(
        r"diagnos\w*|class\w*|label|target|outcome|status|result|response|event|severity|cancer",
        r"malignan\w*|recurrence|relapse|readmi\w*|death|died|dead|surviv\w*|mortality|disease",
    )
)
PATIENT_ID_PATTERN = NamePattern(
    rf"(\w+ )?{_ABBREVIATED_PERSON_PATTERN} ?({_ID_PATTERN}|{_SERIAL_NUMBER_PATTERN})"
    rf"|({_ID_PATTERN}|nr) ?{_ABBREVIATED_PERSON_PATTERN}|{_PERSON_PATTERN}",
    r"mrn|(medical record|nhs|hospital) (number|no)|pid|usubjid",
)
# Excludes `ward_id`, which may be a code that many samples share.
SAMPLE_ID_PATTERN = NamePattern(
    rf"(unique ?)?{_ID_PATTERN}( \d+)?|{_RECORD_PATTERN} ?{_ID_PATTERN}"
)
GENERIC_ID_PATTERN = NamePattern(
    rf"(.* )?{_ID_PATTERN}|{_ID_PATTERN} .*|{_RECORD_PATTERN} ?{_SERIAL_NUMBER_PATTERN}|"
    rf"{_CASE_PATTERN}"
)
IDENTIFIER_PATTERN = NamePattern(
    PATIENT_ID_PATTERN.pattern,
    SAMPLE_ID_PATTERN.pattern,
    GENERIC_ID_PATTERN.pattern,
    _SERIAL_NUMBER_PATTERN,
    r"index|idx|unnamed \d+",
)
_POSTCODE_PATTERN = r"(zip|post|postal) ?code|zip|plz"
CODE_PATTERN = NamePattern(rf"(.* )?({_ID_PATTERN}|{_POSTCODE_PATTERN})|icd( \d+)?( ?code)?")
LOCATION_PATTERN = NamePattern(
    rf"(.* )?({_POSTCODE_PATTERN}|city|town|county|district|province|country)"
)
FULL_NAME_PATTERN = NamePattern(rf"(({_ABBREVIATED_PERSON_PATTERN}|full) ?)?name")
PERSONAL_DATA_PATTERN = NamePattern(
    FULL_NAME_PATTERN.pattern,
    r"(first|last|given|family|sur) ?name|name (first|last)|e ?mail|address",
)
PHONE_PATTERN = NamePattern(
    rf"((home|work|cell|mobile) ?)?((tele)?phone|telefon|tel|mobile|fax) ?{_SERIAL_NUMBER_PATTERN}?"
)
DATE_PATTERN = NamePattern(_build_word_pattern("date|dob|birthdate|datetime|timestamp"))
FOLLOW_UP_PATTERN = NamePattern(
    _build_word_pattern(
        rf"{_ENDPOINT_PATTERN} ?(in )?{_TIME_UNIT_PATTERN}|{_TIME_UNIT_PATTERN} (of |to "
        rf")?(last )?{_ENDPOINT_PATTERN}|{_TIME_UNIT_PATTERN} survived",
        rf"{_TIME_UNIT_PATTERN} (to|until) (\w+ )?{_EVENT_PATTERN}",
    ),
    _build_word_pattern(
        rf"(relapse|recurrence|disease|progression|event|metastasis) free\b.* {_TIME_UNIT_PATTERN}"
    ),
    r".*(berleben|nachbeobacht|survie|supervivencia|sopravvivenza|sobrevida|overleving).*",
    rf".*\b{_EVENT_PATTERN} {_TIME_UNIT_PATTERN}( to)?|(overall )?{_ENDPOINT_PATTERN}|time( "
    rf"(in )?{_TIME_UNIT_PATTERN})?",
)
ENDPOINT_STATUS_PATTERN = NamePattern(
    rf"(\w+ )*({_ENDPOINT_PATTERN}|vital|{_EVENT_PATTERN} free) (status|event|censor\w*|indicator)"
)
# Matches several languages, and substrings. A match only relaxes the test on the values.
TIME_PATTERN = NamePattern(
    r".*(time|days|month|weeks|zeit|dauer|monate|tijd|duration|dur[eé]e|duraci|durata).*",
    _build_word_pattern(
        rf"{_TIME_UNIT_PATTERN}|t|tt|tage?|wochen|jahre|temps|jours|mois|tiempo|d[ií]as|meses|"
        rf"tempo|giorni|mesi",
        r"dagen|maanden|czas|surv\w*|suivi|seguimiento",
    ),
)
PAST_TIME_PATTERN = NamePattern(
    _build_word_pattern(r"since|ago|prior|prev\w*|before|history|recency|age|old|per|seit|alter")
)
COUNT_PATTERN = NamePattern(r"counts?|freq|frequency|n|cases|weight")
