# Values written for the chart of kubernetes-sigs/descheduler work here unchanged.
# values.schema.json refuses a value that neither chart has.

# --- What runs ---

# CronJob, Deployment or Job.
kind: CronJob

image:
  # Build the Dockerfile, push it, and name it here.
  repository: restow
  # Default: v<the chart's appVersion>.
  tag: ""
  # As in sha256:0123..., which then stands in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

command: [/bin/descheduler]
# Each entry becomes --key=value, or a bare --key when it is null. With dry-run, the role can
# neither evict nor patch.
cmdOptions:
  v: 3

deschedulerPolicyAPIVersion: descheduler/v1alpha2
# The policy, less its header. It may hold Helm templates. Restow's own settings go under `restow`.
# The role follows it: metrics APIs, a Prometheus token's Secret, and patching pods and nodes are
# granted only to a policy that uses them. By default it uses one: patching pods, to start first.
# `restow.fence` needs `kind: Deployment`.
deschedulerPolicy:
  profiles:
    - name: default
      plugins:
        deschedule:
          enabled:
            - RemovePodsHavingTooManyRestarts
            - RemovePodsViolatingNodeTaints
            - RemovePodsViolatingNodeAffinity
            - RemovePodsViolatingInterPodAntiAffinity
        balance:
          enabled:
            - RemoveDuplicates
            - RemovePodsViolatingTopologySpreadConstraint
            - LowNodeUtilization
      pluginConfig:
        - name: DefaultEvictor
          args:
            podProtections:
              extraEnabled: [PodsWithPVC]
        - name: RemovePodsHavingTooManyRestarts
          args: {podRestartThreshold: 100, includingInitContainers: true}
        - name: RemovePodsViolatingNodeTaints
        - name: RemovePodsViolatingNodeAffinity
          args:
            nodeAffinityType: [requiredDuringSchedulingIgnoredDuringExecution]
        - name: RemovePodsViolatingInterPodAntiAffinity
        - name: RemoveDuplicates
        - name: RemovePodsViolatingTopologySpreadConstraint
        - name: LowNodeUtilization
          args:
            thresholds: {cpu: 20, memory: 20, pods: 20}
            targetThresholds: {cpu: 50, memory: 50, pods: 50}

# --- As a CronJob or a Job ---

cronJobApiVersion: batch/v1
schedule: "*/2 * * * *"
suspend: false
# Passed on when set: timeZone, startingDeadlineSeconds, successfulJobsHistoryLimit,
# failedJobsHistoryLimit, activeDeadlineSeconds, ttlSecondsAfterFinished.
cronJobAnnotations: {}
cronJobLabels: {}
jobAnnotations: {}
jobLabels: {}

# --- As a Deployment ---

# A descheduling-interval-cron-expression in cmdOptions needs 0s here, since an interval wins.
deschedulingInterval: 5m
# More than one needs leaderElection.enabled.
replicas: 1
# Takes enabled, leaseDuration, renewDeadline, retryPeriod, resourceLock, resourceName and
# resourceNamespace.
leaderElection: {}
deploymentAnnotations: {}

podDisruptionBudget:
  enabled: false
  # Where this would let no replica go, the budget is maxUnavailable: 1 instead.
  minAvailable: 1
  # Wins over minAvailable when set.
  maxUnavailable: ""
  unhealthyPodEvictionPolicy: ""
  annotations: {}

# A headless Service for /metrics.
service:
  enabled: false
  ipFamilyPolicy: ""
  ipFamilies: []

# For the Prometheus operator. It finds the pods through that Service.
serviceMonitor:
  enabled: false
  apiVersion: monitoring.coreos.com/v1
  namespace: ""
  additionalLabels: {}
  interval: ""
  # Keeps the evicted pod's `namespace` label from being renamed.
  honorLabels: true
  insecureSkipVerify: true
  serverName: ""
  metricRelabelings: []
  relabelings: []

# --- Names and rights ---

nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""
commonLabels: {}

rbac:
  create: true
  # Keep the journal and back-offs between runs, in the ConfigMap kube-system/restow-backoff.
  storeBackoffs: true
  # Narrow the rights to patch pods and nodes to the fields that Restow uses, by an admission policy.
  # That takes Kubernetes 1.30. On an older one they are granted only if this is false.
  confine: true
  # For startFirst where OwnerReferencesPermissionEnforcement is on, as on OpenShift. The admission
  # policy still refuses every DELETE.
  deletePods: false
serviceAccount:
  create: true
  name: ""
  annotations: {}
  # Also takes automountServiceAccountToken, as does the top level, for the pod.
# A token of your own making, mounted unless automountServiceAccountToken is true.
extraServiceAccountVolumes: []
extraServiceAccountVolumeMounts: []

# --- The pod ---

# A process that keeps running took 248 MiB for 150,000 pods, so raise the memory near that size.
resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {cpu: 500m, memory: 256Mi}
ports:
  - {containerPort: 10258, protocol: TCP}
livenessProbe:
  httpGet: {scheme: HTTPS, port: 10258, path: /healthz}
  initialDelaySeconds: 5
  periodSeconds: 20
  timeoutSeconds: 5
  failureThreshold: 3
securityContext:
  runAsUser: 1000
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  privileged: false
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
# With securityContext, this meets the Pod Security level "restricted".
podSecurityContext:
  seccompProfile: {type: RuntimeDefault}
priorityClassName: system-cluster-critical
nodeSelector: {}
affinity: {}
tolerations: []
topologySpreadConstraints: []
dnsConfig: {}
initContainers: []
podAnnotations: {}
podLabels: {}
# For each of the chart's pods, as for a proxy or a private certificate authority.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# --- Restow's own ---

# Your cluster's KubeSchedulerConfiguration, if it is not the default. Landings are predicted by it.
schedulerConfig: {}

# Also run `restow schedule`, for pods whose schedulerName is `restow`. It has a service account and
# a Lease of its own, and shares the image, the security contexts and the placement above.
scheduler:
  enabled: false
  replicas: 1
  # A KubeSchedulerConfiguration with its profiles. Default: one default profile, named restow.
  config: {}
  cmdOptions: {}
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 512Mi}

# The alert rules of files/alerts.yaml, for the Prometheus operator.
prometheusRule:
  enabled: false
  namespace: ""
  additionalLabels: {}

# files/dashboard.json in a ConfigMap, for Grafana's sidecar to find by its labels.
grafanaDashboard:
  enabled: false
  namespace: ""
  labels: {grafana_dashboard: "1"}
