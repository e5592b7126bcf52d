"""The page of operators, and the conformance cases behind it, keep up with the registries."""

import operator_table
import pytest
from backend.test_sweep import EVERY_CASE


@pytest.mark.usefixtures("gpu")
def test_the_page_is_current():
    current = operator_table.PAGE.read_text(encoding="utf-8")
    assert current == operator_table.page(), "run `python tests/operator_table.py`"


def test_every_enum_member_has_a_case():
    used = {
        f"{type(value).__name__}.{getattr(value, 'name', '')}"
        for case in EVERY_CASE.values()
        for value in vars(case.descriptor or case).values()
    }
    members = {f"{kind}.{name}" for kind, names in operator_table.enum_rows() for name in names.split(", ")}
    assert members - used == {"ReduceOperation.Mean"} - used  # which the Mean layer spells
