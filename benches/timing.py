"""Times contenders in turns, checks what each left behind, and prints a row of the table."""

import os
import re
import statistics
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from world import WORK

Command = Sequence[object]
REPEAT = int(os.environ.get("REPEAT", "3"))


@dataclass
class Contender:
    """Its commands run one after the other. `check` gets the last one's output, and returns a time of its own or None."""

    name: str
    commands: Sequence[Command]
    check: Callable[[str], float | None]
    exit_code: int = 0
    prepare: Callable[[], object] | None = None
    seconds: list[float] = field(default_factory=list)
    megabytes: int = 0

    def run(self) -> None:
        seconds = 0.0
        for command in self.commands:
            with (WORK / "stdout").open("w") as out:
                timed = ["time", "--quiet", "-f", "%e %M", "-o", WORK / "time", *command]
                ended = subprocess.run(list(map(str, timed)), stdout=out, stderr=subprocess.PIPE, text=True, check=False)
            if ended.returncode != self.exit_code:
                raise SystemExit(f"{self.name} exited {ended.returncode}: {ended.stderr[-3000:]}\n{output()[:3000]}")
            elapsed, kilobytes = (WORK / "time").read_text().split()
            seconds += float(elapsed)
            self.megabytes = max(self.megabytes, int(kilobytes) // 1024)
        self.seconds.append(self.check(output()) or seconds)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def output() -> str:
    with (WORK / "stdout").open() as out:
        return out.read(1 << 20)


def compare(row: str, contenders: Sequence[Contender], prepare: Callable[[], object] = lambda: None, repeat: int = REPEAT) -> None:
    """Each ratio is to the first contender."""
    contenders = [each for each in contenders if re.search(os.environ.get("ONLY", ""), each.name)]
    for _ in range(repeat):
        for contender in contenders:
            (contender.prepare or prepare)()
            os.sync()
            contender.run()
    for each in contenders:
        print(f"{row:34} {each.name:22} {each.median:7.2f} s ({min(each.seconds):.2f} to {max(each.seconds):.2f})"
              f" {each.megabytes:5} MB {each.median / contenders[0].median:6.2f}x", flush=True)


def expect(actual: object, expected: object) -> None:
    if actual != expected:
        raise SystemExit(f"wrong result: {actual!r}, not {expected!r}")
