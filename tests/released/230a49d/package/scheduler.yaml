apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: restow
    plugins:
      multiPoint:
        enabled: [{name: Cheapest, weight: 5}, {name: Gang}]
    pluginConfig:
      - {name: Cheapest, args: {maxPrice: 50}}
      - {name: Gang, args: {size: 3}}
