"""Looking for a good commit, when none was given."""

from bireme_bisect.bisection.hypotheses import HypothesisSet
from bireme_bisect.search import Reason
from bireme_bisect.spaces.space import SearchSpace


def next_guess(space: SearchSpace, hypotheses: HypothesisSet) -> str | None:
    """The older commit that is to replace the old end, if it is time for one."""
    if not (space.commits and space.commits.older) or hypotheses.leader.blocked:
        return None
    rivals = hypotheses.members or [hypotheses.leader]
    alike = all(rival.search.ends_alike() for rival in rivals)
    # One untestable guess may be a broken stretch. After two, the test is likely to be too new.
    passed = space.commits.passed_over[-1:]
    hidden = hypotheses.state.reason is Reason.UNTESTED_OLD_END and not hypotheses.untested(passed)
    return space.commits.older[0] if alike or hidden else None
