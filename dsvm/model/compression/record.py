"""What a compressed model says of itself."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Compression:
    """The losses are against the exact model, on rows that were held out of the imitation."""

    vectors: int
    exact_vectors: int
    fitted_rows: int
    held_out_rows: int
    changed: float | None  # the share of labels; None for regression
    rms_error: float  # of the decision values, which for regression are the predictions
    max_error: float
    relative_error: float  # rms, in standard deviations of each problem's exact values
