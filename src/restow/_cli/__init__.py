"""Commands and flags. `restow --help` is drawn from this table, with no import at all."""

# Name: (the module that has a function of this name, summary).
COMMANDS = {
    "demo": ("reading", "Plan for a bundled drifted cluster; needs nothing else"),
    "check": ("check", "Find what would go wrong, or what a change would bring; needs no policy"),
    "plan": ("reading", "Show what would move, where to and why"),
    "run": ("run", "Evict the pods that will land somewhere better"),
    "drain": ("drain", "Empty nodes, starting new pods first where that avoids an outage"),
    "schedule": ("run", "Be a scheduler: place the pods that name Restow"),
    "explain": ("reading", "Show why a pod or a workload moves, stays or waits"),
    "nodes": ("reading", "Show each node's capacity, requests, limits and real use"),
    "simulate": ("reading", "Try a drain, new nodes or a lost zone on a model first"),
    "status": ("operating", "Show the last cycle, the brake, and what needs a person"),
    "history": ("operating", "Show past moves, why each was made and how it ended"),
    "pause": ("operating", "Let no more moves start, everywhere or in a namespace"),
    "resume": ("operating", "End a pause, and lift the brake"),
    "snapshot": ("reading", "Save what the planner needs, safe for a bug report"),
    "validate": ("policy_files", "Check a policy, and report every problem in it"),
    "convert": ("policy_files", "Print a policy as a plain v1alpha2 file"),
    "undo": ("run", "End half-made moves, and lift Restow's taints"),
    "untaint": ("run", "Remove the taints that steerByTaint left"),
    "completion": ("dispatch", "Print the completion script for a shell"),
    "version": ("dispatch", "Print the version"),
}

_OVERVIEW = """\
Usage: restow COMMAND [OPTIONS]

  Rebalance a Kubernetes cluster. Restow evicts a pod only when its
  replacement is predicted to land somewhere better.

Commands:
{commands}

Examples:
  restow demo
  restow check
  restow plan --policy-config-file policy.yaml
  restow snapshot > cluster.json
  restow nodes --snapshot cluster.json
  restow run --policy-config-file policy.yaml --context staging

"restow COMMAND --help" shows a command's options and examples.
Exit status: 0 done, 1 failed or invalid input, 2 wrong usage, and 3 if
--fail-on is met, drain leaves work undone, or status finds a problem."""


def overview() -> str:
    rows = (f"  {name:<12}{summary}" for name, (_, summary) in COMMANDS.items())
    return _OVERVIEW.format(commands="\n".join(rows))
