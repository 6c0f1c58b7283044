apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
  - name: default
    pluginConfig:
      - {name: RemovePodsViolatingNodeTaints}
    plugins:
      deschedule: {enabled: [RemovePodsViolatingNodeTaints]}
