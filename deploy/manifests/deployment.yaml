# Rendered by deploy/render.sh; change the chart, not this file.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "descheduler"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.2.0
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "descheduler"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.2.0
data:
  policy.yaml: |
    apiVersion: descheduler/v1alpha2
    kind: DeschedulerPolicy
    profiles:
    - name: default
      pluginConfig:
      - args:
          podProtections:
            extraEnabled:
            - PodsWithPVC
        name: DefaultEvictor
      - args:
          includingInitContainers: true
          podRestartThreshold: 100
        name: RemovePodsHavingTooManyRestarts
      - name: RemovePodsViolatingNodeTaints
      - args:
          nodeAffinityType:
          - requiredDuringSchedulingIgnoredDuringExecution
        name: RemovePodsViolatingNodeAffinity
      - name: RemovePodsViolatingInterPodAntiAffinity
      - name: RemoveDuplicates
      - name: RemovePodsViolatingTopologySpreadConstraint
      - args:
          targetThresholds:
            cpu: 50
            memory: 50
            pods: 50
          thresholds:
            cpu: 20
            memory: 20
            pods: 20
        name: LowNodeUtilization
      plugins:
        balance:
          enabled:
          - RemoveDuplicates
          - RemovePodsViolatingTopologySpreadConstraint
          - LowNodeUtilization
        deschedule:
          enabled:
          - RemovePodsHavingTooManyRestarts
          - RemovePodsViolatingNodeTaints
          - RemovePodsViolatingNodeAffinity
          - RemovePodsViolatingInterPodAntiAffinity
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "restow-backoff"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.2.0
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "descheduler"
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.2.0
rules:
  - apiGroups: [""]
    resources:
      - namespaces
      - nodes
      - persistentvolumeclaims
      - persistentvolumes
      - pods
      - replicationcontrollers
      - services
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [limitranges, resourcequotas]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch]
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "descheduler"
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.2.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "descheduler"
subjects:
  - kind: ServiceAccount
    name: "descheduler"
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "descheduler-lease"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.2.0
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["descheduler"]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "descheduler-backoff"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.2.0
rules:
  - apiGroups:
    - ""
    resourceNames:
    - restow-backoff
    resources:
    - configmaps
    verbs:
    - get
    - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "descheduler-lease"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.2.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "descheduler-lease"
subjects:
  - kind: ServiceAccount
    name: "descheduler"
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "descheduler-backoff"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.2.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "descheduler-backoff"
subjects:
  - kind: ServiceAccount
    name: "descheduler"
    namespace: "kube-system"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "descheduler"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.2.0
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: "descheduler"
      app.kubernetes.io/instance: "descheduler"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: descheduler
        app.kubernetes.io/name: descheduler
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "true"
        restow/own-pod: "true"
    spec:
      serviceAccountName: "descheduler"
      restartPolicy: Always
      priorityClassName: system-cluster-critical
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: descheduler
          image: "restow:v0.2.0"
          imagePullPolicy: IfNotPresent
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            privileged: false
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 1000
          command: ["/bin/descheduler"]
          args:
            - "--policy-config-file=/policy-dir/policy.yaml"
            - "--descheduling-interval=5m"
            - "--v=3"
            - "--leader-elect=true"
          livenessProbe:
            failureThreshold: 3
            httpGet:
              path: /healthz
              port: 10258
              scheme: HTTPS
            initialDelaySeconds: 5
            periodSeconds: 20
            timeoutSeconds: 5
          ports:
          - containerPort: 10258
            protocol: TCP
          resources:
            limits:
              cpu: 500m
              memory: 256Mi
            requests:
              cpu: 500m
              memory: 256Mi
          volumeMounts:
            - name: policy-volume
              mountPath: /policy-dir
      volumes:
        - name: policy-volume
          configMap:
            name: "descheduler"
