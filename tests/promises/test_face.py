"""Whatever a release offered is still there, with the same defaults. More may be added."""

import inspect
from inspect import Parameter

import pytest

from kernellab.cli import app
from tests.promises import face
from tests.promises.released import RELEASES, ROOT, read_json

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def promised(request):
    return read_json(request.param / "face/face.json")


def parsed(signature):
    return inspect.signature(eval(f"lambda {signature[1:-1]}: None"))


def breaks(old, new):
    """The ways in which a call that suited `old` could fail, or mean something else, with `new`."""
    by_place = [each for each in new.parameters.values() if each.kind in POSITIONAL]
    successors = set()
    for place, before in enumerate(old.parameters.values()):
        if before.kind in VARIADIC:
            if all(each.kind != before.kind for each in new.parameters.values()):
                yield f"{before} is gone"
            continue
        at_its_place = by_place[place] if place < len(by_place) else None
        now = new.parameters.get(before.name) if before.kind in NAMED else at_its_place
        if now is None or (before.kind in NAMED and now.kind not in NAMED):
            yield f"{before.name} is gone"
            continue
        successors.add(now.name)
        if before.kind in POSITIONAL and now is not at_its_place:
            yield f"{before.name} has moved"
        if before.default is not Parameter.empty and repr(now.default) != repr(before.default):
            yield f"{before} is now {now}"
    for name, now in new.parameters.items():
        if name not in successors and now.kind not in VARIADIC and now.default is Parameter.empty:
            yield f"{name} is newly required"


@pytest.mark.parametrize(
    ("new", "found"),
    [
        ("(x, /, axis=0, *, out=None, **more)", []),
        ("(y=1, axis=0, out=None, *rest, new=1, **others)", []),
        ("(x, /, dim=0, *, out=None, **more)", ["axis is gone"]),
        ("(x, axis=0, /, *, out=None, **more)", ["axis is gone"]),
        ("(x, /, new=1, axis=0, *, out=None, **more)", ["axis has moved"]),
        ("(x, /, *, axis=0, out=None, **more)", ["axis has moved"]),
        ("(x, /, axis=False, *, out=None, **more)", ["axis=0 is now axis=False"]),
        ("(x, /, axis=0, *, out, **more)", ["out=None is now out"]),
        ("(x, /, axis=0, *, new, out=None)", ["**more is gone", "new is newly required"]),
    ],
)
def test_what_counts_as_a_break(new, found):
    assert list(breaks(parsed("(x, /, axis=0, *, out=None, **more)"), parsed(new))) == found


def test_names_and_signatures(promised):
    broken = []
    for name, signature in promised["names"].items():
        try:
            now = face.signature_of(face.resolved(name))
        except (ImportError, AttributeError) as error:
            broken.append(f"{name}: {error}")
            continue
        if signature:
            found = ["it cannot be called"] if now is None else breaks(parsed(signature), now)
            broken += [f"{name}: {each}" for each in found]
    assert not broken, "\n".join(broken)


def test_commands_and_flags(promised):
    today = face.commands()
    for command, flags in promised["commands"].items():
        assert flags.keys() <= today[command].keys(), command
        for flag, now in today[command].items():
            before, where = flags.get(flag), f"kernellab {command} {flag}"
            if before is None:
                assert not now["required"], where
                continue
            assert now["values"] == before["values"], where
            assert now["repeats"] >= before["repeats"], where
            assert now["required"] <= before["required"], where
            if now["choices"]:
                assert before["choices"] and {*now["choices"]} >= {*before["choices"]}, where
            if before["default"] and now["default"] is None:  # The command may apply it itself.
                (option,) = (each for each in app.commands[command].params if flag in each.opts)
                assert str(before["default"]) in option.help, where
            else:
                assert now["default"] == before["default"], where


def test_notebook_parameters(promised):
    today = face.parameters(ROOT)
    for notebook, defaults in promised["parameters"].items():
        assert {name: today[notebook].get(name) for name in defaults} == defaults, notebook


def test_extras(promised):
    assert set(promised["extras"]) <= set(face.extras(ROOT))
