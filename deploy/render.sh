#!/bin/sh
# Render the plain manifests from the chart, into deploy/manifests or the directory given.
#
# None of them grants `patch`. `kubectl apply` goes on after an object fails, so a file with both
# that right and its admission policy could install the right alone.
set -eu
here=$(dirname "$0")
out=${1:-$here/manifests}

render() {
  rendered=$(helm template descheduler "$here/chart" --namespace kube-system --no-hooks "$@")
  printf '%s\n' "$rendered" | grep -Ev '^ *$|^# Source:|helm\.sh/chart:|/managed-by:'
}

header="# Rendered by deploy/render.sh; change the chart, not this file."
for kind in Job CronJob Deployment; do
  # For Kubernetes 1.29 the chart leaves out both the right and the admission policy.
  objects=$(render --kube-version 1.29.0 --set "kind=$kind" --set leaderElection.enabled=true)
  printf '%s\n' "$header" "$objects" >"$out/$(echo "$kind" | tr '[:upper:]' '[:lower:]').yaml"
done

# Helm puts the admission policy and its binding last.
objects=$(render --kube-version 1.30.0)
printf '%s\n' "$header" \
  "# It confines the right to patch pods, but doesn't grant it. See docs/guides/replace-descheduler.md." \
  "$(printf '%s\n' "$objects" | sed -n '/^apiVersion: admissionregistration/,$p')" >"$out/admission-policy.yaml"
