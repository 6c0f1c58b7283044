apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
  - name: default
    pluginConfig:
      - {name: LeaveRetiringNodes, args: {label: example.com/retiring}}
    plugins:
      deschedule:
        enabled: [LeaveRetiringNodes]
