"""Run many cases, and print a line for each check: `python -m generated 1000 2000`."""

import argparse
import signal
import time
import traceback

from generated import checks
from generated.watching import OverBudget


def outcome(name, subject, budget, seconds):
    try:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        refusal = checks.run(name, subject, budget)
    except OverBudget as error:
        return "OVER BUDGET", str(error)
    except AssertionError as error:
        return "FAILED", str(error)
    except Exception as error:
        if seconds and not signal.getitimer(signal.ITIMER_PROF)[0]:  # inside compiled code
            return "OVER BUDGET", "out of time"
        last = traceback.extract_tb(error.__traceback__)[-1]
        return "CRASHED", f"{error!r} at {last.filename}:{last.lineno}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return ("passed", "") if refusal is None else ("refused", refusal)


def out_of_time(*_):
    raise OverBudget("out of time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="one past the last seed")
    parser.add_argument("--checks", nargs="+", choices=checks.CHECKS, default=list(checks.CHECKS))
    parser.add_argument("--each", type=int, help="give each case only this many checks, in turn")
    parser.add_argument("--budget", type=int, default=checks.BUDGET)
    parser.add_argument("--seconds", type=float, default=0, help="the most CPU time for a check")
    signal.signal(signal.SIGPROF, out_of_time)
    options = parser.parse_args()
    count, n_faults = options.each or len(options.checks), 0
    for seed in range(options.first, options.stop):
        subject = checks.Subject.of(seed)
        for turn in range(seed * count, (seed + 1) * count):
            name, start = options.checks[turn % len(options.checks)], time.process_time()
            verdict, message = outcome(name, subject, options.budget, options.seconds)
            n_faults += verdict.isupper()
            seconds = f"{time.process_time() - start:.1f}"
            print(verdict, name, seconds, subject, " ".join(message.split()), sep="\t", flush=True)
    raise SystemExit(f"{n_faults} faults" if n_faults else 0)


main()
