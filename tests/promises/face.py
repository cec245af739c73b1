"""What a program can lean on: names, signatures, flags and parameters, as plain data.

A release runs `python face.py CHECKOUT` to describe itself, and the tests describe today's code.
"""

import ast
import functools
import inspect
import json
import pkgutil
import re
import sys
import tomllib
from pathlib import Path

import nbformat
import numpy as np

import kernellab as kl

PUBLIC_PAGES = ("python.md", "own-kernel.md", "tuning.md")


@functools.cache
def returned():
    """One of each kind of object whose class has no public name."""
    x = kl.device().asarray(np.ones(4, np.float32))
    twice = kl.fuse(lambda x: x + x)
    checked = {"reference": lambda x: 2 * x, "cache": "warm", "budget": 0}
    result = kl.compare({"a": twice, "b": twice}, (x,), **checked)
    tuned = kl.tune(lambda x, a: twice(x), {"a": [1]}, (x,), source=[], remember=False, **checked)
    return {
        "device()": kl.device(),
        "device().info": kl.device().info,
        "Experiment()": kl.Experiment("mine"),
        "compare()": result,
        "compare().conditions": result.conditions,
        "compare().speedup()": result.speedup("a", over="b"),
        "fuse()": twice,
        "fuse().explain()": twice.explain(x),
        "fuse().explain().groups[0]": twice.explain(x).groups[0],
        "tune()": tuned,
    }


def resolved(name):
    """`kernellab.concat` is imported, and `compare():frame` is looked up on such a result."""
    owner, _, member = name.rpartition(":")
    return getattr(returned()[owner], member) if owner else pkgutil.resolve_name(name)


def signature_of(value):
    """Without annotations, and with any default that is no literal as its repr."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return None
    parameters = inspect.signature(value, follow_wrapped=inspect.isroutine(value)).parameters
    return inspect.Signature(
        [
            each.replace(annotation=each.empty, default=_literal(each.default))
            for each in parameters.values()
        ]
    )


def _literal(default):
    try:
        return ast.literal_eval(repr(default))
    except (ValueError, SyntaxError):
        is_absent = default is inspect.Parameter.empty
        return default if is_absent else re.sub(r" at 0x\w+", "", repr(default))


def commands():
    from kernellab.cli import app

    found = {}
    for name, command in {"": app, **app.commands}.items():
        found[name] = {}
        for place, each in enumerate(command.params):
            about = each.to_info_dict()
            is_option = about["param_type_name"] == "option"
            for spelling in about["opts"] if is_option else [f"argument {place + 1}"]:
                found[name][spelling] = {
                    "values": 0 if about.get("is_flag") else about["nargs"],
                    "repeats": about["multiple"],
                    "required": about["required"],
                    "default": about["default"] or None,
                    "choices": list(about["type"].get("choices", ())),
                }
    return found


def _notebooks(checkout):
    paths = [*checkout.glob("notebooks/*.ipynb"), *checkout.glob("kernellab/**/experiment.ipynb")]
    return {path.stem: nbformat.read(path, 4).cells for path in sorted(paths)}


def parameters(checkout):
    found = {}
    for name, cells in _notebooks(checkout).items():
        (cell,) = (each for each in cells if "parameters" in each.metadata.get("tags", ()))
        exec(cell.source, {}, found.setdefault(name, {}))
    return found


def extras(checkout):
    project = tomllib.loads((checkout / "pyproject.toml").read_text("utf-8"))["project"]
    return list(project["optional-dependencies"])


def _names(checkout):
    """Of a module or class, only the members that the manual or a notebook mentions."""
    from IPython.core.inputtransformer2 import TransformerManager

    nodes = [
        node
        for cells in _notebooks(checkout).values()
        for cell in cells
        if cell.cell_type == "code"
        for node in ast.walk(ast.parse(TransformerManager().transform_cell(cell.source)))
    ]
    manual = "".join((checkout / "docs" / page).read_text("utf-8") for page in PUBLIC_PAGES)
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    in_notebooks = {node.attr for node in attributes}
    in_manual = set(re.findall(r"`(\w+)[`(]", manual)) - {"copy", "kernel"}  # Not the device's.

    def members(value, is_documented):
        mentioned = in_notebooks | in_manual if is_documented else in_notebooks
        public = (name for name in dir(value) if name in mentioned and not name.startswith("_"))
        return [*public, *(["__call__"] if "__call__" in dir(value) else [])]

    imported = {f"kernellab.{name}" for name in (*kl.__all__, "load_ipython_extension")} | {
        f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("kernellab")
        for alias in node.names
    }
    for name in sorted(imported):
        yield name
        if inspect.ismodule(value := resolved(name)):
            used = (node for node in attributes if ast.unparse(node.value) == name.split(".")[-1])
            yield from sorted({f"{name}.{node.attr}" for node in used})
        elif inspect.isclass(value) and value is not kl.Experiment:
            yield from (f"{name}.{each}" for each in members(value, name.count(".") == 1))
    for owner, value in returned().items():
        is_documented = not owner.endswith((".info", ".conditions"))
        yield from (f"{owner}:{each}" for each in members(value, is_documented))


if __name__ == "__main__":
    checkout = Path(sys.argv[1])
    signatures = {name: signature_of(resolved(name)) for name in _names(checkout)}
    face = {
        "names": {name: found and str(found) for name, found in signatures.items()},
        "commands": commands(),
        "parameters": parameters(checkout),
        "extras": extras(checkout),
    }
    print(json.dumps(face))
