"""One sound delegate for NEG, and plugins that each break the contract in one way."""

import atexit
import ctypes
import os
import threading
import time

import numpy as np

from delegant import ACCEPT, Decline, Delegate
from delegant_conformance import Example


class Sound(Delegate):
    def claim(self, node):
        return ACCEPT if node.op == "NEG" and node.inputs[0].type == "FLOAT32" else Decline("only float NEG")

    def compile(self, partition):
        print("Whatever a plugin prints is harmless.")

        def kernel(*inputs):
            values = {tensor.index: x for tensor, x in zip(partition.inputs, inputs, strict=True)}
            for node in partition.nodes:
                values[node.outputs[0].index] = -values[node.inputs[0].index]
            return [values[tensor.index] for tensor in partition.outputs]

        return kernel


class Wrapping(Sound):
    """Subclasses spoil `run`."""

    def compile(self, partition):
        sound = super().compile(partition)
        return lambda *inputs: self.run(sound, *inputs)


class Unloadable(Sound):
    def __init__(self, options):
        raise RuntimeError("no device")


class Idle(Sound):
    def claim(self, node):
        return Decline("never")


class RaisesInClaim(Sound):
    def claim(self, node):
        return node.options["missing"]


class Overclaims(Sound):
    def compile(self, partition):
        raise NotImplementedError("later")


class OverclaimsEveryType(Overclaims):
    def claim(self, node):
        return ACCEPT


class Widens(Wrapping):
    def run(self, sound, *inputs):
        return [y.astype(np.float64) for y in sound(*inputs)]


class Imprecise(Wrapping):
    def run(self, sound, *inputs):
        return [y * np.float32(self.options.get("gain", 1.002)) for y in sound(*inputs)]


class Scribbles(Wrapping):
    def run(self, sound, *inputs):
        outputs = sound(*inputs)
        ctypes.memset(inputs[0].ctypes.data, 0, 4)
        return outputs


class Overruns(Sound):
    def compile(self, partition):
        class Kernel:
            def bind(self, inputs, outputs):
                def run():
                    np.negative(inputs[0], out=outputs[0])
                    ctypes.memset(outputs[0].ctypes.data + outputs[0].nbytes, 0, 4)

                return run

        return Kernel()


class Stale(Sound):
    def compile(self, partition):
        sound, kept = super().compile(partition), {}
        return lambda *inputs: kept.setdefault("outputs", sound(*inputs))


class RemembersShape(Sound):
    """Compiles a model once, whatever its inputs are resized to."""

    def compile(self, partition):
        sound = super().compile(partition)
        rows = vars(self).setdefault("rows", {}).setdefault(id(partition.host), partition.inputs[0].shape[0])
        return lambda *inputs: sound(*(np.resize(x[:rows], x.shape) for x in inputs))


class AssumesOneNode(Sound):
    def compile(self, partition):
        return lambda *inputs: [-inputs[0] for _ in partition.outputs]


class KeepsLastPartition(Sound):
    """Keeps what it compiled in the delegate, so that a second interpreter overwrites it."""

    def compile(self, partition):
        first = partition.nodes[0].index
        kept = vars(self).setdefault("kept", {})
        kept[first] = super().compile(partition), partition.outputs[0].shape
        return lambda *inputs: [np.resize(y, kept[first][1]) for y in kept[first][0](*inputs)]


class SharesScratch(Wrapping):
    scratch = None

    def run(self, sound, *inputs):
        SharesScratch.scratch = inputs
        time.sleep(0.002)
        return sound(*SharesScratch.scratch)


class NeedsItsThread(Wrapping):
    """Waits for a helper thread, which a forked child does not inherit."""

    helper = None

    def run(self, sound, *inputs):
        if NeedsItsThread.helper is None:
            NeedsItsThread.helper = threading.Thread(target=threading.Event().wait, daemon=True)
            NeedsItsThread.helper.start()
        while not NeedsItsThread.helper.is_alive():
            time.sleep(0.1)
        return sound(*inputs)


class RefusesFork(Wrapping):
    process = os.getpid()

    def run(self, sound, *inputs):
        if os.getpid() != self.process:
            raise RuntimeError("its device does not survive a fork")
        return sound(*inputs)


class ClosesOnlyAfterInvoke(Sound):
    def compile(self, partition):
        sound = super().compile(partition)

        class Kernel:
            def __call__(self, *inputs):
                self.buffers = []
                return sound(*inputs)

            def close(self):
                self.buffers.clear()

        return Kernel()


class Cyclic(Sound):
    def __init__(self, options):
        super().__init__(options)
        self.callback = self.close


class LeaksPerInvoke(Wrapping):
    history = []  # noqa: RUF012

    def run(self, sound, *inputs):
        self.history.append(inputs[0].copy())
        return sound(*inputs)


class LeaksFiles(Sound):
    def compile(self, partition):
        os.open(os.devnull, os.O_RDONLY)
        return super().compile(partition)


class Crashes(Wrapping):
    def run(self, sound, *inputs):
        os.abort()


class CrashesBesideItsHelper(Wrapping):
    def run(self, sound, *inputs):
        if not os.fork():
            with open(self.options["pipe"], "w"):
                threading.Event().wait()
        while not os.path.exists(self.options["pipe"] + ".opened"):
            time.sleep(0.01)
        os.abort()


class CrashesOnClose(Sound):
    def close(self):
        os.abort()


class CrashesAtExit(Sound):
    def compile(self, partition):
        atexit.register(os.abort)
        return super().compile(partition)


class StopsEarly(Wrapping):
    def run(self, sound, *inputs):
        return [np.where(np.arange(y.size).reshape(y.shape) < 8192, y, 0) for y in sound(*inputs)]


class Hangs(Sound):
    def compile(self, partition):
        threading.Event().wait()


def doubling(registry):
    registry.op("Double", shapes=lambda node: [node.inputs[0].shape])(lambda node, x: x + x)


def tripling(registry):
    registry.op("Double")(lambda node, x: x * 3)


def more_than_shown(registry):
    doubling(registry)
    registry.op("Halve")(lambda node, x: x / 2)


def wrong_neg(registry):
    registry.op("NEG", override=True, shapes=lambda node: [node.inputs[0].shape])(lambda node, x: x)


EXAMPLES = [Example("Double", [[1.0, 2.5]], [[2.0, 5.0]])]
