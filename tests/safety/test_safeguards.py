"""`make mutants` is not part of CI, so this keeps its edits from going stale."""

from tests.safety.mutants import ROOT
from tests.safety.safeguards import STEPS


def test_each_edit_finds_its_one_place_in_the_source():
    places = {name: (ROOT / f).read_text().count(old) for name, (*_, f, old, _) in STEPS.items()}
    assert places == dict.fromkeys(STEPS, 1)
