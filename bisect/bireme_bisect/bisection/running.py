"""Making one run of a bisect, in a slot's thread."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from bireme_bisect.bisection.baseline import recorded, with_marks
from bireme_bisect.bisection.judged import Rules
from bireme_bisect.bisection.options import Options
from bireme_bisect.bisection.reading import interrupted, read_run
from bireme_bisect.bisection.timing import with_times
from bireme_bisect.bisection.trial import Trial
from bireme_bisect.git.worktree import RevertConflict
from bireme_bisect.isolation.seen import Seen
from bireme_bisect.spaces.space import Choice, SearchSpace, Untestable
from bireme_bisect.trials.pool import RunningTrial, TrialSlot, TrialSpec

Prepare = Callable[[Choice, TrialSlot], TrialSpec]


def make_trial(
    trial: RunningTrial[Choice],
    prepare: Prepare,
    space: SearchSpace,
    options: Options,
    rules: Rules,
    earlier: Sequence[Trial],
) -> Trial:
    choice, isolator = trial.point, space.isolator
    record = Trial(
        trial.number,
        choice.at,
        "untestable",
        reverting=choice.reverting,
        started=time.time(),
        seen=Seen(choice.given) if isolator else None,
        witness=choice.witness,
        narrowing=choice.narrowing,
    )
    try:
        spec = prepare(choice, trial.slot)
        result = trial.run(spec, choice.limit)
        if spec.sandbox and spec.sandbox.trace_replicas and interrupted(result):
            # A signal can break a call that waits for the tracer.
            spec = prepare(choice, trial.slot)
            assert spec.sandbox
            untraced = replace(spec.sandbox, trace_replicas=False, trace_lookups=False)
            result = trial.run(spec := replace(spec, sandbox=untraced), choice.limit)
        space.verify(trial.slot)
    except RevertConflict as error:
        record = replace(record, state="conflict", reason=error.message)
    except Untestable as error:
        # Being stopped may be what kept it from getting ready.
        stopped = trial.stop.requested and not trial.cut
        record = (
            replace(record, state="cancelled") if stopped else replace(record, reason=str(error))
        )
    else:
        record = read_run(record, spec, result, options)
        record = with_marks(record, result, spec.job, rules.passing)
        if options.cut_short:
            record = with_times(record, result, trial)
        record = recorded(record, earlier, rules.passing | rules.failing)
        if isolator and spec.checkout and record.counts:
            record = replace(record, seen=isolator.observe(spec.checkout, choice.given, result))
    return replace(record, ended=time.time(), slot=trial.slot.number)
