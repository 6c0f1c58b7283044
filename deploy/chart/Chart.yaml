apiVersion: v2
name: restow
description: A descheduler that evicts a pod only when its replacement will land somewhere better
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [descheduler, scheduler, rebalancing]
