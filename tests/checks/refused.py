"""Edits that make a sound manifest one that the API server refuses. A live test asks it too."""

SOUND = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app: web, tier: "1"}
    spec:
      containers:
        - name: app
          image: example.com/app:1
          env: [{name: PORT, value: "8080"}]
          ports: [{containerPort: 8080}]
          volumeMounts: [{name: cache, mountPath: /cache}]
          resources:
            requests: {cpu: 100m}
            limits: {cpu: 1}
      volumes: [{name: cache, emptyDir: {}}]
      tolerations: [{key: spot, operator: Exists}]
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web, namespace: shop}
spec:
  maxUnavailable: 50%
  selector:
    matchExpressions: [{key: app, operator: In, values: [web]}]
"""

# What is written in place of what, and the line and the words of the error.
EDITS = [
    ("apps/v1", "extensions/v1beta1", 1, "write apps/v1"),
    ("kind: Deployment", "kind: Deploymnet", 2, "did you mean Deployment?"),
    ("kind: Deployment", "kind: Deploy", 2, "did you mean Deployment?"),
    ("  name: web\n", "  name: Web\n", 4, "lower-case"),
    ("replicas: 2", "replicas: -1", 7, "must be from 0"),
    ("replicas: 2", 'replicas: "2"', 7, "no quotes"),
    ("replicas: 2", "replica: 2", 7, "did you mean replicas?"),
    ("matchLabels: {app: web}", "matchLabels: {app: api}", 14, "does not match"),
    ("matchLabels: {app: web}", "matchLabels: {}", 8, "must not be empty"),
    ("maxSurge: 1", "maxSurge: 0%", 11, "must not be 0"),
    ("maxSurge: 1", 'maxSurge: "1"', 11, "percentage"),
    ("  strategy:\n", "  strategy:\n    type: Recreate\n", 12, "not allowed with"),
    ('tier: "1"', "tier: 1", 14, "put it in quotes"),
    ('tier: "1"', "tier: a b", 14, "not a label value"),
    ("image: example.com/app:1", "image:", 18, "is required"),
    ('value: "8080"', "value: 8080", 19, "put it in quotes"),
    ("containerPort: 8080", "containerPort: 80800", 20, "to 65535"),
    ("{name: cache, mountPath", "{name: cash, mountPath", 21, "no volume"),
    ("resources:", "resource:", 22, "did you mean resources?"),
    ("cpu: 100m", "cpu: 2", 23, "above its limit"),
    ("cpu: 100m", "memory: 1GB", 23, "not a quantity"),
    ("cpu: 100m", "cpus: 1", 23, "did you mean cpu?"),
    ("cpu: 100m", "nvidia.com/gpu: 1", 23, "needs a limit"),
    ("      volumes:", "      resource: {}\n      volumes:", 25, "unknown field"),
    ("      volumes:", "      restartPolicy: Never\n      volumes:", 25, "must be Always"),
    ("operator: Exists", "operator: Exists, value: x", 26, "must be empty"),
    ("maxSkew: 1", "maxSkew: 0", 28, "must be from 1"),
    ("ScheduleAnyway", "Never", 28, "is not allowed"),
    ("policy/v1", "policy/v1beta1", 30, "write policy/v1"),
    ("  maxUnavailable: 50%", "  minAvailable: 1\n  maxUnavailable: 1", 35, "not both"),
    ("50%", "150%", 34, "above 100%"),
    ("values: [web]", "values: []", 36, "at least one value"),
]
