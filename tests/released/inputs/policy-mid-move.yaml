apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
restow:
  startFirst: WhenNeeded
  fence: true
profiles:
  - name: default
    pluginConfig:
      - {name: HighNodeUtilization, args: {thresholds: {cpu: 20}}}
    plugins:
      balance: {enabled: [HighNodeUtilization]}
