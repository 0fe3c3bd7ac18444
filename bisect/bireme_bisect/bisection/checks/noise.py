"""What a bisect saw of noise, within one commit and between commits. Pure."""

from bireme_bisect.bisection.hypotheses import HypothesisSet
from bireme_bisect.check import Check
from bireme_bisect.search import Reason, Verdict


def noise_check(hypotheses: HypothesisSet) -> Check:
    state, rules = hypotheses.state, hypotheses.rules
    if state.reason is Reason.CONTRADICTION:
        return Check("noise", "failed", "The results fit no single change.")
    if rules.deterministic:
        detail = "Taken on your word (--deterministic): a commit always gives the same result."
        return Check("noise", "ok", detail)
    results: dict[str, list[str]] = {}
    for j in hypotheses.leader.judged:
        if j.verdict not in (Verdict.SKIP, Verdict.WASTED):
            # As text, so that one NaN equals another.
            result = repr(j.trial.value) if j.verdict is Verdict.VALUE else j.verdict.value
            results.setdefault(j.trial.at, []).append(result)
    repeated = [runs for runs in results.values() if len(runs) > 1]
    if not repeated:
        detail = (
            "Nothing was run twice, so noise between runs was not told from that between commits."
        )
        return Check("noise", "unchecked", detail)
    varied = sum(len(set(runs)) > 1 for runs in repeated)
    detail = f"Results varied at {varied} of the {len(repeated)} run more than once."
    if not varied:
        detail = f"Repeats always gave the same result ({len(repeated)} run more than once)."
        if (target := hypotheses.leader.target) and target.failure.kind == "expectation":
            detail += (
                " With a fixed seed, a harmless commit can move a number across a bound. "
                "--metric allows for that."
            )
            return Check("noise", "unchecked", detail)
    elif state.noise:
        detail = f"Repeats vary by about {state.noise:.2g}."
    if state.scatter:
        detail += f" Harmless commits move the metric by about {state.scatter:.2g}."
    elif rules.metric:
        detail += " No noise between commits was seen."
    return Check("noise", "failed" if state.reason is Reason.SCATTER else "ok", detail)
