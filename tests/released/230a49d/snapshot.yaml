apiVersion: v1
items:
- apiVersion: restow/v1
  kind: Snapshot
  metadata:
    name: snapshot
  takenAt: '2026-12-26T07:56:57Z'
  kubernetesVersion: '1.34'
  read:
  - Node
  - Pod
  - Namespace
  - PriorityClass
  - PodDisruptionBudget
  - Service
  - Deployment
  - ReplicaSet
  - StatefulSet
  - ReplicationController
  - PersistentVolumeClaim
  - PersistentVolume
  - StorageClass
  - CSINode
  - CSIDriver
  - CSIStorageCapacity
  - VolumeAttachment
  forbidden: []
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: restow-backoff
    namespace: kube-system
  data:
    backoff.json: '{"version":1,"workloads":{"shop/ReplicaSet/rested":{"until":"2026-12-26T08:06:56Z","seconds":600,"reason":"the
      replacement of rested-0 is crashing"}}}'
- apiVersion: v1
  kind: Node
  metadata:
    name: free
    uid: 3b2a00f0-6605-5e12-b8e1-b61ec16ea455
    creationTimestamp: '2026-11-30T12:00:00Z'
    labels:
      kubernetes.io/hostname: free
      pool: web
      price: '10'
      topology.kubernetes.io/zone: b
  spec: {}
  status:
    capacity:
      cpu: '4'
      memory: 16Gi
      pods: '110'
    allocatable:
      cpu: '4'
      memory: 16Gi
      pods: '110'
    conditions:
    - type: Ready
      status: 'True'
    nodeInfo: {}
- apiVersion: v1
  kind: Node
  metadata:
    name: hot
    uid: f1c279d4-be7b-5f62-bdae-9746b162b56f
    creationTimestamp: '2026-11-30T12:00:00Z'
    labels:
      kubernetes.io/hostname: hot
      price: '40'
      topology.kubernetes.io/zone: b
  spec: {}
  status:
    capacity:
      cpu: '4'
      memory: 16Gi
      pods: '110'
    allocatable:
      cpu: '4'
      memory: 16Gi
      pods: '110'
    conditions:
    - type: Ready
      status: 'True'
    nodeInfo: {}
- apiVersion: v1
  kind: Node
  metadata:
    name: old
    uid: f5eb7850-f40b-5815-baeb-71294d324c66
    creationTimestamp: '2026-11-30T12:00:00Z'
    labels:
      example.com/retiring: 'yes'
      kubernetes.io/hostname: old
      price: '90'
      topology.kubernetes.io/zone: a
  spec:
    taints:
    - key: retired
      value: 'yes'
      effect: NoSchedule
  status:
    capacity:
      cpu: '4'
      memory: 16Gi
      pods: '110'
    allocatable:
      cpu: '4'
      memory: 16Gi
      pods: '110'
    conditions:
    - type: Ready
      status: 'True'
    nodeInfo: {}
