"""The machine code by which threads share a phase.

The caller never waits for a worker to turn up: it takes whatever tasks are still unclaimed itself. So a
worker that is asleep, descheduled, or lost to a fork costs only its help.
"""

from delegant_jit.execute import frame
from delegant_jit.targets import Target

_SPINS_BEFORE_SLEEP = 20_000  # Well under a millisecond, and longer than the gap between two invokes.
_SPINS_BEFORE_YIELD = 4_000


def _pause(target: Target) -> str:
    hints = {"x86_64": "pause", "aarch64": "isb"}
    return f'call void asm sideeffect "{hints.get(target.machine, "")}", ""()'


def _words(*names: str) -> str:
    return "\n".join(f"%{name} = getelementptr i64, ptr %pool, i64 {getattr(frame, name)}" for name in names)


_HELP = f"""
define internal i1 @help(ptr %pool) nounwind {{
entry:
{_words("UNCLAIMED", "JOB", "JOB_FRAME", "UNFINISHED")}
%task = load atomic i64, ptr %UNCLAIMED monotonic, align 8
%any = icmp sgt i64 %task, 0
br i1 %any, label %claim, label %done
claim:
%fewer = sub i64 %task, 1
%exchange = cmpxchg ptr %UNCLAIMED, i64 %task, i64 %fewer acquire monotonic
%won = extractvalue {{i64, i1}} %exchange, 1
br i1 %won, label %work, label %done
work:
%job = load ptr, ptr %JOB
%frame = load ptr, ptr %JOB_FRAME
call void %job(ptr %frame, i64 %task)
atomicrmw sub ptr %UNFINISHED, i64 1 release
br label %done
done:
ret i1 %any
}}
"""


def share_function(target: Target) -> str:
    """`@share` runs tasks 0 to `%others` of a job, and returns when all are done."""
    return f"""{_HELP}
declare i64 @write(i32, ptr, i64)
declare i32 @sched_yield()
define internal void @share(ptr %pool, ptr %job, ptr %frame, i64 %others) nounwind {{
entry:
{_words("UNCLAIMED", "JOB", "JOB_FRAME", "UNFINISHED", "SLEEPERS", "WRITE_END")}
store ptr %job, ptr %JOB
store ptr %frame, ptr %JOB_FRAME
store atomic i64 %others, ptr %UNFINISHED monotonic, align 8
store atomic i64 %others, ptr %UNCLAIMED release, align 8
%asleep = load atomic i64, ptr %SLEEPERS monotonic, align 8
%any = icmp sgt i64 %asleep, 0
br i1 %any, label %wake, label %own
wake:
%count = atomicrmw xchg ptr %SLEEPERS, i64 0 monotonic
%pipe = load i32, ptr %WRITE_END
call i64 @write(i32 %pipe, ptr %pool, i64 %count)
br label %own
own:
call void %job(ptr %frame, i64 0)
br label %others_too
others_too:
%more = call i1 @help(ptr %pool)
br i1 %more, label %others_too, label %wait
wait:
%spins = phi i64 [0, %others_too], [%next, %pause], [%next, %yield]
%left = load atomic i64, ptr %UNFINISHED acquire, align 8
%finished = icmp eq i64 %left, 0
br i1 %finished, label %done, label %pause
pause:
{_pause(target)}
%next = add i64 %spins, 1
%long = icmp sgt i64 %next, {_SPINS_BEFORE_YIELD}
br i1 %long, label %yield, label %wait
yield:
call i32 @sched_yield()
br label %wait
done:
ret void
}}
"""


def worker_module(target: Target, float_mode: str) -> str:
    """`@work` helps until told to stop. When idle it sleeps in a read from the pool's pipe."""
    return f"""{_HELP}
declare i64 @read(i32, ptr, i64)
define void @work(ptr %pool) nounwind {{
entry:
{_words("SLEEPERS", "STOP", "READ_END")}
%byte = alloca i8
{float_mode}
br label %sleep
look:
%spins = phi i64 [0, %woken], [0, %look], [%next, %idle]
%found = call i1 @help(ptr %pool)
br i1 %found, label %look, label %idle
idle:
{_pause(target)}
%next = add i64 %spins, 1
%long = icmp sgt i64 %next, {_SPINS_BEFORE_SLEEP}
br i1 %long, label %sleep, label %look
sleep:
atomicrmw add ptr %SLEEPERS, i64 1 monotonic
%pipe = load i32, ptr %READ_END
call i64 @read(i32 %pipe, ptr %byte, i64 1)
%stop = load atomic i64, ptr %STOP acquire, align 8
%stopping = icmp ne i64 %stop, 0
br i1 %stopping, label %done, label %woken
woken:
br label %look
done:
ret void
}}
"""
