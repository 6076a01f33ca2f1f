"""The module for a schedule: a function for each distinct stage, and an entry that Python can call."""

from collections.abc import Iterator, Mapping, Sequence

from delegant_jit.emit.contractions import emit_contraction
from delegant_jit.emit.entry import entry, loop_check
from delegant_jit.emit.function import Carried, Function, Index
from delegant_jit.emit.maps import emit_map
from delegant_jit.emit.reductions import emit_reduce
from delegant_jit.emit.sharing import Call, Routine, calls_for
from delegant_jit.emit.workers import caller_functions
from delegant_jit.execute import frame
from delegant_jit.ir.stages import Control, Item, Phase, Stage, stages_in
from delegant_jit.ir.views import BYTES, Buffer, View
from delegant_jit.layout.costs import cycles
from delegant_jit.targets import Target

_EMITTERS = {"map": emit_map, "reduce": emit_reduce, "contract": emit_contraction}
_ATTRIBUTES = 'nounwind noinline "min-legal-vector-width"="512" "prefer-vector-width"="512"'
# Shorter work keeps the GIL: getting it back from a busy thread would take a thousand times as long.
_CYCLES_TO_RELEASE_GIL = 10_000
_MOST_ITEMS = 32  # In one function: LLVM's time grows with the square of its length.


class Module:
    def __init__(self, target: Target, places: Mapping[Buffer, int], status: View, threads: int) -> None:
        """`places` has each buffer's offset, or for an external one, its position among those."""
        self._target, self._places, self._status, self._threads = target, places, status, threads
        self._declarations: set[str] = set()
        self._definitions: list[str] = []
        self._calls: dict[int, Call] = {}
        self._names: dict[Routine, str] = {}
        self._has_loops = self.uses_threads = False

    def text(self, items: Sequence[Item]) -> str:
        f, self._calls = self._function(), calls_for(stages_in(items))
        self._block(f, items)
        self._define("run", ["ptr %frame"], f)
        target, status = self._target, frame.EXTERNALS + self._places[self._status.buffer]
        is_long = self._has_loops or cycles(items, target) > _CYCLES_TO_RELEASE_GIL
        parts = [
            entry(target, status, is_long, self.uses_threads),
            loop_check(target, status) if self._has_loops else "",
            caller_functions(target) if self.uses_threads else "",
        ]
        return "\n".join([*self._definitions, *parts, *sorted(self._declarations)])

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
        routine, views, numbers = self._calls[id(stage)]
        if routine not in self._names:
            _EMITTERS[stage.form](body := self._function(), routine.stage)
            parameters = [*(f"ptr %p{number}" for number in range(len(views))), *map(str, routine.numbers)]
            self._names[routine] = self._define(f"{stage.form}{len(self._names)}", parameters, body)
        arguments = [*(f"ptr {self._address(f, view)}" for view in views), *map(str, numbers)]
        f.do(f"call void {self._names[routine]}({', '.join(arguments)})")

    def _block(self, f: Function, items: Sequence[Item]) -> None:
        items = list(self._flattened(items))
        if len(items) > _MOST_ITEMS:
            for start in range(0, len(items), _MOST_ITEMS):
                self._part(f, items[start : start + _MOST_ITEMS])
            return
        for item in items:
            if isinstance(item, Stage):
                self._call(f, item)
            elif isinstance(item, Control):
                getattr(self, f"_{item.kind}")(f, item)
            else:
                self._share(f, item)

    def _flattened(self, items: Sequence[Item]) -> Iterator[Item]:
        for item in items:
            if isinstance(item, Phase) and min(len(item.tasks), self._threads) < 2:
                yield from self._flattened([each for task in item.tasks for each in task])
            else:
                yield item

    def _routine(self, items: Sequence[Item]) -> str:
        """The name of a function that runs these items on a frame."""
        self._block(f := self._function(), items)
        return self._define(f"routine{len(self._definitions)}", ["ptr %frame"], f)

    def _part(self, f: Function, items: Sequence[Item]) -> None:
        f.do(f"call void {self._routine(items)}(ptr %frame)")
        if self._has_loops:
            self._return_if_stopped(f, 0)

    def _return_if_stopped(self, f: Function, cycles_spent: int) -> None:
        stop, carry_on = f.name(), f.name()
        stops = f.fresh(f"call i1 @must_stop(ptr %frame, i64 {cycles_spent})")
        f.do(f"br i1 {stops}, label %{stop}, label %{carry_on}")
        f.begin(stop)
        f.do("ret void")
        f.begin(carry_on)

    def _share(self, f: Function, phase: Phase) -> None:
        """With more tasks than threads, each thread gets a run of neighbours."""
        self.uses_threads, count = True, min(len(phase.tasks), self._threads)
        shares: list[list[Item]] = [[] for _ in range(count)]
        for number, task in enumerate(phase.tasks):
            shares[number * count // len(phase.tasks)] += task
        for desk, share in enumerate(shares[1:], 1):
            name = self._routine(share)
            f.do(f"call void @post(ptr {self._word(f, frame.POOL)}, i64 {desk}, ptr {name}, ptr %frame)")
        self._block(f, shares[0])
        estimate = round(cycles(shares[-1], self._target))
        f.do(f"call void @join(ptr {self._word(f, frame.POOL)}, i64 {count - 1}, i64 {estimate})")

    def _repeat(self, f: Function, control: Control) -> None:
        def body(turn: Index, carried: Carried) -> Carried:
            number = f.fresh(f"trunc i64 {f.register(turn)} to i32")
            f.do(f"store i32 {number}, ptr {self._address(f, control.scalar)}")
            self._block(f, control.blocks[0])
            return carried

        f.loop(control.rounds, body)

    def _branch(self, f: Function, flag: View) -> tuple[str, str]:
        """Goes to the first label if the flag is set."""
        taken, otherwise, value = f.name(), f.name(), f.fresh(f"load i8, ptr {self._address(f, flag)}")
        f.do(f"br i1 {f.fresh(f'icmp ne i8 {value}, 0')}, label %{taken}, label %{otherwise}")
        return taken, otherwise

    def _if(self, f: Function, control: Control) -> None:
        labels, after = self._branch(f, control.scalar), f.name()
        for label, block in zip(labels, control.blocks, strict=True):
            f.begin(label)
            f.forget()
            self._block(f, block)
            f.do(f"br label %{after}")
        f.begin(after)
        f.forget()

    def _while(self, f: Function, control: Control) -> None:
        self._has_loops, head = True, f.name()
        f.do(f"br label %{head}")
        f.begin(head)
        self._block(f, control.blocks[0])
        body, after = self._branch(f, control.scalar)
        f.begin(body)
        self._block(f, control.blocks[1])
        self._return_if_stopped(f, round(cycles([control], self._target)) + 1)
        f.do(f"br label %{head}")
        f.begin(after)
        f.forget()
