"""The machine code by which threads share a phase.

Each worker watches a desk of its own, so it gets the same part of one layer after another and finds that
part in its cache. The caller never waits for a worker to turn up: it takes any task still lying on a desk
itself. So a worker that is asleep or descheduled costs only its help.
"""

import os

from delegant_jit.emit.entry import flush_subnormals, words
from delegant_jit.execute import frame
from delegant_jit.targets import Target

_TAKEN = 1  # A desk's task is 0 for none, this, or the address of a function that nobody has begun.
# A thread that waits offers its core every few microseconds, in case whoever it waits for needs it.
_SPINS_BETWEEN_YIELDS = 256
_SPINS_BEFORE_SLEEP = (
    64 * _SPINS_BETWEEN_YIELDS
)  # Under a millisecond, and longer than a gap between invokes.
_PAUSES = {"x86_64": "call void @llvm.x86.sse2.pause()", "aarch64": "call void @llvm.aarch64.isb(i32 15)"}
_YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"


def _both_sides(target: Target) -> str:
    return f"""
declare i32 @{_YIELD}()
declare void @PyThread_release_lock(ptr)

define internal i64 @spin(i64 %spins) nounwind {{
{_PAUSES.get(target.machine, "")}
%next = add i64 %spins, 1
%phase = urem i64 %next, {_SPINS_BETWEEN_YIELDS}
%long = icmp eq i64 %phase, 0
br i1 %long, label %yield, label %done
yield:
call i32 @{_YIELD}()
br label %done
done:
ret i64 %next
}}

define internal i1 @take(ptr %desk) nounwind {{
{words("%desk", "TASK", "TASK_FRAME")}
%task = load atomic ptr, ptr %TASK monotonic, align 8
%any = icmp ugt ptr %task, inttoptr (i64 {_TAKEN} to ptr)
br i1 %any, label %claim, label %done
claim:
%exchange = cmpxchg ptr %TASK, ptr %task, ptr inttoptr (i64 {_TAKEN} to ptr) acquire monotonic
%won = extractvalue {{ptr, i1}} %exchange, 1
br i1 %won, label %work, label %done
work:
%frame = load ptr, ptr %TASK_FRAME
call void %task(ptr %frame)
store atomic ptr null, ptr %TASK release, align 8
br label %done
done:
ret i1 %any
}}

define internal void @wake(ptr %desk) nounwind {{
{words("%desk", "ASLEEP", "LOCK")}
%exchange = cmpxchg ptr %ASLEEP, i64 1, i64 0 seq_cst seq_cst
%was_asleep = extractvalue {{i64, i1}} %exchange, 1
br i1 %was_asleep, label %release, label %done
release:
%lock = load ptr, ptr %LOCK
call void @PyThread_release_lock(ptr %lock)
br label %done
done:
ret void
}}
"""


def caller_functions(target: Target) -> str:
    """`@post` puts a task on a desk. `@join` returns when those on desks 1 to `%last` are done."""
    return f"""{_both_sides(target)}
define internal void @post(ptr %pool, i64 %number, ptr %task, ptr %frame) nounwind {{
%desk = getelementptr [{frame.DESK_WORDS} x i64], ptr %pool, i64 %number
{words("%desk", "TASK", "TASK_FRAME", "ASLEEP")}
store ptr %frame, ptr %TASK_FRAME
store atomic ptr %task, ptr %TASK release, align 8
%asleep = load atomic i64, ptr %ASLEEP monotonic, align 8
%is_asleep = icmp ne i64 %asleep, 0
br i1 %is_asleep, label %rouse, label %done
rouse:
call void @wake(ptr %desk)
br label %done
done:
ret void
}}

define internal void @join(ptr %pool, i64 %last) nounwind {{
entry:
br label %help
help:
%helped = phi i64 [%last, %entry], [%fewer, %help]
%other = getelementptr [{frame.DESK_WORDS} x i64], ptr %pool, i64 %helped
call i1 @take(ptr %other)
%fewer = sub i64 %helped, 1
%more = icmp ne i64 %fewer, 0
br i1 %more, label %help, label %look
look:
%number = phi i64 [%last, %help], [%number, %wait], [%earlier, %clear]
%spins = phi i64 [0, %help], [%next, %wait], [%spins, %clear]
%desk = getelementptr [{frame.DESK_WORDS} x i64], ptr %pool, i64 %number
{words("%desk", "TASK")}
%task = load atomic i64, ptr %TASK acquire, align 8
%is_clear = icmp eq i64 %task, 0
br i1 %is_clear, label %clear, label %wait
wait:
%next = call i64 @spin(i64 %spins)
br label %look
clear:
%earlier = sub i64 %number, 1
%any = icmp ne i64 %earlier, 0
br i1 %any, label %look, label %done
done:
ret void
}}
"""


def worker_module(target: Target) -> str:
    """`@work` serves a desk until `@stop`. When idle it sleeps on the desk's lock, which needs no GIL."""
    return f"""{_both_sides(target)}
declare i32 @PyThread_acquire_lock(ptr, i32)

define void @work(ptr %desk) nounwind {{
entry:
{words("%desk", "ASLEEP", "STOP", "LOCK")}
%mode = alloca i32
{flush_subnormals(target, "%mode")}
br label %look
look:
%spins = phi i64 [0, %entry], [0, %serve], [%next, %idle], [0, %sleep]
%stop = load atomic i64, ptr %STOP monotonic, align 8
%goes_on = icmp eq i64 %stop, 0
br i1 %goes_on, label %serve, label %done
serve:
%found = call i1 @take(ptr %desk)
br i1 %found, label %look, label %idle
idle:
%next = call i64 @spin(i64 %spins)
%long = icmp sgt i64 %next, {_SPINS_BEFORE_SLEEP}
br i1 %long, label %drowse, label %look
drowse:
store atomic i64 1, ptr %ASLEEP seq_cst, align 8
%late_stop = load atomic i64, ptr %STOP seq_cst, align 8
%may_sleep = icmp eq i64 %late_stop, 0
br i1 %may_sleep, label %sleep, label %done
sleep:
%lock = load ptr, ptr %LOCK
call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
br label %look
done:
store atomic i64 0, ptr %ASLEEP seq_cst, align 8
ret void
}}

define void @stop(ptr %desk) nounwind {{
{words("%desk", "STOP")}
store atomic i64 1, ptr %STOP seq_cst, align 8
call void @wake(ptr %desk)
ret void
}}
"""
