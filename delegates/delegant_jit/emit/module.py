"""The module for a schedule: a function for each distinct stage, and an entry that Python can call."""

from collections.abc import Mapping, Sequence
from functools import cache

from delegant_jit.emit.contractions import emit_contraction
from delegant_jit.emit.function import Carried, Function, Index
from delegant_jit.emit.maps import emit_map
from delegant_jit.emit.reductions import emit_reduce
from delegant_jit.emit.workers import share_function
from delegant_jit.execute import frame
from delegant_jit.ir.stages import Control, Item, Phase, Stage
from delegant_jit.ir.views import BYTES, Buffer, View
from delegant_jit.layout.costs import cycles
from delegant_jit.targets import Target

_EMITTERS = {"map": emit_map, "reduce": emit_reduce, "contract": emit_contraction}
_ATTRIBUTES = 'nounwind noinline "min-legal-vector-width"="512" "prefer-vector-width"="512"'
# Shorter work keeps the GIL: getting it back from a busy thread would take a thousand times as long.
_CYCLES_TO_RELEASE_GIL = 10_000
_CYCLES_BETWEEN_SIGNAL_CHECKS = 50_000_000

_PYTHON = """
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare ptr @PyObject_CallNoArgs(ptr)
declare void @Py_IncRef(ptr)
"""


def float_mode(target: Target) -> tuple[str, str]:
    """Code to begin and to end treating subnormal floats as zero, as LiteRT does: x86 is slow on them."""
    if target.machine != "x86_64":
        return "", ""
    begin = """%mode = alloca i32
%flushing = alloca i32
call void @llvm.x86.sse.stmxcsr(ptr %mode)
%old_mode = load i32, ptr %mode
%new_mode = or i32 %old_mode, 32832
store i32 %new_mode, ptr %flushing
call void @llvm.x86.sse.ldmxcsr(ptr %flushing)"""
    return begin, "call void @llvm.x86.sse.ldmxcsr(ptr %mode)"


@cache
def _parameter(number: int, dtype: str) -> Buffer:
    return Buffer(number, "parameter", dtype, 0)


def _parameterized(stage: Stage) -> tuple[Stage, list[View]]:
    """The stage in terms of pointer arguments, and what to pass. Stages that differ only there share code."""
    passed: dict[object, tuple[int, View]] = {}

    def change(view: View) -> View:
        if view.buffer.kind == "none":
            return view
        number, base = passed.setdefault((view.buffer, view.strides, view.moves), (len(passed), view))
        return View(_parameter(number, view.buffer.dtype), view.offset - base.offset, view.strides)

    return stage.remapped(change, stage.shape), [view for _, view in passed.values()]


