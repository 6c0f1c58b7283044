#!/bin/sh
# Render the plain manifests from the chart, into deploy/manifests or the directory given.
set -eu
here=$(dirname "$0")
for kind in Job CronJob Deployment; do
  rendered=$(helm template descheduler "$here/chart" --namespace kube-system \
    --kube-version 1.30.0 --no-hooks --set "kind=$kind" --set leaderElection.enabled=true)
  {
    echo "# Rendered by deploy/render.sh; change the chart, not this file."
    echo "# It needs Kubernetes 1.30, whose admission policy confines the right to patch pods."
    printf '%s\n' "$rendered" | grep -Ev '^ *$|^# Source:|helm\.sh/chart:|/managed-by:'
  } >"${1:-$here/manifests}/$(echo "$kind" | tr '[:upper:]' '[:lower:]').yaml"
done
