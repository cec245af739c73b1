"""What a run is made of: notebooks with their parameters, checked before anything runs."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from kernellab._files import bundled
from kernellab.devices.errors import NoDevice
from kernellab.experiment.case_file import read_cases
from kernellab.experiment.schemas import OWN, SCHEMAS, why_too_large
from kernellab.results.data import bundled_cases, chosen
from kernellab.suite import probe
from kernellab.suite.notebooks import TOP_LEVEL_FILES, Notebook, UsageError, find
from kernellab.suite.parameters import assign


class Job(NamedTuple):
    notebook: Notebook
    parameters: dict[str, Any]
    cases: dict[str, SimpleNamespace]
    """Those that a case file would replace, as far as they are known before it runs."""
    device: probe.Probed | None = None
    node: Mapping[str, str] = {}
    """On a cluster, what it asks of its node. Its device is not known until it gets there."""

    @property
    def values(self) -> dict[str, Any]:
        """Of every parameter, set or not."""
        return self.notebook.defaults | self.parameters

    def on_its_device(self, known: probe.Probed | None = None) -> "Job":
        """`known` is that device, if it has been probed already."""
        if "device" not in self.notebook.defaults:
            return self
        device = known or _working_device(self.values["device"])
        return self._replace(device=device, parameters=self.parameters | {"device": device.id})

    def described(self) -> Iterator[str]:
        node = ", ".join(f"{name} {value}" for name, value in self.node.items())
        place = self.device.info.name if self.device else node and f"a node with {node}"
        yield self.notebook.name + (f" on {place}" if place else "")
        for name, value in self.values.items():
            yield from [f"  {name} = {value!r}"] if name != "out" else []
        schema = SCHEMAS.get(self.notebook.experiment, OWN)
        for name, case in self.cases.items():
            values = "; ".join(f"{column} {getattr(case, column)}" for column in schema.columns)
            refusal = why_too_large(schema, case, self.device.info) if self.device else ""
            yield f"  case {name!r}: {values}" + (f" ({refusal})" if refusal else "")


Runs = dict[str, list[Job]]
"""The jobs for each device, by the name of the folder that they get if there are several."""


def on_this_machine(names: Sequence[str], given: Mapping[str, Any], devices: Sequence[str]) -> Runs:
    if not devices:
        return {"": [job.on_its_device() for job in jobs_of(names, given)]}
    return {
        found.id.replace(":", "-"): [
            job.on_its_device(found) for job in jobs_of(names, {**given, "device": found.id})
        ]
        for found in _named_devices(devices)
    }


def jobs_of(names: Sequence[str], given: Mapping[str, Any]) -> list[Job]:
    notebooks, jobs = find(names), []
    for notebook, share in zip(notebooks, assign(notebooks, given), strict=True):
        if notebook.name in (*TOP_LEVEL_FILES, ".", ".."):
            raise UsageError(
                f"{notebook.path} needs another name, since its folder is named after it"
            )
        if share.get("case_file"):  # The notebook runs in its own folder.
            share["case_file"] = str(Path(share["case_file"]).expanduser().resolve())
        jobs.append(Job(notebook, share, _cases(notebook, notebook.defaults | share)))
    return jobs


def _cases(notebook: Notebook, parameters: dict[str, Any]) -> dict[str, SimpleNamespace]:
    is_ours = notebook.path.parent == bundled("notebooks") and notebook.name in SCHEMAS
    try:
        if file := parameters.get("case_file"):
            schema = SCHEMAS.get(notebook.experiment, OWN)
            cases = read_cases(notebook.path.parent / file, schema)
        elif is_ours:
            cases = bundled_cases(notebook.name, parameters["size"], "peers")
        else:
            return {}
        return chosen(cases, parameters.get("only") or ())
    except ValueError as error:
        raise UsageError(f"{notebook.name}: {error}") from None


def _working_device(name: Any) -> probe.Probed:
    try:
        return probe.device(name)
    except (NoDevice, ValueError, TypeError) as error:
        raise UsageError(str(error)) from None


def surveyed() -> probe.Survey:
    try:
        return probe.survey()
    except NoDevice as error:
        raise UsageError(str(error)) from None


def _named_devices(names: Sequence[str]) -> list[probe.Probed]:
    """Each once. "all" stands for every device that works."""
    found: list[probe.Probed] = []
    for name in names:
        if name.strip().lower() == "all":
            found += surveyed().working or [_working_device(None)]  # That says what to install.
        else:
            found.append(_working_device(name))
    return list({each.id: each for each in found}.values())
