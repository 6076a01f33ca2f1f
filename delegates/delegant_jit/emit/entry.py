"""The machine code between CPython and a program's `@run`."""

from delegant_jit.execute import frame
from delegant_jit.targets import Target

_FLUSH_TO_ZERO, _DENORMALS_ARE_ZERO = 1 << 15, 1 << 6
_CYCLES_BETWEEN_SIGNAL_CHECKS = 50_000_000

_PYTHON = """
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare ptr @PyObject_CallNoArgs(ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
"""


def words(table: str, *names: str) -> str:
    """Code that gives each of a table's words a pointer of the same name."""
    return "\n".join(
        f"%{name} = getelementptr i64, ptr {table}, i64 {getattr(frame, name)}" for name in names
    )


def flush_subnormals(target: Target, saved: str) -> str:
    """Code to treat subnormal floats as zero, as LiteRT does: x86 is slow on them."""
    if target.machine != "x86_64":
        return ""
    return f"""call void @llvm.x86.sse.stmxcsr(ptr {saved})
%old_mode = load i32, ptr {saved}
%new_mode = or i32 %old_mode, {_FLUSH_TO_ZERO | _DENORMALS_ARE_ZERO}
store i32 %new_mode, ptr %mode
call void @llvm.x86.sse.ldmxcsr(ptr %mode)"""


def _leave_python(target: Target, releases_gil: bool) -> str:
    release = "%state = call ptr @PyEval_SaveThread()\nstore ptr %state, ptr %THREAD_STATE\n"
    return release * releases_gil + flush_subnormals(target, "%FLOAT_MODE")


def _enter_python(target: Target, releases_gil: bool) -> str:
    restore = "call void @llvm.x86.sse.ldmxcsr(ptr %FLOAT_MODE)\n"
    acquire = "%saved = load ptr, ptr %THREAD_STATE\ncall void @PyEval_RestoreThread(ptr %saved)"
    return restore * (target.machine == "x86_64") + acquire * releases_gil


def _start_workers() -> str:
    return f"""{words("%frame", "POOL", "START_WORKERS")}
%pool = load ptr, ptr %POOL
{words("%pool", "HAS_STARTED")}
%started = load i64, ptr %HAS_STARTED
%must_start = icmp eq i64 %started, 0
br i1 %must_start, label %start, label %ready
start:
%starter = load ptr, ptr %START_WORKERS
%answer = call ptr @PyObject_CallNoArgs(ptr %starter)
call void @Py_DecRef(ptr %answer)
%raised = icmp eq ptr %answer, null
br i1 %raised, label %interrupted, label %ready
ready:"""


def _status(position: int) -> str:
    return f"%STATUS = getelementptr i64, ptr %frame, i64 {position}\n%status = load ptr, ptr %STATUS"


def entry(target: Target, status: int, releases_gil: bool, uses_threads: bool) -> str:
    """`@invoke`, in CPython's own calling convention. `status` is the frame's word that points to that."""
    return f"""{_PYTHON}
define ptr @invoke(ptr %self, ptr %unused) nounwind {{
%mode = alloca i32
%address = call ptr @PyTuple_GetItem(ptr %self, i64 0)
%frame = call ptr @PyLong_AsVoidPtr(ptr %address)
{words("%frame", "NONE", "ON_FAILURE", "THREAD_STATE", "FLOAT_MODE")}
{_status(status)}
store i32 0, ptr %status
{_start_workers() if uses_threads else ""}
{_leave_python(target, releases_gil)}
call void @run(ptr %frame)
{_enter_python(target, releases_gil)}
%outcome = load i32, ptr %status
switch i32 %outcome, label %failed [i32 0, label %sound i32 {frame.INTERRUPTED}, label %interrupted]
failed:
%on_failure = load ptr, ptr %ON_FAILURE
%nothing = call ptr @PyObject_CallNoArgs(ptr %on_failure)
ret ptr %nothing
interrupted:
ret ptr null
sound:
%none = load ptr, ptr %NONE
call void @Py_IncRef(ptr %none)
ret ptr %none
}}
"""


def loop_check(target: Target, status: int) -> str:
    """`@must_stop`, for a loop to ask after each round. A failed check ends the run, and so does Ctrl-C.

    All loops burn the same fuel, so signals are seen however they nest.
    """
    return f"""
define internal i1 @must_stop(ptr %frame, i64 %cycles) nounwind {{
%mode = alloca i32
{words("%frame", "FUEL", "THREAD_STATE", "FLOAT_MODE")}
{_status(status)}
%fuel = load i64, ptr %FUEL
%left = sub i64 %fuel, %cycles
store i64 %left, ptr %FUEL
%is_out = icmp slt i64 %left, 0
br i1 %is_out, label %check, label %done
check:
store i64 {_CYCLES_BETWEEN_SIGNAL_CHECKS}, ptr %FUEL
{_enter_python(target, True)}
%signalled = call i32 @PyErr_CheckSignals()
{_leave_python(target, True)}
%raised = icmp ne i32 %signalled, 0
br i1 %raised, label %interrupted, label %done
interrupted:
store i32 {frame.INTERRUPTED}, ptr %status
br label %done
done:
%outcome = load i32, ptr %status
%stops = icmp ne i32 %outcome, 0
ret i1 %stops
}}
"""
