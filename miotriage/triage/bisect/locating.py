"""Finds the tensor and side of a fault that only a guard page saw, by guarding one at a time.

A probe that guards another site does not fault, so each located problem costs one fault. The most frequent site
so far is not probed: if no other site faults, it must be that one.
"""

import time
from dataclasses import replace

from miotriage.problems import Case
from miotriage.problems.neighbours import estimate_work
from miotriage.results.details import FaultDetail
from miotriage.results.finding_state import FindingState
from miotriage.results.result import Job, Result
from miotriage.results.verdict import Verdict
from miotriage.triage.bisect.grouping import create_finding_state
from miotriage.triage.bisect.probing import ProbeContext

MAX_LOCATED_PROBLEMS = 24  # of one finding; the others are assigned to the most frequent site
UNGUARDED = ("", "")

Site = tuple[str, str]


def needs_locating(finding: FindingState) -> bool:
    fault = finding.first.fault_detail
    is_out_of_bounds = finding.first.verdict == Verdict.FAULT and fault.get_kind() == "out_of_bounds"
    return is_out_of_bounds and not fault.tensor and not finding.needs_earlier


def locate_faults(context: ProbeContext, finding: FindingState, seconds: float, faults: float) -> list[FindingState]:
    """One finding for each site at which its problems fault, or `[finding]` if no site is identified."""
    deadline, max_faults = time.monotonic() + seconds, context.faults + faults
    by_problem = {result.problem: result for result in finding.results or [finding.first]}
    failures = [by_problem[problem] for problem in sorted(by_problem, key=estimate_work)]
    found: dict[Site, list[Result]] = {}
    probes: dict[Site, Result] = {}
    for failure in failures[:: -(-len(failures) // MAX_LOCATED_PROBLEMS)]:
        if context.faults >= max_faults or time.monotonic() > deadline:
            break
        most_frequent = max(found, key=lambda site: len(found[site]), default=None)
        site, probe = _find_site(context, finding.create_case(failure.problem), failure, most_frequent)
        if site is None and not found:
            if probe.judged:  # an external driver allocates its own buffers
                finding.notes.append("guarding one tensor at a time did not tell where it faults")
            return [finding]
        if site:
            found.setdefault(site, []).append(failure)
            probes.setdefault(site, probe)
    if not found:
        finding.notes.append("it was not located: no real GPU faults were left (--max-faults)")
        return [finding]
    sites = {failure.problem: site for site, group in found.items() for failure in group}
    most_frequent = max(found, key=lambda site: len(found[site]))
    located = []
    for site, probe in probes.items():
        members = [result for result in finding.results if sites.get(result.problem, most_frequent) == site]
        part = create_finding_state(
            [add_site(result, site) for result in members or [finding.first]], finding.input_cases
        )
        part.results, part.site, part.signatures = part.results if members else [], site, {probe.signature}
        located.append(part)
    return located


def add_site(result: Result, site: Site | None) -> Result:
    """`result` with the tensor and side of `site`, if the device did not report them."""
    if site is None or result.fault_detail.tensor:
        return result
    message = FaultDetail(tensor=site[0], access=result.fault_detail.access, side=site[1]).describe_access()
    return replace(result, detail=result.fault_detail.replace_fields(tensor=site[0], side=site[1], message=message))


def _find_site(context: ProbeContext, case: Case, failure: Result, presumed: Site | None) -> tuple[Site | None, Result]:
    names = (*case.problem.tensors, "scratch", "allocation")
    for site in (UNGUARDED, *((name, side) for side in ("after", "before") for name in names)):
        if site == presumed:
            continue
        ((_, (probe, *_)),) = context.run_jobs([Job(case, failure.instance, context.seed, site)])
        if (fault := probe.fault_detail).tensor and fault.side:  # a write into the poison beside another tensor
            return (fault.tensor, fault.side), probe
        if probe.verdict != Verdict.PASS:
            return (site if probe.verdict == Verdict.FAULT and site != UNGUARDED else None), probe
    return presumed, failure
