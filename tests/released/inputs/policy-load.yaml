apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
restow: {steerByTaint: true, keepApart: false}  # the upgrade step: its one move joins a sibling
metricsProviders: [{source: KubernetesMetrics}]
profiles:
  - name: default
    pluginConfig:
      - name: LowNodeUtilization
        args:
          thresholds: {cpu: 30}
          targetThresholds: {cpu: 70}
          metricsUtilization: {source: KubernetesMetrics}
    plugins:
      balance: {enabled: [LowNodeUtilization]}
