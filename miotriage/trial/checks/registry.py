"""The checks in the order in which they run. Among failures of equal severity, the last is reported."""

from miotriage.trial.checks.alignment import AlignmentCheck
from miotriage.trial.checks.base import TrialCheck
from miotriage.trial.checks.bounds import BoundsCheck
from miotriage.trial.checks.output import OutputCheck

# Instrumented launches come first: they stop an invalid access that would end a GPU context.
TRACED_CHECKS: tuple[TrialCheck, ...] = (BoundsCheck(), AlignmentCheck())
UNTRACED_CHECKS: tuple[TrialCheck, ...] = (OutputCheck(),)
