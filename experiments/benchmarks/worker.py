"""What both workers share, so that they are timed alike. It needs only the standard library."""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

WARM_UP_STEPS = 2  # The first compiles; in the second, allocators and optimizer states settle.
PYRAMID_WIDTH, PYRAMID_CELLS = 48, 1  # As in camvid_spns. A wide pyramid would hide the depthwise convolutions.

Step = Callable[[], None]  # Returns once the device has finished.


class Job(NamedTuple):
    function: str
    device: str  # cpu or gpu
    depth: int
    classes: int
    batch: int
    size: int
    steps: int
    precision: str = "fastest"
    convolution: str = "auto"  # ours only
    huge_pages: bool = True  # as our command line sets, and as PyTorch's best forms get too
    channels_last: bool = False  # the peer's only, as is the next
    compiled: bool = False


class Result(NamedTuple):
    form: str
    versions: str
    hardware: str  # the GPU's name, or empty
    step_seconds: float
    first_seconds: float
    peak_bytes: int


def adaptation_crops(job: Job) -> tuple[tuple[int, int], tuple[int, int]]:
    """The source's and the target's. At a size of 512 they are the paper's."""
    return (job.size, 2 * job.size), (3 * job.size // 4, 3 * job.size // 2)


def received_job() -> Job:
    return Job(**json.loads(sys.argv[1]))


def time_steps(step: Step, count: int) -> tuple[float, float]:
    """The median of `count` steps after the warm-up, and the very first step."""
    seconds = []
    for _ in range(WARM_UP_STEPS + count):
        start = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[WARM_UP_STEPS:]), seconds[0]


def peak_resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def send(result: Result) -> None:
    print(json.dumps(result._asdict()))
