"""What `--apply` did, for the reports of `check` and `simulate`."""

from restow._app.conditions import workload_name
from restow._base.phrases import count, series
from restow._reports.documents import Entry
from restow._reports.sections import CellKind, Item, Listing
from restow._simulation.applying.merge import Applied
from restow._simulation.applying.rollouts import Rollout


def applied_entries(applied: Applied | None) -> Entry:
    return {
        "applied": applied.objects if applied else (),
        "passedOver": applied.passed_over if applied else {},
        "rollouts": map(_rollout_entry, applied.rollouts if applied else ()),
    }


def applied_sentence(applied: Applied) -> str:
    kinds = [f"{number:,} {kind}" for kind, number in applied.passed_over.items()]
    rest = f", and passed over {series(kinds, most=6)}" if kinds else ""
    return f"Restow tried {count(len(applied.objects), 'object')} on its model{rest}."


def rollouts_listing(applied: Applied) -> Listing:
    items = []
    for each in sorted(applied.rollouts, key=lambda each: bool(each.finishes)):
        facts = (
            each.old and f"{count(each.old, 'old pod')} left, since {each.pace}",
            each.waiting and f"{count(len(each.waiting), 'pod')} with no node",
            each.missing and each.refusal and f"a new pod is refused: {each.refusal}",
        )
        end = "; ".join(fact for fact in facts if fact) or count(each.replicas, "pod")
        mark = "" if each.finishes else "can't be known" if each.unsure else "never finishes"
        items.append(Item([workload_name(each.workload), mark, end], each.workload))
    columns: dict[str, CellKind] = {"Workload": "workload", "Note": "mark", "At the end": "text"}
    return Listing("Rollouts", "workload", columns, items)


def _rollout_entry(rollout: Rollout) -> Entry:
    return {
        "workload": rollout.workload,
        "newTemplate": rollout.new_template,
        "finishes": rollout.finishes,
        "replicas": rollout.replicas,
        "old": rollout.old,
        "waiting": len(rollout.waiting),
        "refused": rollout.refusal or None,
    }
