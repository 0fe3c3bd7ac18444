"""A user's program, written against 4ecd2a8. It runs in a repository from `make_repository`."""

import dataclasses
import pickle
import sys
from pathlib import Path

import bireme

Path("job.yaml").write_text(r"""
env: {N: 1}
metrics: {loss: 'loss (\S+)'}
roles:
  trainer:
    command: 'echo loss $N; test $N -lt 5 || { echo "ValueError: too large"; exit 1; }'
""")

job = bireme.load(Path("job.yaml"), set={"env.N": 2, "roles.trainer.replicas": 2})
assert (job.env["N"], job.roles["trainer"].replicas) == ("2", 2)
assert bireme.load(job, set=["env.N=3"]).env == bireme.load("job.yaml", set="env.N=3").env
assert [replica.name for replica in bireme.plan(job).replicas] == ["trainer.0", "trainer.1"]
try:
    bireme.load("job.yaml", set={"roles.trainer.replcas": 2})
    sys.exit("a misspelt key was accepted")
except bireme.InputError as error:
    assert isinstance(error, bireme.BiremeError) and "replcas" in error.message

result = bireme.run(dataclasses.replace(job, name="mine"), address="local")
assert (result.name, result.state, result.metrics["loss"]) == ("mine", "succeeded", 2)
assert isinstance(result, bireme.RunResult) and result.finished
assert bireme.status(result.id) == bireme.stop(id=result.id, wait=False) == result
assert pickle.loads(pickle.dumps(result)) == result
assert dataclasses.asdict(result)["replicas"][1]["index"] == 1

failed = bireme.run(job="job.yaml", set=["env.N=9"], quiet=False)
log = failed.failure.log
for paths in (log, [log], (Path(log).parent,)):
    assert "too large" in bireme.diagnose(paths).failure.message
assert "too large" in bireme.report(failed.id, html=Path("page.html")).markdown

seen = []
sweep = bireme.sweep("job.yaml", {"env.N": [1, 9]}, jobs=2, progress=seen.append)
assert [(cell.set["env.N"], cell.failures) for cell in sweep.cells] == [("1", 0), ("9", 1)]
assert (seen[-1].runs, seen[-1].planned) == (2, 2)
assert bireme.resume_sweep(sweep.id, jobs=1).cells == sweep.cells
others = [bireme.sweep(job, over=over) for over in ("env.N=1", ["env.N=1"], {"env.N": range(1, 2)})]
assert [other.runs for other in others] == [1, 1, 1]

value = bireme.bisect(job, over="env.N=4,5", deterministic=True, max_time=600, set=["timeout=1h"])
assert (value.outcome, value.culprits[0].value) == ("found", "5")

commit = bireme.bisect(
    command=["/bin/sh", Path("check.sh"), "too deep"],
    good="main~7",
    bad="main~4",
    repo=Path.cwd(),
    pin=Path("check.sh"),
    skip=["main~1"],
    deterministic=True,
    timeout="10m",
    max_runs=2,
    progress=seen.append,
)
assert commit.resumable and isinstance(seen[-1], bireme.BisectResult)
commit = bireme.resume_bisect(commit.id, max_runs=20, max_time="1h")
assert commit.culprits[0].details.subject == "Change 10"

made = [result, failed, sweep, *others, value, commit]
assert {row.id for row in bireme.list_stored(None)} >= {each.id for each in made}
assert len(bireme.list_stored(limit=2, on_error=print)) == 2
assert [bireme.delete(each.id, force=True) for each in made] == [each.id for each in made]
assert bireme.__version__ and "ray" not in sys.modules
print("done")
