"""`bireme run JOB -- ARGUMENTS`: hands them to the program that each trainer runs, or refuses."""

import itertools
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from bireme_jobs.errors import InputError
from bireme_jobs.jobfile import scalars, shell
from bireme_jobs.jobfile.kinds import CommandLine
from bireme_jobs.jobfile.tree import from_python
from bireme_jobs.spec import Command, JobSpec
from bireme_jobs.wording import listing, quote

_SLOTS = ('"$@"', '"${@}"', "$@", "${@}")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash")
_COMPOUND = ("if", "for", "while", "until", "case", "select", "function", "coproc", "{")
_WRAPPERS = ("exec", "env", "time", "timeout", "nice", "nohup", "sudo")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
# What prepares for a program or handles its output, and so is not what the arguments are for.
# A name that is missing here costs a refusal, never a wrong guess.
_BYSTANDER = re.compile(
    r"(?:cd|pushd|popd|export|unset|set|shopt|ulimit|umask|trap|wait|exit|true|:|test|\[|sleep"
    r"|echo|printf|printenv|date|hostname|pwd|nproc|dirname|basename|realpath|readlink|mktemp|cut|wc|ls|which|nvidia-smi|mkdir|rm|cp|mv|ln|touch|chmod"
    r"|cat|tee|grep|sed|head|tail|ts|module|(?:conda|mamba|micromamba) activate"
    r"|(?:uv |python[\d.]* -m )?pip[\d.]* install|(?:exec|env)$)(?: |$)"
)
_OWN_ARGUMENTS = re.compile(r"function |shift\b|set (?:.* )?--(?: |$)|set [^-+]")


def with_arguments(job: JobSpec, arguments: Sequence[str]) -> JobSpec:
    if not arguments:
        return job
    roles, aside = dict(job.roles), left_out(job)
    for name, role in job.roles.items():
        if role.service or name in aside:
            continue
        try:
            command = appended(role.command, arguments)
        except InputError as error:
            raise InputError(
                f"Cannot add the arguments to {name}'s command: {error.message}.",
                error.hint or 'Write "$@" in the command where they belong.',
            ) from None
        given = from_python(command, "With the arguments")
        command = CommandLine(scalars.TEXT).read(given, ("roles", name, "command"))
        roles[name] = replace(role, command=command)
    return replace(job, roles=roles)


def left_out(job: JobSpec) -> list[str]:
    """Side processes, which seldom know a trainer's flags. One asks for them with "$@"."""
    ending = {name: role for name, role in job.roles.items() if not role.service}
    if all(role.framework for role in ending.values()):
        return []
    return [name for name, role in ending.items() if role.framework and not _asks(role.command)]


def appended(command: Command, arguments: Sequence[str]) -> Command:
    """Raises InputError, with the reason as a clause, unless it is clear where they go."""
    if isinstance(command, str):
        return _in_script(command, shlex.join(arguments))
    _check_read_once(command)
    if slot := next((word for word in command if word in _SLOTS), None):
        raise InputError(
            f"no shell reads a list, so its {slot} would stay as it is",
            'Write the command as a string, with "$@" in it.',
        )
    if (at := _deaf_script(command)) is None:
        return (*command, *arguments)
    return (*command[:at], _in_script(command[at], shlex.join(arguments)), *command[at + 1 :])


def _asks(command: Command) -> bool:
    text = command if isinstance(command, str) else " ".join(command)
    return any(slot in text for slot in _SLOTS)


def _in_script(script: str, quoted: str) -> str:
    found = shell.commands(script)
    slots = [word for simple in found for word in simple.words if word.text in _SLOTS]
    if not slots:
        _check_not_captured(found)
        at = _program([simple for simple in found if not simple.nested]).words[-1].end
        # Or a last argument of 2 would be read as part of `2>log`.
        gap = " " if script.startswith(("<", ">"), at) else ""
        return f"{script[:at]} {quoted}{gap}{script[at:]}"
    if _has_own_arguments(found):
        raise InputError(
            'its "$@" may be that of a function or of `set`',
            "Move the command into a script, and name that as the command.",
        )
    for simple in found:
        if any(word in slots for word in simple.words):
            _check_read_once(_called(simple) or [""])
    # In place, and not as the shell's own arguments, which `source activate` would take too.
    for slot in sorted(slots, key=lambda word: -word.start):
        script = script[: slot.start] + quoted + script[slot.end :]
    return script