class Module:
    def __init__(self, target: Target, places: Mapping[Buffer, int], status: View) -> None:
        """`places` has each buffer's offset, or for an external one, its position among those."""
        self._target, self._places, self._status = target, places, status
        self._declarations: set[str] = set()
        self._definitions: list[str] = []
        self._names: dict[str, str] = {}
        self._has_loops = self._has_threads = False

    def text(self, items: Sequence[Item]) -> str:
        f = self._function()
        self._block(f, items)
        self._define("run", ["ptr %frame"], f)
        entry = self._entry(self._has_loops or cycles(items, self._target) > _CYCLES_TO_RELEASE_GIL)
        share = share_function(self._target) if self._has_threads else ""
        return "\n".join([*self._definitions, entry, share, _PYTHON, *sorted(self._declarations)])

    def _function(self) -> Function:
        return Function(self._target, self._declarations)

    def _define(self, name: str, parameters: Sequence[str], f: Function) -> str:
        header = f"define internal void @{name}({', '.join(parameters)}) {_ATTRIBUTES} {{"
        self._definitions.append("\n".join([header, *f.lines, "ret void", "}"]))
        return f"@{name}"

    def _word(self, f: Function, position: int) -> str:
        return f.fresh(f"load ptr, ptr {f.fresh(f'getelementptr i64, ptr %frame, i64 {position}')}")

    def _address(self, f: Function, view: View) -> str:
        buffer, size = view.buffer, BYTES[view.buffer.dtype]
        if buffer.kind == "external":
            base, offset = self._word(f, frame.EXTERNALS + self._places[buffer]), 0
        else:
            base = self._word(f, frame.SCRATCH if buffer.kind == "scratch" else frame.CONSTANTS)
            offset = self._places[buffer]
        at = Index(offset + view.offset * size)
        for position, stride in view.moves:
            moved = f.fresh(f"sext i32 {f.fresh(f'load i32, ptr {self._address(f, position)}')} to i64")
            at += Index.of(moved) * (stride * size)
        return f.address(base, at, "i8")

    def _call(self, f: Function, stage: Stage) -> None:
        shared, arguments = _parameterized(stage)
        if (key := repr(shared)) not in self._names:
            _EMITTERS[stage.form](body := self._function(), shared)
            parameters = [f"ptr %p{number}" for number in range(len(arguments))]
            self._names[key] = self._define(f"{stage.form}{len(self._names)}", parameters, body)
        f.do(
            f"call void {self._names[key]}({', '.join(f'ptr {self._address(f, view)}' for view in arguments)})"
        )
        # LLVM's time grows faster than a block's length.
        f.do(f"br label %{(following := f.name())}")
        f.begin(following)

    def _block(self, f: Function, items: Sequence[Item]) -> None:
        for item in items:
            if isinstance(item, Stage):
                self._call(f, item)
            elif isinstance(item, Control):
                getattr(self, f"_{item.kind}")(f, item)
            elif len(item.tasks) == 1:
                self._block(f, item.tasks[0])
            else:
                self._share(f, item)

    def _share(self, f: Function, phase: Phase) -> None:
        self._has_threads, job = True, self._function()
        cases = " ".join(f"i64 {task}, label %task{task}" for task in range(1, len(phase.tasks)))
        job.do(f"switch i64 %task, label %task0 [{cases}]")
        for task, stages in enumerate(phase.tasks):
            job.begin(f"task{task}")
            self._block(job, stages)
            job.do("br label %done")
        job.begin("done")
        name = self._define(f"phase{len(self._definitions)}", ["ptr %frame", "i64 %task"], job)
        f.do(
            f"call void @share(ptr {self._word(f, frame.POOL)}, ptr {name}, ptr %frame, i64 {len(phase.tasks) - 1})"
        )

    def _repeat(self, f: Function, control: Control) -> None:
        def body(turn: Index, carried: Carried) -> Carried:
            f.do(
                f"store i32 {f.fresh(f'trunc i64 {f.register(turn)} to i32')}, ptr {self._address(f, control.scalar)}"
            )
            self._block(f, control.blocks[0])
            return carried

        f.loop(control.count, body)

    def _branch(self, f: Function, value: str, type: str) -> tuple[str, str]:
        """Goes to the first label unless the value is zero."""
        taken, otherwise = f.name(), f.name()
        f.do(f"br i1 {f.fresh(f'icmp ne {type} {value}, 0')}, label %{taken}, label %{otherwise}")
        return taken, otherwise

    def _if(self, f: Function, control: Control) -> None:
        labels, after = (
            self._branch(f, f.fresh(f"load i8, ptr {self._address(f, control.scalar)}"), "i8"),
            f.name(),
        )
        for label, block in zip(labels, control.blocks, strict=True):
            f.begin(label)
            self._block(f, block)
            f.do(f"br label %{after}")
        f.begin(after)

    def _while(self, f: Function, control: Control) -> None:
        self._has_loops = True
        head, again, before, turn = f.name(), f.name(), f.block, f"%{f.name()}"
        f.do(f"br label %{head}")
        f.begin(head)
        f.do(f"{turn} = phi i64 [1, %{before}], [{turn}.next, %{again}]")
        self._block(f, control.blocks[0])
        body, after = self._branch(f, f.fresh(f"load i8, ptr {self._address(f, control.scalar)}"), "i8")
        f.begin(body)
        self._block(f, control.blocks[1])
        # A failed check ends the run, as it would on the reference kernels, and so does Ctrl-C.
        period = 1 << int(_CYCLES_BETWEEN_SIGNAL_CHECKS / (cycles([control], self._target) + 20)).bit_length()
        carry_on, check = self._branch(f, f.fresh(f"and i64 {turn}, {period - 1}"), "i64")
        f.begin(check)
        f.do(f"call void @PyEval_RestoreThread(ptr {self._word(f, frame.THREAD_STATE)})")
        signalled = f.fresh("call i32 @PyErr_CheckSignals()")
        f.fresh("call ptr @PyEval_SaveThread()")
        interrupted, calm = self._branch(f, signalled, "i32")
        f.begin(interrupted)
        f.do(f"store i32 {frame.INTERRUPTED}, ptr {self._address(f, self._status)}")
        f.do("ret void")
        f.begin(calm)
        f.do(f"br label %{carry_on}")
        f.begin(carry_on)
        failed, sound = self._branch(f, f.fresh(f"load i32, ptr {self._address(f, self._status)}"), "i32")
        f.begin(failed)
        f.do("ret void")
        f.begin(sound)
        f.do(f"br label %{again}")
        f.begin(again)
        f.do(f"{turn}.next = add i64 {turn}, 1")
        f.do(f"br label %{head}")
        f.begin(after)

    def _entry(self, releases_gil: bool) -> str:
        """A function in CPython's own calling convention, whose `self` is the frame's address."""
        f, (begin, end) = self._function(), float_mode(self._target)
        f.do("%frame = call ptr @PyLong_AsVoidPtr(ptr %self)")
        status = self._address(f, self._status)
        f.do(f"store i32 0, ptr {status}")
        if releases_gil:
            f.do("%state = call ptr @PyEval_SaveThread()")
            f.do(
                f"store ptr %state, ptr {f.fresh(f'getelementptr i64, ptr %frame, i64 {frame.THREAD_STATE}')}"
            )
        f.lines += [begin, "call void @run(ptr %frame)", end]
        if releases_gil:
            f.do("call void @PyEval_RestoreThread(ptr %state)")
        f.do(
            f"switch i32 {f.fresh(f'load i32, ptr {status}')}, label %failed [i32 0, label %sound i32 {frame.INTERRUPTED}, label %interrupted]"
        )
        f.begin("failed")
        f.do(f"ret ptr {f.fresh(f'call ptr @PyObject_CallNoArgs(ptr {self._word(f, frame.ON_FAILURE)})')}")
        f.begin("interrupted")
        f.do("ret ptr null")
        f.begin("sound")
        f.do(f"call void @Py_IncRef(ptr {(none := self._word(f, frame.NONE))})")
        f.do(f"ret ptr {none}")
        return "\n".join(["define ptr @invoke(ptr %self, ptr %unused) nounwind {", *f.lines, "}"])
