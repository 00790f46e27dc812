"""Devices, contexts and streams as `cupy.cuda` has them, for two GPUs that are not there.

Work runs at once, but it is a `Race` to touch memory from a stream that has not waited for the
stream that touched it before. Vector clocks tell which has waited for which.
"""

import collections
import itertools
import threading
from types import SimpleNamespace

waits = []
"""What the host has waited for. Tests clear it."""
contexts = set()
"""The devices that have a context, each of which takes hundreds of megabytes."""
capturing = set()
"""The streams that are recording a graph."""

_clocks = collections.defaultdict(collections.Counter)
"""For the host and for each (device, stream), how much of each stream's work it comes after."""
_bookkeeping = threading.Lock()


class Race(AssertionError):
    pass


class _Current(threading.local):
    def __init__(self):
        self.device, self.has_context = 0, False
        self.devices_entered = []
        self.streams = [Stream.null] * 2
        self.streams_entered = [[Stream.null], [Stream.null]]


def _set_device(number):
    """Since CUDA 12 this makes the device's context."""
    current.device, current.has_context = number, True
    contexts.add(number)


class Device:
    def __init__(self, number=None):
        self.id = current.device if number is None else number

    def __enter__(self):
        current.devices_entered.append(current.device)
        if self.id != current.device:
            self.use()

    def __exit__(self, *exception):
        _set_device(current.devices_entered.pop())

    def use(self):
        _set_device(self.id)

    def synchronize(self):
        if any(stream.device_id == self.id for stream in list(capturing)):
            raise RuntimeError("operation not permitted when stream is capturing")
        waits.append("synchronize")
        with _bookkeeping:
            for queue, clock in list(_clocks.items()):
                if queue != "host" and queue[0] == self.id:
                    _clocks["host"] |= clock


class Stream:
    _pointers = itertools.count(3)  # DLPack takes 1 and 2 for the default streams
    by_pointer = {}  # noqa: RUF012

    def __init__(self, null=False, non_blocking=False):
        assert null or non_blocking, "a blocking stream is not simulated"
        self.ptr, self.device_id = (0, -1) if null else (next(self._pointers), current.device)
        self.by_pointer[self.ptr or 1] = self
        self.captured = None

    @property
    def _queue(self):
        return current.device if self.device_id < 0 else self.device_id, self.ptr

    def use(self):
        if self.device_id not in (-1, current.device):
            raise RuntimeError("This stream was not created on the current device")
        current.streams[current.device] = self
        return self

    def __enter__(self):
        current.streams_entered[current.device].append(self)
        return self.use()

    def __exit__(self, *exception):
        """It goes back to the stream of the enclosing `with`, and forgets one chosen by `use`."""
        entered = current.streams_entered[current.device]
        entered.pop()
        entered[-1].use()

    def record(self):
        with _bookkeeping:
            return _clocks[self._queue].copy()

    def wait_event(self, event):
        with _bookkeeping:
            _clocks[self._queue] |= event

    def synchronize(self):
        with _bookkeeping:
            _clocks["host"] |= _clocks[self._queue]

    def begin_capture(self):
        self.captured = []
        capturing.add(self)

    def end_capture(self):
        captured, self.captured = self.captured, None
        capturing.discard(self)
        return Graph(captured)


class Graph:
    replays = 0

    def __init__(self, work):
        self.work = work

    def launch(self):
        Graph.replays += 1
        launch()
        for step in self.work:
            step()


Stream.null = Stream(null=True)
current = _Current()


def get_current_stream():
    return current.streams[current.device]


class Memory:
    """An allocation, which knows how far each stream had come when it last read or wrote it."""

    def __init__(self):
        self.read, self.written = collections.Counter(), collections.Counter()


def launch(reads=(), writes=()):
    """Account for one kernel or copy on the current stream."""
    _set_device(current.device)
    queue = get_current_stream()._queue
    with _bookkeeping:
        clock = _clocks[queue]
        clock |= _clocks["host"]
        clock[queue] += 1
        earlier = [m.written for m in (*reads, *writes)] + [m.read for m in writes]
        if any(clock[other] < tick for touched in earlier for other, tick in touched.items()):
            raise Race(f"stream {queue} has not waited for the last user of this memory")
        for memory in reads:
            memory.read[queue] = clock[queue]
        for memory in writes:
            memory.written[queue] = clock[queue]


def reset():
    """Start again as a process that has not used a GPU."""
    for device in range(2):
        Device(device).synchronize()
    current.__init__()
    contexts.clear()
    waits.clear()
    Graph.replays = 0


def module(**members):
    """Stand in for `cupy.cuda`."""
    runtime = SimpleNamespace(
        deviceSynchronize=lambda: Device().synchronize(),
        getDevice=lambda: current.device,
        getDeviceCount=lambda: 2,
        getDeviceProperties=lambda number: {"name": b"Simulated", "totalGlobalMem": 1 << 30},
    )
    return SimpleNamespace(
        Device=Device,
        Stream=Stream,
        get_current_stream=get_current_stream,
        driver=SimpleNamespace(ctxGetCurrent=lambda: int(current.has_context)),
        runtime=runtime,
        **members,
    )
