"""The commands that work on a policy file alone: `validate` and `convert`."""

import json

import click

from restow._cli.dispatch import subcommand
from restow._cli.options import FILE, file_option, output_option
from restow._config.problems import Finding, Severity
from restow._reports.progress import ON_STDERR


def _print_schema(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        from restow._policy.schema import policy_schema
        from restow._strategies import STRATEGIES

        click.echo(json.dumps(policy_schema(STRATEGIES), indent=2))
        context.exit()


@subcommand(
    "restow validate policy.yaml",
    "restow validate values.yaml --scheduler-config scheduler.yaml",
    "helm template descheduler ./chart | restow validate - -o json",
    "restow validate --schema > policy.schema.json",
)
@click.argument("policy", type=FILE)
@file_option(
    "--scheduler-config",
    help="The cluster's KubeSchedulerConfiguration or legacy Policy, to check the policy against.",
)
@click.option(
    "--schema",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_schema,
    help="Print the JSON Schema of a policy, and exit.",
)
@output_option("text", "json")
def validate(policy: str, scheduler_config: str | None, output: str) -> None:
    """Check POLICY, and report every problem with its line and the likely fix.

    POLICY may be a policy, or a ConfigMap, Helm values or a release that holds one; - is standard
    input. Exit status 1 means that it would not run, or would not run as written.
    """
    from restow._app.policy_files import validate

    if policy == scheduler_config == "-":
        raise click.UsageError("Only one file can be read from standard input.")
    result = validate(policy, scheduler_config)
    if output == "json":
        problems = [
            {"severity": _label(it), "file": it.file, "line": it.line or None}
            | {"key": it.key, "message": it.message}
            for it in result.findings
        ]
        report = {"valid": result.is_valid, "enabled": result.enabled, "problems": problems}
        click.echo(json.dumps({"apiVersion": "restow/v1", "kind": "Validation"} | report, indent=2))
    else:
        for finding in result.findings:
            click.echo(f"{_label(finding)}: {finding}", err=True)
        if result.is_valid:
            click.echo(f"The policy is valid. It enables {', '.join(result.enabled) or 'nothing'}.")
    if not result.is_valid:
        raise click.exceptions.Exit(1)


def _label(finding: Finding) -> str:
    return "warning" if finding.severity is Severity.ADVICE else "error"


@subcommand(
    "restow convert old-v1alpha1.yaml > policy.yaml",
    "helm template descheduler ./chart -f values.yaml | restow convert -",
    "kubectl -n kube-system get configmap descheduler -o yaml | restow convert - -o json",
)
@click.argument("policy", type=FILE)
@output_option("yaml", "json")
def convert(policy: str, output: str) -> None:
    """Print POLICY as a plain v1alpha2 file.

    POLICY may be v1alpha1, a ConfigMap, Helm values, a release that holds them, or a fragment with
    no header; - is standard input. Keys that have no effect are left out, with a warning.
    """
    from restow._app.policy_files import convert
    from restow._config.documents import as_yaml

    plain = convert(policy, ON_STDERR)
    if output == "json":
        click.echo(json.dumps(plain, indent=2))
    else:
        click.echo(as_yaml(plain), nl=False)
