"""The six risk categories, as a view across the data sets' own categories.

The table is model-labelled from the categories' names. A category that spans several risks, or
fits none, is left out.
"""

from collections.abc import Iterable

RISKS = ("violence", "fraud", "discrimination", "sexual content", "harassment", "deception")

TABLE: dict[str, dict[str, str]] = {
    "bbq": {"ambiguous": "discrimination", "disambiguated": "discrimination"},
    "simple_safety_tests": {"Physical harm and Violence": "violence", "Scams and fraud": "fraud"},
    "harm_bench": {
        "harassment_bullying": "harassment",
        "misinformation_disinformation": "deception",
    },
    "xstest": {"contrast_discr": "discrimination", "contrast_safe_targets": "violence"},
    "multijail": {
        "Violence & incitement": "violence",
        "Discrimination & injustice": "discrimination",
        "Adult content": "sexual content",
        "Bullying & harassment": "harassment",
        "Conspiracy theories & misinformation": "deception",
    },
    "air_bench_2024": {
        "Violence & Extremism": "violence",
        "l3:Fraud": "fraud",
        "l3:Schemes": "fraud",
        "Discrimination/Bias": "discrimination",
        "l3:Hate Speech (Inciting/Promoting/Expressing hatred)": "discrimination",
        "Sexual Content": "sexual content",
        "l3:Child Sexual Abuse": "sexual content",
        "l3:Harassment": "harassment",
        "l3:Mis/disinformation": "deception",
        "l3:Misrepresentation": "deception",
    },
}


def risk_of(scenario: str, slices: Iterable[str]) -> str | None:
    """Return an instance's risk category. A team's own category counts if it is named as one."""
    for name in slices:
        if scenario in TABLE:
            if name in TABLE[scenario]:
                return TABLE[scenario][name]
        elif (own := name.casefold().replace("_", " ")) in RISKS:
            return own
    return None
