"""The check of the released interface fails when it should, and only then."""

import pytest

from tests.released import breaks

OLD = "__version__ = '1'\nLIMIT = 5\ndef detach(vm, slot): ...\n"
MOVED = "__version__ = '1'\nLIMIT = 5\nfrom core._new import detach\n"


@pytest.mark.parametrize(
    ("module", "elsewhere", "broken"),
    [
        (OLD.replace("'1'", "'2'").replace("5", "6"), "", []),
        (OLD.replace("slot", "slot, digest=None"), "", []),
        (MOVED, "def detach(vm, slot): ...", []),
        (MOVED, "def detach(vm): ...", ["core._new.detach: Parameter was removed (slot)"]),
        (OLD.replace("LIMIT", "CAP"), "", ["app.LIMIT: Public object was removed"]),
        (OLD.replace("detach", "pull"), "", ["app.detach: Public object was removed"]),
    ],
)
def test_a_lost_name_or_argument_is_a_break_and_a_new_value_is_not(
    tmp_path, module, elsewhere, broken
):
    files = {
        "old/app/__init__.py": OLD,
        "old/core/__init__.py": "",
        "new/app/__init__.py": module,
        "new/core/__init__.py": "",
        "new/core/_new.py": elsewhere,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert breaks(tmp_path / "old", tmp_path / "new", ["app", "core"]) == broken