- apiVersion: v1
  kind: Node
  metadata:
    name: small
    uid: 2f43105e-dc6e-531f-aa94-71884ea1d078
    creationTimestamp: '2026-11-30T12:00:00Z'
    labels:
      kubernetes.io/hostname: small
      pool: small
      price: '60'
  spec: {}
  status:
    capacity:
      cpu: '1'
      memory: 16Gi
      pods: '110'
    allocatable:
      cpu: '1'
      memory: 16Gi
      pods: '110'
    conditions:
    - type: Ready
      status: 'True'
    nodeInfo: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: bare
    namespace: shop
    uid: 4b9bc928-3c8c-52a5-b8c4-6d3f827902dd
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
  spec:
    nodeName: old
    schedulerName: default-scheduler
    priority: 0
    preemptionPolicy: PreemptLowerPriority
    containers:
    - name: app
      image: example.com/app:1
      resources:
        requests:
          cpu: 100m
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
  status:
    phase: Running
    qosClass: Burstable
    startTime: '2026-11-30T12:00:00Z'
    conditions:
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-11-30T12:00:00Z'
    containerStatuses:
    - name: app
      state: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: busy-0
    namespace: shop
    uid: 637cf24b-0927-54f9-8791-bc7d720f4d2c
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
    labels:
      app: busy
    ownerReferences:
    - kind: ReplicaSet
      name: busy
      uid: 395b4ddf-10a8-5af9-a8e4-6def3e349e3d
      controller: true
  spec:
    nodeName: hot
    schedulerName: default-scheduler
    priority: 0
    preemptionPolicy: PreemptLowerPriority
    containers:
    - name: app
      image: example.com/app:1
      resources:
        requests:
          cpu: 100m
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
  status:
    phase: Running
    qosClass: Burstable
    startTime: '2026-11-30T12:00:00Z'
    conditions:
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-11-30T12:00:00Z'
    containerStatuses:
    - name: app
      state: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: busy-1
    namespace: shop
    uid: 54131da1-081d-5373-ab06-a514d04d7165
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
    labels:
      app: busy
    ownerReferences:
    - kind: ReplicaSet
      name: busy
      uid: 395b4ddf-10a8-5af9-a8e4-6def3e349e3d
      controller: true
  spec:
    nodeName: free
    schedulerName: default-scheduler
    priority: 0
    preemptionPolicy: PreemptLowerPriority
    containers:
    - name: app
      image: example.com/app:1
      resources:
        requests:
          cpu: 100m
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
  status:
    phase: Running
    qosClass: Burstable
    startTime: '2026-11-30T12:00:00Z'
    conditions:
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-11-30T12:00:00Z'
    containerStatuses:
    - name: app
      state: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: db-0
    namespace: shop
    uid: 5dddd6c5-8509-54cd-9ade-77e1090797bc
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
    labels:
      app: db
      apps.kubernetes.io/pod-index: '0'
      statefulset.kubernetes.io/pod-name: db-0
    ownerReferences:
    - kind: StatefulSet
      name: db
      uid: 40211687-20a4-5822-806e-afcb986fe5b0
      controller: true
  spec:
    nodeName: old
    schedulerName: default-scheduler
    priority: 0
    preemptionPolicy: PreemptLowerPriority
    containers:
    - name: app
      image: example.com/app:1
      resources:
        requests:
          cpu: 100m
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    volumes:
    - name: data
      persistentVolumeClaim:
        claimName: data
  status:
    phase: Running
    qosClass: Burstable
    startTime: '2026-11-30T12:00:00Z'
    conditions:
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-11-30T12:00:00Z'
    containerStatuses:
    - name: app
      state: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: guarded-0
    namespace: shop
    uid: 40ac9bc8-e592-5d60-a584-b9e0badbd778
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
    labels:
      app: guarded
    ownerReferences:
    - kind: ReplicaSet
      name: guarded
      uid: 8e77956c-04a2-559d-b7a1-4cc37aca4702
      controller: true
  spec:
    nodeName: old
    schedulerName: default-scheduler
    priority: 0
    preemptionPolicy: PreemptLowerPriority
    containers:
    - name: app
      image: example.com/app:1
      resources:
        requests:
          cpu: 100m
    nodeSelector:
      pool: web
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
  status:
    phase: Running
    qosClass: Burstable
    startTime: '2026-11-30T12:00:00Z'
    conditions:
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-11-30T12:00:00Z'
    containerStatuses:
    - name: app
      state: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: guarded-1
    namespace: shop
    uid: 640aaa2c-901b-5d13-b796-290b978272d6
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
    labels:
      app: guarded
    ownerReferences:
    - kind: ReplicaSet
      name: guarded
      uid: 8e77956c-04a2-559d-b7a1-4cc37aca4702
      controller: true
  spec:
    nodeName: free
    schedulerName: default-scheduler
    priority: 0
    preemptionPolicy: PreemptLowerPriority
    containers:
    - name: app
      image: example.com/app:1
      resources:
        requests:
          cpu: 100m
    nodeSelector:
      pool: web
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
  status:
    phase: Running
    qosClass: Burstable
    startTime: '2026-11-30T12:00:00Z'
    conditions:
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-11-30T12:00:00Z'
    containerStatuses:
    - name: app
      state: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: heavy
    namespace: shop
    uid: b184b44d-a0c6-54dc-8c34-ed31809406fd
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
  spec:
    nodeName: hot
    schedulerName: default-scheduler
    priority: 0
    preemptionPolicy: PreemptLowerPriority
    containers:
    - name: app
      image: example.com/app:1
      resources:
        requests:
          cpu: 100m
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
  status:
    phase: Running
    qosClass: Burstable
    startTime: '2026-11-30T12:00:00Z'
    conditions:
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-11-30T12:00:00Z'
    containerStatuses:
    - name: app
      state: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: low
    namespace: shop
    uid: d580f0c6-ed2e-5fe5-b463-197f666fa0b4
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
  spec:
    nodeName: small
    schedulerName: default-scheduler
    priority: -1
    preemptionPolicy: PreemptLowerPriority
    containers:
    - name: app
      image: example.com/app:1
      resources:
        requests:
          cpu: '1'
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
  status:
    phase: Running
    qosClass: Burstable
    startTime: '2026-11-30T12:00:00Z'
    conditions:
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-11-30T12:00:00Z'
    containerStatuses:
    - name: app
      state: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: priced
    namespace: shop
    uid: 7239385f-217e-59a4-80d4-c79f04a4d8ac
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
  spec:
    schedulerName: restow
    priority: 0
    preemptionPolicy: PreemptLowerPriority
    containers:
    - name: app
      image: example.com/app:1
      resources:
        requests:
          cpu: 100m
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
  status:
    phase: Pending
    qosClass: Burstable
    conditions:
    - type: Ready
      status: 'False'
      lastTransitionTime: '2026-11-30T12:00:00Z'
    containerStatuses:
    - name: app
      state: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: rested-0
    namespace: shop
    uid: 470f9583-72b9-5425-985b-913749e88c54
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
    labels:
      app: rested
    ownerReferences:
    - kind: ReplicaSet
      name: rested
      uid: 1d0e9c33-a527-55b7-b947-f77c7a416f7f
      controller: true
  spec:
    nodeName: old
    schedulerName: default-scheduler
    priority: 0
    preemptionPolicy: PreemptLowerPriority
    containers:
    - name: app
      image: example.com/app:1
      resources:
        requests:
          cpu: 100m
    nodeSelector:
      pool: web
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
  status:
    phase: Running
    qosClass: Burstable
    startTime: '2026-11-30T12:00:00Z'
    conditions:
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-11-30T12:00:00Z'
    containerStatuses:
    - name: app
      state: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: rested-1
    namespace: shop
    uid: 830792f4-bdfe-535c-9c33-7052bcd92c0f
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
    labels:
      app: rested
    ownerReferences:
    - kind: ReplicaSet
      name: rested
      uid: 1d0e9c33-a527-55b7-b947-f77c7a416f7f
      controller: true
  spec:
    nodeName: free
    schedulerName: default-scheduler
    priority: 0
    preemptionPolicy: PreemptLowerPriority
    containers:
    - name: app
      image: example.com/app:1
      resources:
        requests:
          cpu: 100m
    nodeSelector:
      pool: web
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
  status:
    phase: Running
    qosClass: Burstable
    startTime: '2026-11-30T12:00:00Z'
    conditions:
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-11-30T12:00:00Z'
    containerStatuses:
    - name: app
      state: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: urgent
    namespace: shop
    uid: 4211ed99-e0ef-5fa1-96c9-34b54da927db
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
  spec:
    schedulerName: default-scheduler
    priority: 10
    preemptionPolicy: PreemptLowerPriority
    containers:
    - name: app
      image: example.com/app:1
      resources:
        requests:
          cpu: '1'
    nodeSelector:
      pool: small
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
  status:
    phase: Pending
    qosClass: Burstable
    conditions:
    - type: Ready
      status: 'False'
      lastTransitionTime: '2026-11-30T12:00:00Z'
    containerStatuses:
    - name: app
      state: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-0
    namespace: shop
    uid: d74ab11b-5e70-5a9e-9857-c9b3505f5786
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
    labels:
      app: web
    ownerReferences:
    - kind: ReplicaSet
      name: web
      uid: 9a79dff6-bccb-54c6-8803-20e113b85dd8
      controller: true
  spec:
    nodeName: old
    schedulerName: default-scheduler
    priority: 0
    preemptionPolicy: PreemptLowerPriority
    containers:
    - name: app
      image: example.com/app:1
      resources:
        requests:
          cpu: 100m
          memory: 1Gi
    nodeSelector:
      pool: web
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
  status:
    phase: Running
    qosClass: Burstable
    startTime: '2026-11-30T12:00:00Z'
    conditions:
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-11-30T12:00:00Z'
    containerStatuses:
    - name: app
      state: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: web-1
    namespace: shop
    uid: 04fa7712-9f75-5515-9515-6cbed092a323
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
    labels:
      app: web
    ownerReferences:
    - kind: ReplicaSet
      name: web
      uid: 9a79dff6-bccb-54c6-8803-20e113b85dd8
      controller: true
  spec:
    nodeName: free
    schedulerName: default-scheduler
    priority: 0
    preemptionPolicy: PreemptLowerPriority
    containers:
    - name: app
      image: example.com/app:1
      resources:
        requests:
          cpu: 100m
          memory: 1Gi
    nodeSelector:
      pool: web
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
  status:
    phase: Running
    qosClass: Burstable
    startTime: '2026-11-30T12:00:00Z'
    conditions:
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-11-30T12:00:00Z'
    containerStatuses:
    - name: app
      state: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: safe-0
    namespace: vault
    uid: 5761818a-0455-5844-91ea-4fc9c72a857f
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
    labels:
      app: safe
    ownerReferences:
    - kind: ReplicaSet
      name: safe
      uid: d48152ae-53e5-58d3-bdd3-322811186bf5
      controller: true
  spec:
    nodeName: old
    schedulerName: default-scheduler
    priority: 0
    preemptionPolicy: PreemptLowerPriority
    containers:
    - name: app
      image: example.com/app:1
      resources:
        requests:
          cpu: 100m
    nodeSelector:
      pool: web
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
  status:
    phase: Running
    qosClass: Burstable
    startTime: '2026-11-30T12:00:00Z'
    conditions:
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-11-30T12:00:00Z'
    containerStatuses:
    - name: app
      state: {}