def _check_not_captured(found: Sequence[shell.Simple]) -> None:
    """In `OUT=$(python train.py); python plot.py $OUT`, either may be the one that is meant."""
    alone = (s for s in found if not s.nested and not _called(s))
    captures = [word for simple in alone for word in simple.words if "$(" in word.text]
    for inner in (s for s in found if s.nested and _called(s) and not _stands_by(s, last=True)):
        if any(word.start < inner.words[0].start < word.end for word in captures):
            raise InputError(f"they could be for {quote(' '.join(_called(inner)[:2]))}")


def _has_own_arguments(found: Sequence[shell.Simple]) -> bool:
    pairs = itertools.pairwise(found)
    function = any(a.operator == "(" and b.operator == ")" and not b.words for a, b in pairs)
    return function or any(_OWN_ARGUMENTS.match(" ".join(_called(simple))) for simple in found)


def _program(found: Sequence[shell.Simple]) -> shell.Simple:
    """The one command that arguments can be meant for."""
    if any(s.operator in ("(", ")") or (s.words and s.words[0].text in _COMPOUND) for s in found):
        raise InputError("it has a loop, a condition or a group")
    calls = [simple for simple in found if _called(simple)]
    alone = sum(bool(simple.words) for simple in found) == 1
    programs = [call for call in calls if alone or not _stands_by(call, last=call is calls[-1])]
    if len(programs) != 1:
        names = [quote(" ".join(_called(call)[:2])) for call in (programs or calls)[:4]]
        if len(names) < 2:
            raise InputError("it has no program that they are clearly for")
        raise InputError(f"they could be for {listing(names, 'or')}")
    words = _called(program := programs[0])
    if program.heredoc:
        raise InputError(f"{quote(words[0])} reads a heredoc")
    _check_read_once(words)
    if _deaf_script(words) is not None:
        raise InputError(
            "a shell's -c script would not see them",
            """Write it like: bash -c 'python train.py "$@"' bash""",
        )
    return program


def _called(simple: shell.Simple) -> list[str]:
    """A command's program and arguments, without the variables that are set for it."""
    words = itertools.dropwhile(lambda word: _ASSIGNMENT.match(word.text), simple.words)
    return [word.bare for word in words]


def _stands_by(call: shell.Simple, *, last: bool) -> bool:
    words = _called(call)
    if words[0] in ("source", ".", "eval"):  # before another command, it makes its environment
        prepares = words[0] != "eval" or " ".join(words[1:]).startswith(("$(", "`"))
        return prepares and not last and call.operator in ("&&", ";", "\n")
    # A project's own bin/test is not the system's.
    program = re.sub(r"^(?:/usr)?/bin/|^.*bin/(?=pip|python|uv|\w*(?:conda|mamba))", "", words[0])
    return bool(_BYSTANDER.match(" ".join([program, *words[1:]])))


def _check_read_once(words: Sequence[str]) -> None:
    """`eval` and `ssh` join their words into a script, in which an argument would not stay text."""
    names = [os.path.basename(word) for word in words]
    if names[0] == "eval" or names[0] == "ssh" or (names[0] in _WRAPPERS and "ssh" in names):
        name = "eval" if names[0] == "eval" else "ssh"
        raise InputError(f"{name} would expand them", "Give the whole command with --set.")


def _deaf_script(words: Sequence[str]) -> int | None:
    """The place of SCRIPT in `... bash -c SCRIPT`, if words at the end would not reach it."""
    for start in (n for n, word in enumerate(words) if os.path.basename(word) in _SHELLS):
        at, inline = start + 1, False
        while at < len(words) and words[at].startswith(("-", "+")):
            inline |= bool(re.fullmatch(r"-[A-Za-z]*c[A-Za-z]*", words[at]))
            at += 2 if re.fullmatch(r"[-+][A-Za-z]*[oO]|--rcfile|--init-file", words[at]) else 1
        if inline and at < len(words):
            # The first word after the script is its $0.
            hears = words[at + 1 :] and re.search(r"\$\{?[@*]", words[at])
            return None if hears else at
    return None
