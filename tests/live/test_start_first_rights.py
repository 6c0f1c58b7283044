"""Starting first under the chart's account: what it may do, and what it may not."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from restow._cluster.node import FENCE_KEY
from tests.deploy.helm import helm
from tests.live.releases import document, guarded, never_short, nodes_of, stage
from tests.live.scenes import policy_of
from tests.live.test_install import install
from tests.process.launch import wait_until_in_force
from tests.support import admission
from tests.support import builders as make
from tests.support.api import Api, ApiError
from tests.support.commands import run_restow
from tests.support.runs import run_once
from tests.support.waiting import eventually
from tests.support.workloads import deployment

ROOM = [{"name": "default", "plugins": {"balance": {"enabled": ["MakeRoom"]}}}]
ONLY_FIRST = {"restow": {"startFirst": "WhenNeeded"}}
NEVER = {"restow": {"startFirst": "Never"}}
EVERYTHING = {"restow": {"startFirst": "WhenNeeded", "fence": True}, "profiles": ROOM}
# No node is in this pool, so the chart's own pods never start.
ASIDE = {"nodeSelector": {"pool": "none"}, "kind": "Deployment"}


def account(cluster, name="descheduler"):
    token = cluster.token_of(name, "ops")
    return Api(cluster.apiserver.url, cluster.apiserver.ca_file, token)


def test_it_unblocks_the_drains_of_others_under_its_own_account(cluster):
    draining = {
        "kubectl": "node.kubernetes.io/unschedulable:NoSchedule",
        "autoscaler": "ToBeDeletedByClusterAutoscaler=1:NoSchedule",
        "karpenter": "karpenter.sh/disrupted:NoSchedule",
    }
    nodes = [make.node(name, taints=[taint]) for name, taint in draining.items()]
    stage(
        cluster,
        guarded("only", on="kubectl", spec={"minReadySeconds": 2}),
        guarded("pair", 2, on="autoscaler"),
        guarded("half", on="karpenter", least="50%"),
        nodes=[nodes, make.node("n2")],
    )
    install(cluster, deschedulerPolicy=EVERYTHING, **ASIDE)
    admission.catch_up(cluster.api)
    with never_short(cluster) as seen:
        run_once(cluster, document(), kubeconfig=cluster.kubeconfig_of("descheduler", "ops"))
    assert set(cluster.placement(make.NAMESPACE).values()) == {"n2"}
    assert len(cluster.evicted()) == len(seen.stopped) == 4
    written = {it.key for it in cluster.apiserver.writes() if it.resource == "deployments"}
    assert written == {"ops/descheduler"}  # by Helm
    check_confinement(cluster)
    check_turning_fences_off(cluster)
    check_uninstall(cluster)


def check_confinement(cluster):
    cluster.stage(make.pod("waiting", cpu="99"))
    api, [pod] = account(cluster), cluster.pods(app="only")
    name, spec, [owner] = pod["metadata"]["name"], pod["spec"], pod["metadata"]["ownerReferences"]
    waiting = cluster.api.get("Pod", "waiting", make.NAMESPACE)["spec"]["tolerations"]
    fence = f"{FENCE_KEY}=a:NoSchedule"

    def patch(kind, name, change):
        api.request("PATCH", api.path(kind, name, make.NAMESPACE), change, dryRun="All")

    def tolerating(own, taint):
        return {"spec": {"tolerations": [*own, make.toleration(taint)]}}

    def tainted(*taints):
        return {"spec": {"taints": [make.taint(each) for each in taints]}}

    patch("Pod", "waiting", tolerating(waiting, fence))
    patch("Node", "n2", tainted(fence, "restow/hot:PreferNoSchedule"))
    patch("Node", "n2", {"metadata": {"annotations": {"restow/fence": "{}"}}})
    for refused in (
        ("Pod", name, {"spec": {"containers": [spec["containers"][0] | {"image": "other"}]}}),
        ("Pod", name, {"spec": {"activeDeadlineSeconds": 1}}),
        ("Pod", name, {"metadata": {"labels": {"app": None}}}),
        ("Pod", name, {"metadata": {"annotations": {"other": "x"}}}),
        ("Pod", name, {"metadata": {"finalizers": ["example.com/hold"]}}),
        ("Pod", name, {"metadata": {"ownerReferences": None}}),
        ("Pod", name, {"metadata": {"ownerReferences": [owner | {"name": "other"}]}}),
        ("Pod", name, tolerating(spec["tolerations"], fence)),
        ("Pod", "waiting", tolerating(waiting, "other=a:NoSchedule")),
        ("Pod", "waiting", tolerating(waiting, f"{FENCE_KEY}:NoSchedule")),
        ("Node", "n2", tainted("other:NoSchedule")),
        ("Node", "n2", tainted(f"{FENCE_KEY}=a:NoExecute")),
        ("Node", "kubectl", tainted()),
        ("Node", "n2", {"spec": {"unschedulable": True}}),
        ("Node", "n2", {"metadata": {"labels": {"pool": "x"}}}),
        ("Node", "n2", {"metadata": {"ownerReferences": [owner]}}),
    ):
        with pytest.raises(ApiError, match="Restow may"):
            patch(*refused)
    api.close()


def hook_pods(cluster):
    pods = (it for it in cluster.pods("ops") if it["spec"]["containers"][0]["name"] == "undo")
    return [pod for pod in pods if pod["status"]["phase"] == "Pending"]


def run_hook(cluster):
    """The hook's pod can't run here, so run its command line under its account."""
    [pod] = eventually(lambda: hook_pods(cluster), "the hook's pod")
    name, [container] = pod["spec"]["serviceAccountName"], pod["spec"]["containers"]
    role = cluster.api.get("ClusterRole", name)
    wait_until_in_force(cluster, role, {"namespace": "ops", "name": name})
    kubeconfig = cluster.kubeconfig_of(name, "ops")
    printed = run_restow(*container["command"][1:], "--kubeconfig", kubeconfig).stdout
    cluster.api.patch_status("Pod", pod["metadata"]["name"], {"phase": "Succeeded"}, "ops")
    return printed


def raise_fence(cluster):
    cluster.api.patch("Node", "n2", {"spec": {"taints": [make.taint(f"{FENCE_KEY}=a:NoSchedule")]}})


def check_turning_fences_off(cluster):
    raise_fence(cluster)
    with ThreadPoolExecutor() as pool:
        upgraded = pool.submit(install, cluster, **ASIDE)
        eventually(lambda: hook_pods(cluster), "the hook's pod")
        assert ["nodes"] in [
            rule["resources"] for rule in cluster.api.get("ClusterRole", "descheduler")["rules"]
        ]
        assert "n2" in run_hook(cluster)
        raise_fence(cluster)  # as the old revision may, before it loses the right
        assert "n2" in run_hook(cluster)
        upgraded.result()
    install(cluster, deschedulerPolicy=EVERYTHING, **ASIDE)  # More rights need no hook.


def check_uninstall(cluster):
    raise_fence(cluster)
    where = ("--kubeconfig", cluster.kubeconfig, "--namespace", "ops")
    with ThreadPoolExecutor() as pool:
        uninstalled = pool.submit(helm, "uninstall", "descheduler", *where)
        eventually(lambda: hook_pods(cluster), "the hook's pod")
        assert not cluster.api.get("ClusterRoleBinding", "descheduler")
        assert "n2" in run_hook(cluster)
        uninstalled.result()
    assert not cluster.api.get("ClusterRoleBinding", "descheduler-undo")


def test_a_plan_goes_by_the_rights_of_its_role_as_a_run_does(cluster, tmp_path):
    stage(cluster, guarded("web"))
    policy = tmp_path / "policy.json"
    policy.write_text(json.dumps(policy_of()))
    install(cluster, deschedulerPolicy=NEVER, **ASIDE)

    def plan_as(kubeconfig):
        words = ("--kubeconfig", kubeconfig, "--policy-config-file", policy, "-o", "json")
        return json.loads(run_restow("plan", *words).stdout)

    limited = plan_as(cluster.kubeconfig_of("descheduler", "ops"))
    assert [each["cause"] for each in limited["held"]] == ["DisruptionBudget"]
    assert [each["code"] for each in limited["warnings"]] == ["StartFirstRefused"]
    assert [each["how"] for each in plan_as(cluster.kubeconfig)["evictions"]] == ["StartFirst"]


def test_without_a_right_there_is_one_message_and_the_ordinary_gates(cluster):
    cluster.enable_admission("OwnerReferencesPermissionEnforcement")
    stage(cluster, guarded("web"), guarded("api"), deployment("plain", "n1"))

    def attempt(**values):
        install(cluster, **ASIDE, **values)
        verbs = cluster.api.get("ClusterRole", "descheduler")["rules"][-1]
        subject = {"namespace": "ops", "name": "descheduler"}
        wait_until_in_force(
            cluster, {"metadata": {}, "rules": [verbs | {"verbs": verbs["verbs"][-1:]}]}, subject
        )
        return run_once(cluster, document(), kubeconfig=cluster.kubeconfig_of("descheduler", "ops"))

    with never_short(cluster, except_for=["plain"]):
        assert attempt(deschedulerPolicy=NEVER).count("grant patch on pods") == 1
        assert cluster.evicted() == ["shop/plain-0"]
        assert attempt(deschedulerPolicy=ONLY_FIRST).count("rbac.deletePods") == 1
        assert cluster.evicted() == ["shop/plain-0"]
        assert "can't" not in attempt(deschedulerPolicy=ONLY_FIRST, rbac={"deletePods": True})
    assert nodes_of(cluster, "web") == nodes_of(cluster, "api") == ["n2"]
    admission.catch_up(cluster.api)
    api = account(cluster)
    with pytest.raises(ApiError, match="may delete nothing"):
        api.delete("Pod", cluster.pods(app="web")[0]["metadata"]["name"], make.NAMESPACE)
    api.close()
