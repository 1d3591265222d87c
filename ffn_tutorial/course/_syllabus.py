"""The lessons, in their parts."""

from typing import NamedTuple


class Lesson(NamedTuple):
    stem: str  # of its notebook's file name
    title: str

    @property
    def number(self) -> str:
        return self.stem[:2]


PARTS = {
    "Part I. From a vector add to the FFN": (
        Lesson("00_first_launch", "Your first launch"),
        Lesson("01_vector_add", "Vector add"),
        Lesson("02_tiled_matmul", "Tiled matmul"),
        Lesson("03_grouped_order", "Grouped order"),
        Lesson("04_bias_and_gelu", "Bias and GELU"),
        Lesson("05_rmsnorm", "RMSNorm"),
        Lesson("06_activation_and_multiply", "Activation and multiply"),
        Lesson("07_gated_ffn", "The gated FFN"),
        Lesson("08_masked_softmax", "Masked softmax"),
    ),
    "Part II. Fast, trainable, shipped": (
        Lesson("09_measure_then_tune", "Measure, then tune"),
        Lesson("10_backward_pass", "The backward pass"),
        Lesson("11_ship_it", "Ship it"),
        Lesson("12_make_it_fast", "Make it fast"),
    ),
    "Part III. A whole model": (
        Lesson("13_flash_attention", "FlashAttention"),
        Lesson("14_attention_backward", "FlashAttention's backward pass"),
        Lesson("15_quantised_weights", "Quantised weights"),
        Lesson("16_whole_model", "A model on your kernels"),
    ),
    "Practice": (Lesson("17_practice", "Practice"),),
}
LESSONS = {lesson.number: lesson for part in PARTS.values() for lesson in part}
HOMEWORK = ("12", "17")  # the site shows no answers to these