- apiVersion: v1
  kind: Pod
  metadata:
    name: safe-1
    namespace: vault
    uid: b5c52045-3cd0-50c3-8e7e-e8e18b3359a1
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
    labels:
      app: safe
    ownerReferences:
    - kind: ReplicaSet
      name: safe
      uid: d48152ae-53e5-58d3-bdd3-322811186bf5
      controller: true
  spec:
    nodeName: free
    schedulerName: default-scheduler
    priority: 0
    preemptionPolicy: PreemptLowerPriority
    containers:
    - name: app
      image: example.com/app:1
      resources:
        requests:
          cpu: 100m
    nodeSelector:
      pool: web
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
  status:
    phase: Running
    qosClass: Burstable
    startTime: '2026-11-30T12:00:00Z'
    conditions:
    - type: Ready
      status: 'True'
      lastTransitionTime: '2026-11-30T12:00:00Z'
    containerStatuses:
    - name: app
      state: {}
- apiVersion: v1
  kind: Namespace
  metadata:
    name: default
    uid: cd7d9774-80ac-4761-9beb-df28ab1ba3eb
    creationTimestamp: '2026-12-26T07:56:22Z'
    labels:
      kubernetes.io/metadata.name: default
- apiVersion: v1
  kind: Namespace
  metadata:
    name: kube-node-lease
    uid: f09cb095-270b-4256-8ed0-0658b632f0e4
    creationTimestamp: '2026-12-26T07:56:22Z'
    labels:
      kubernetes.io/metadata.name: kube-node-lease
