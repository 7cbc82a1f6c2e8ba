"""The summary of an exploration, for the terminal."""

from miotriage.render.text import format_count
from miotriage.results.exploration import Exploration

_MIN_REPORTED_STALL_SECONDS = 2


def format_exploration(exploration: Exploration) -> str:
    problem_count = format_count(len(exploration.attempts), "problem")
    lines = [f"Tried {problem_count} in {exploration.seconds:.1f} s; ended: {exploration.end_reason}."]
    if excluded_count := sum(attempt.problem not in exploration.run.by_problem for attempt in exploration.attempts):
        lines.append(f"{excluded_count:,} of them do not count: the target does not support them, or they do not fit.")
    if exploration.stalled_seconds > max(_MIN_REPORTED_STALL_SECONDS, exploration.seconds / 2):
        lines.append(
            f"{exploration.stalled_seconds:.0f} s were spent in slow trials, most likely compiling. "
            "Compiled kernels are cached, so the same command gets further next time."
        )
    if sizes := exploration.oversized_bytes:
        lines.append(
            f"{format_count(len(sizes), 'neighbour')} of {min(sizes) / 1e9:.2g} GB or more "
            "had to be left out; --max-memory sets the limit."
        )
    if exploration.untested_input_count:
        lines.append(
            f"{exploration.untested_input_count:,} of the {exploration.input_count:,} given problems were not judged. "
            "Raise --budget or --count, or exclude them with --within, which keeps them as starting points."
        )
    if not exploration.has_judged_neighbour and exploration.first_failure_seconds is None:
        lines.append("No neighbour was judged, so the exploration counts as not finished.")
    if directions := exploration.excluded_directions:
        lines.append(f"After a hang or a real GPU fault there, no more was tried of: {', '.join(directions)}.")
    return "\n".join(lines) + "\n"
