"""A contender is timed only once every exercise that it runs has passed."""

import pytest
import torch

from ffn_tutorial.course import _measure


@pytest.mark.parametrize("needed", ["second", ("first", "second"), ("second", "first")])
def test_a_contender_waits_for_all_of_its_exercises(needed, monkeypatch, capsys):
    monkeypatch.setattr(_measure, "choose_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(_measure, "has_passed", lambda name: name == "first")
    _measure.measure(
        "00/any", lambda _: {"yours": dict}, title="", needs={"yours": needed}, dtype=torch.float16
    )
    assert "Not timed: yours. It joins in once the check for second" in capsys.readouterr().out
