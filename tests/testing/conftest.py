import pytest
from small_kernels import build

import ffn_tutorial as ft


@pytest.fixture
def verdict(tmp_path):
    """`ft.testing.check` on one of `small_kernels`, after some replacements."""

    def check(source, *replacements, inputs=None, reference=None, **options):
        made = build(tmp_path, source, *replacements)
        reference = reference or made["reference"]
        return ft.testing.check(made["fn"], reference, inputs or made["inputs"], **options)

    return check
