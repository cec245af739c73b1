"""What a test gets as `kernellab`."""

import contextlib
from typing import Any

import kernellab
from kernellab.devices.sensors import processes_on
from kernellab.measure.compare import compare
from kernellab.measure.inputs import device_for
from kernellab.results.comparison import Comparison
from kernellab.results.recorder import DeviceFacts, Measurement
from kernellab.suite import turns


class Fixture:
    def __init__(self) -> None:
        self._results: dict[str, tuple[Comparison, DeviceFacts]] = {}
        self._turn = contextlib.ExitStack()
        self._other_processes = 0

    def __getattr__(self, name: str) -> Any:
        """In a test, this object hides the package of the same name."""
        if name not in kernellab.__all__:
            raise AttributeError(f"the fixture kernellab has no attribute {name!r}")
        return getattr(kernellab, name)

    def compare(self, *args: Any, **options: Any) -> Comparison:
        """`kl.compare`, recorded under the test's name. A label may come before the variants."""
        __tracebackhide__ = True
        label = ""
        if args and isinstance(args[0], str):
            label, args = args[0], args[1:]
        if label in self._results:
            if label:
                raise ValueError(f"this test has a comparison labelled {label!r} already")
            label = f"#{len(self._results) + 1}"
        given = (*args[1:], options.get("args"), options.get("kwargs"))
        device = device_for(options.get("device"), given)
        # Kept until the test ends, since `assert_not_slower` may go on timing.
        self._turn.close()
        self._turn.enter_context(turns.turn_on(device.info, lambda: None))
        options["device"] = device
        result = compare(*args, **options)
        self._results[label] = result, DeviceFacts.of(device)
        others = processes_on(device.info.pci_address) - 1
        self._other_processes = max(self._other_processes, others)
        return result

    def close(self) -> None:
        self._turn.close()

    def measured(self) -> list[dict[str, Any]]:
        """Each comparison, for `json.dumps`."""
        return [
            {
                "label": label,
                "device": device,
                "seed": int(result.conditions.seed),
                "other_processes": self._other_processes,
                "tables": Measurement.of(result).as_plain(),
            }
            for label, (result, device) in self._results.items()
        ]