- apiVersion: v1
  kind: Namespace
  metadata:
    name: kube-public
    uid: 77770ca5-eff7-4ad7-acb3-d3dd5a5d0443
    creationTimestamp: '2026-12-26T07:56:22Z'
    labels:
      kubernetes.io/metadata.name: kube-public
- apiVersion: v1
  kind: Namespace
  metadata:
    name: kube-system
    uid: 5075c93a-6100-42cc-b8b0-55bc28c43d78
    creationTimestamp: '2026-12-26T07:56:22Z'
    labels:
      kubernetes.io/metadata.name: kube-system
- apiVersion: v1
  kind: Namespace
  metadata:
    name: shop
    uid: 2a2f9245-84b6-48a8-8163-49604ca3291e
    creationTimestamp: '2026-12-26T07:56:56Z'
    labels:
      kubernetes.io/metadata.name: shop
- apiVersion: v1
  kind: Namespace
  metadata:
    name: vault
    uid: 40cb62a2-879b-464b-8691-473026fd5135
    creationTimestamp: '2026-12-26T07:56:56Z'
    labels:
      kubernetes.io/metadata.name: vault
- apiVersion: scheduling.k8s.io/v1
  kind: PriorityClass
  metadata:
    name: system-cluster-critical
    uid: cde9823e-456d-45b0-9b0e-40330f8836ed
    generation: 1
    creationTimestamp: '2026-12-26T07:56:22Z'
  value: 2000000000
