"""`restow plan -o json` with a stopwatch between its phases: phases.py POLICY DUMP.

Prints one JSON object: [CPU seconds, peak MiB so far] for each phase.
"""

import contextlib
import json
import os
import resource
import sys
import time


def main(policy_file, dump):
    phases, spent = {}, 0.0

    def lap(phase):
        nonlocal spent
        now = time.process_time()
        phases[phase] = [now - spent, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]
        spent = now

    from restow._app import Feedback, Sources
    from restow._app.conditions import plan_breaches
    from restow._app.inputs import load_inputs
    from restow._app.plan import PlanResult
    from restow._planning.planner import make_plan
    from restow._reports.plan_report import print_plan

    lap("Start")
    inputs = load_inputs(Sources(snapshots=(dump,), policy_file=policy_file), Feedback())
    lap("Read")
    plan = make_plan(inputs.state, inputs.policy, inputs.schedulers, inputs.now)
    lap("Plan")
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):  # noqa: PTH123
        print_plan(PlanResult(plan, plan_breaches(plan)), "json")
    lap("Print")
    print(json.dumps(phases))


if __name__ == "__main__":
    main(*sys.argv[1:])
