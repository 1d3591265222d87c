"""Running a stock decoder layer's `forward` on numbers, to see what it hands to attention.

Its arguments' names, order and defaults vary by release of transformers, and decorators rename some.
Letting its own code bind them gives a patched layer the same values, warnings and errors.
"""

from typing import Any


class Rehearsal:
    """Stands in for the layer. Each part multiplies by its own prime, so the result shows the steps."""

    gradient_checkpointing = False  # the real layer has seen to that
    attention_arguments: dict[str, Any]

    def input_layernorm(self, x: int) -> int:
        return 2 * x

    def self_attn(self, hidden_states: int, **arguments: Any) -> tuple[int, None]:
        self.attention_arguments = arguments
        return 3 * hidden_states, None

    def post_attention_layernorm(self, x: int) -> int:
        return 5 * x

    def mlp(self, x: int) -> int:
        return 11 * x

    def forward(self) -> None:
        """Never called, but transformers' checkpointing looks it up."""


def has_the_known_steps(layer_class: Any) -> bool:
    """Whether the layer is a norm, attention and a residual, then a norm, the MLP and a residual."""
    try:
        return layer_class.forward(Rehearsal(), 1) == (1 + 2 * 3) * (1 + 5 * 11)
    except (AttributeError, TypeError):
        return False