- apiVersion: scheduling.k8s.io/v1
  kind: PriorityClass
  metadata:
    name: system-node-critical
    uid: 51cc5017-e005-45e1-baff-452a84bfabc5
    generation: 1
    creationTimestamp: '2026-12-26T07:56:22Z'
  value: 2000001000
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata:
    name: guarded
    namespace: shop
    uid: 153995fd-9371-48fc-ac88-8849ffde69a5
    generation: 1
    creationTimestamp: '2026-12-26T07:56:57Z'
  spec:
    selector:
      matchLabels:
        app: guarded
  status:
    observedGeneration: 1
    currentHealthy: 2
    desiredHealthy: 2
- apiVersion: v1
  kind: Service
  metadata:
    name: kubernetes
    namespace: default
    uid: a1cbe439-f3c9-4071-bb98-8333b38b0d99
    creationTimestamp: '2026-12-26T07:56:23Z'
    labels:
      component: apiserver
      provider: kubernetes
  spec: {}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: busy
    namespace: shop
    uid: 395b4ddf-10a8-5af9-a8e4-6def3e349e3d
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
  spec:
    selector:
      matchLabels:
        app: busy
    replicas: 2
    template:
      spec:
        schedulerName: default-scheduler
        containers:
        - name: app
          image: example.com/app:1
          resources:
            requests:
              cpu: 100m
    updateStrategy: {}
  status:
    replicas: 2
    observedGeneration: 1
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: guarded
    namespace: shop
    uid: 8e77956c-04a2-559d-b7a1-4cc37aca4702
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
  spec:
    selector:
      matchLabels:
        app: guarded
    replicas: 2
    template:
      spec:
        schedulerName: default-scheduler
        containers:
        - name: app
          image: example.com/app:1
          resources:
            requests:
              cpu: 100m
        nodeSelector:
          pool: web
    updateStrategy: {}
  status:
    replicas: 2
    observedGeneration: 1
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: rested
    namespace: shop
    uid: 1d0e9c33-a527-55b7-b947-f77c7a416f7f
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
  spec:
    selector:
      matchLabels:
        app: rested
    replicas: 2
    template:
      spec:
        schedulerName: default-scheduler
        containers:
        - name: app
          image: example.com/app:1
          resources:
            requests:
              cpu: 100m
        nodeSelector:
          pool: web
    updateStrategy: {}
  status:
    replicas: 2
    observedGeneration: 1
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: web
    namespace: shop
    uid: 9a79dff6-bccb-54c6-8803-20e113b85dd8
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
  spec:
    selector:
      matchLabels:
        app: web
    replicas: 2
    template:
      spec:
        schedulerName: default-scheduler
        containers:
        - name: app
          image: example.com/app:1
          resources:
            requests:
              cpu: 100m
              memory: 1Gi
        nodeSelector:
          pool: web
    updateStrategy: {}
  status:
    replicas: 2
    observedGeneration: 1
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: safe
    namespace: vault
    uid: d48152ae-53e5-58d3-bdd3-322811186bf5
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
  spec:
    selector:
      matchLabels:
        app: safe
    replicas: 2
    template:
      spec:
        schedulerName: default-scheduler
        containers:
        - name: app
          image: example.com/app:1
          resources:
            requests:
              cpu: 100m
        nodeSelector:
          pool: web
    updateStrategy: {}
  status:
    replicas: 2
    observedGeneration: 1
