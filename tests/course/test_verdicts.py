"""How a verdict and a card read."""

import re

import pytest
import torch

import ffn_tutorial as ft
from ffn_tutorial._display.verdicts import LOOKS
from ffn_tutorial.testing._checker.report import Finding, Report
from ffn_tutorial.testing._cost.card import make_card
from ffn_tutorial.testing._cost.figures import Figures


def test_each_verdict_has_its_own_mark_and_colour():
    pages = {status: Report("add", status)._html() for status in LOOKS}
    assert set(pages) == {"passed", "failed", "not attempted", "not checked"}
    for status, look in LOOKS.items():
        assert [s for s, page in pages.items() if look.colour in page] == [status]
        assert [s for s, page in pages.items() if f">{look.mark} " in page] == [status]
        assert f"{status.upper()}<" in pages[status] and 'class="ffn-verdict ' in pages[status]


@pytest.mark.parametrize("look", [look for look in LOOKS.values() if look.solid])
def test_white_text_is_readable_on_a_badge(look):
    linear = [((x / 255 + 0.055) / 1.055) ** 2.4 for x in bytes.fromhex(look.colour[1:])]
    luminance = sum(w * x for w, x in zip((0.2126, 0.7152, 0.0722), linear, strict=True))
    assert 1.05 / (luminance + 0.05) >= 4.5


@pytest.mark.parametrize("status", LOOKS)
def test_a_demonstration_is_labelled_and_has_no_colour(status):
    page = Report("add", status, _demonstration=True)._html()
    assert "A demonstration" in page and "background" not in page
    assert set(re.findall(r"#\w{6}", page)) == {LOOKS["not attempted"].colour}


def test_backticks_become_code_except_in_the_learners_own_text():
    finding = Finding("x", "`a < b` is <i>off</i>.", "Try `tl.max(x)`.", printed="`<mine>`")
    report = Report("<add>", "failed", finding)
    page = report._html()
    assert "<code>a &lt; b</code> is &lt;i&gt;off" in page and "<code>tl.max(x)</code>" in page
    assert "&lt;add&gt;" in page and "<add>" not in page
    assert "`&lt;mine&gt;`" in page and page.count("`") == 2
    assert repr(report) == "FAILED <add>: `a < b` is <i>off</i>."


def test_a_card_has_no_backticks():
    page = make_card(Figures("sm_90", [], None, "Use `x.stride(0) < 2`."), "").html
    assert "<code>x.stride(0) &lt; 2</code>" in page and "`" not in page


def test_a_line_of_the_package_is_not_called_the_learners():
    from ffn_tutorial.kernels.vector_add import vector_add_kernel

    def too_far(x, y):
        out = torch.empty_like(x)
        vector_add_kernel[(1,)](x, y, out, len(x) + 1, 1024)
        return out

    report = ft.testing.check(too_far, torch.add, (torch.ones(5), torch.ones(5)))
    rows = dict(report._details())
    assert "in vector_add_kernel" in rows["In the package"] and "Your line" not in rows


def test_a_mistake_is_explained_once_in_a_cell(monkeypatch):
    shown, cell = [], [1]
    monkeypatch.setattr("ffn_tutorial.course._check.in_notebook", lambda: True)
    monkeypatch.setattr("ffn_tutorial.course._check.current_cell", lambda: cell[0])
    monkeypatch.setattr(Report, "_show", lambda report: shown.append(repr(report)))
    for cell[0], name in ((1, "transpose"), (1, "transpose_budget"), (2, "transpose")):
        assert "The same mistake" not in str(ft.course.check(name, lambda x: None))
    assert shown[1] == "FAILED transpose_budget: The same mistake as above."
    assert shown[0] == shown[2] and "NoneType" in shown[0]


def test_of_several_results_the_one_with_the_wrong_shape_is_named():
    def two(x):
        return ft.vector_add(x, x), ft.vector_add(x, x)[1:]

    report = ft.testing.check(two, lambda x: (2 * x, 2 * x), (torch.randn(5),), vary=())
    assert repr(report).endswith("Result 2 has shape (4,), and should have shape (5,).")
