# Every `restow:` setting, none at its default.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
restow:
  landingCheck: false
  minCureChance: 0.75
  allowPending: true
  maxUnavailable: 50%
  settleTimeout: 30s
  cycleTimeout: 5m
  balanceRunningJobs: true
  steerByTaint: true
  allowInsecureToken: true
  protectedNamespaces: [kube-system, "vau*"]
  honorAutoscalerAnnotations: false
  maxOutages: 2
  startTimeout: 15m
  minReady: 20s
  transientTaintAge: 1h
  windows: [{schedule: "0 22 * * 1-5", duration: 3h, timeZone: Asia/Tokyo}]
  freezes: [{from: 2099-12-20T00:00:00Z, until: 2100-01-04T00:00:00Z}]
  maxMovesPerHour: 100
  startFirst: Always
  fence: true
profiles:
  - name: default
    pluginConfig:
      - {name: RemovePodsViolatingNodeTaints}
    plugins:
      deschedule: {enabled: [RemovePodsViolatingNodeTaints]}