- apiVersion: apps/v1
  kind: StatefulSet
  metadata:
    name: db
    namespace: shop
    uid: 40211687-20a4-5822-806e-afcb986fe5b0
    generation: 1
    creationTimestamp: '2026-11-30T12:00:00Z'
  spec:
    selector:
      matchLabels:
        app: db
    podManagementPolicy: OrderedReady
    template:
      spec:
        schedulerName: default-scheduler
        containers:
        - name: app
          image: example.com/app:1
          resources:
            requests:
              cpu: 100m
        volumes:
        - name: data
          persistentVolumeClaim:
            claimName: data
    updateStrategy:
      type: OnDelete
  status:
    replicas: 1
    observedGeneration: 1
    currentRevision: db-95dcf9d7b
    updateRevision: db-95dcf9d7b
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata:
    name: data
    namespace: shop
    uid: 11a5cb72-57ea-48e7-810b-3ebef2160c69
    creationTimestamp: '2026-12-26T07:56:56Z'
    annotations:
      pv.kubernetes.io/bind-completed: 'yes'
  spec:
    accessModes:
    - ReadWriteOnce
    resources:
      requests:
        storage: 1Gi
    storageClassName: local
    volumeMode: Filesystem
    volumeName: pv-data
  status:
    phase: Bound
- apiVersion: v1
  kind: PersistentVolume
  metadata:
    name: pv-data
    uid: 62bbd622-eebc-4db5-a3f3-560e5fc96e76
    creationTimestamp: '2026-12-26T07:56:56Z'
  spec:
    capacity:
      storage: 1Gi
    accessModes:
    - ReadWriteOnce
    storageClassName: local
    volumeMode: Filesystem
    nodeAffinity:
      required:
        nodeSelectorTerms:
        - matchExpressions:
          - key: kubernetes.io/hostname
            operator: In
            values:
            - old
    claimRef:
      namespace: shop
      name: data
      uid: ''
  status:
    phase: Bound
