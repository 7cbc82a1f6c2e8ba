from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    timeout: float | None = None  # seconds for each call of the target; by default it grows with the work
    tolerance: float = 1.0  # a factor on the bound for real-valued data
    seed: int = 0
    workers: int | None = None  # by default one per GPU
