"""Compare the scheduler model with the real kube-scheduler on thousands of random pods."""

import argparse
import sys

from tests.scheduler_model import differential_devices as devices
from tests.scheduler_model import random_devices
from tests.scheduler_model.differential import LATER_GATES, Tally, compare
from tests.scheduler_model.random_clusters import scenario
from tests.support.control_plane import ControlPlane
from tests.support.programs import COMPARED_VERSIONS, KUBERNETES_VERSION

PODS_A_CLUSTER = 80


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.differential", description=__doc__)
    parser.add_argument("--pods", type=int, default=5000, help="at least this many (%(default)s)")
    parser.add_argument("--seed", type=int, default=1000, help="of the first cluster (%(default)s)")
    parser.add_argument("--kubernetes", choices=COMPARED_VERSIONS, default=KUBERNETES_VERSION)
    parser.add_argument(
        "--later-gates", action="store_true", help="turn on the gates that later versions do"
    )
    parser.add_argument("--claims", action="store_true", help="give every pod device claims")
    args = parser.parse_args()
    if (args.later_gates or args.claims) and args.kubernetes != KUBERNETES_VERSION:
        parser.error(f"--later-gates and --claims need Kubernetes {KUBERNETES_VERSION}")
    gates = (devices.DEVICE_GATES if args.claims else LATER_GATES) if args.later_gates else ()
    flags = devices.SERVER_FLAGS if args.claims and gates else ()
    tally, seeds = Tally(), range(args.seed, args.seed - args.pods // -PODS_A_CLUSTER)
    with (
        ControlPlane(version=args.kubernetes, apiserver_flags=flags) as cluster,
        cluster.kubelet.paused(),
    ):
        for seed in seeds:
            earlier = len(tally.disagreements)
            cluster.reset(scheduler=False)
            if args.claims:
                made = random_devices.scenario(seed, incoming=PODS_A_CLUSTER, later=bool(gates))
                devices.compare(cluster, made, tally, later=bool(gates))
            else:
                new_claims = args.later_gates and seed % 2
                made = scenario(seed, incoming=PODS_A_CLUSTER, new_claims=new_claims)
                compare(cluster, made, tally, gates=gates)
            for disagreement in tally.disagreements[earlier:]:
                print(f"seed {seed}: {disagreement}", flush=True)
    print(f"Kubernetes {args.kubernetes}", *gates)
    print(f"{tally.pods} pods on {len(seeds)} clusters: {len(tally.disagreements)} disagreements")
    print(
        f"{tally.placed} placements, {tally.scores} scores, {tally.volume_choices} volume choices"
    )
    unknown = tally.unpredictable
    print(f"{tally.pods - tally.placed - unknown.total()} failure messages")
    if args.claims:
        print(f"{tally.device_choices} choices of devices")
        print(f"{unknown.total()} unpredictable, on {unknown[True]} of which the scheduler failed")
    return bool(tally.disagreements)


if __name__ == "__main__":
    sys.exit(main())