- apiVersion: metrics.k8s.io/v1beta1
  kind: NodeMetrics
  metadata:
    name: old
  timestamp: '2026-12-26T07:56:57Z'
  window: 20s
  usage:
    cpu: 1400000000n
    memory: 1048576Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: NodeMetrics
  metadata:
    name: free
  timestamp: '2026-12-26T07:56:57Z'
  window: 20s
  usage:
    cpu: 500000000n
    memory: 1048576Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: NodeMetrics
  metadata:
    name: hot
  timestamp: '2026-12-26T07:56:57Z'
  window: 20s
  usage:
    cpu: 3400000000n
    memory: 1048576Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: NodeMetrics
  metadata:
    name: small
  timestamp: '2026-12-26T07:56:57Z'
  window: 20s
  usage:
    cpu: 500000000n
    memory: 1048576Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: PodMetrics
  metadata:
    name: web-0
    namespace: shop
  timestamp: '2026-12-26T07:56:57Z'
  window: 15s
  containers:
  - name: app
    usage:
      cpu: 100000000n
      memory: 0Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: PodMetrics
  metadata:
    name: web-1
    namespace: shop
  timestamp: '2026-12-26T07:56:57Z'
  window: 15s
  containers:
  - name: app
    usage:
      cpu: 100000000n
      memory: 0Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: PodMetrics
  metadata:
    name: rested-0
    namespace: shop
  timestamp: '2026-12-26T07:56:57Z'
  window: 15s
  containers:
  - name: app
    usage:
      cpu: 100000000n
      memory: 0Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: PodMetrics
  metadata:
    name: rested-1
    namespace: shop
  timestamp: '2026-12-26T07:56:57Z'
  window: 15s
  containers:
  - name: app
    usage:
      cpu: 100000000n
      memory: 0Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: PodMetrics
  metadata:
    name: guarded-0
    namespace: shop
  timestamp: '2026-12-26T07:56:57Z'
  window: 15s
  containers:
  - name: app
    usage:
      cpu: 100000000n
      memory: 0Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: PodMetrics
  metadata:
    name: guarded-1
    namespace: shop
  timestamp: '2026-12-26T07:56:57Z'
  window: 15s
  containers:
  - name: app
    usage:
      cpu: 100000000n
      memory: 0Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: PodMetrics
  metadata:
    name: safe-0
    namespace: vault
  timestamp: '2026-12-26T07:56:57Z'
  window: 15s
  containers:
  - name: app
    usage:
      cpu: 100000000n
      memory: 0Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: PodMetrics
  metadata:
    name: safe-1
    namespace: vault
  timestamp: '2026-12-26T07:56:57Z'
  window: 15s
  containers:
  - name: app
    usage:
      cpu: 100000000n
      memory: 0Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: PodMetrics
  metadata:
    name: db-0
    namespace: shop
  timestamp: '2026-12-26T07:56:57Z'
  window: 15s
  containers:
  - name: app
    usage:
      cpu: 100000000n
      memory: 0Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: PodMetrics
  metadata:
    name: busy-0
    namespace: shop
  timestamp: '2026-12-26T07:56:57Z'
  window: 15s
  containers:
  - name: app
    usage:
      cpu: 800000000n
      memory: 0Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: PodMetrics
  metadata:
    name: busy-1
    namespace: shop
  timestamp: '2026-12-26T07:56:57Z'
  window: 15s
  containers:
  - name: app
    usage:
      cpu: 100000000n
      memory: 0Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: PodMetrics
  metadata:
    name: heavy
    namespace: shop
  timestamp: '2026-12-26T07:56:57Z'
  window: 15s
  containers:
  - name: app
    usage:
      cpu: 2500000000n
      memory: 0Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: PodMetrics
  metadata:
    name: bare
    namespace: shop
  timestamp: '2026-12-26T07:56:57Z'
  window: 15s
  containers:
  - name: app
    usage:
      cpu: 100000000n
      memory: 0Ki
- apiVersion: metrics.k8s.io/v1beta1
  kind: PodMetrics
  metadata:
    name: low
    namespace: shop
  timestamp: '2026-12-26T07:56:57Z'
  window: 15s
  containers:
  - name: app
    usage:
      cpu: 100000000n
      memory: 0Ki
kind: List
