# Rendered by deploy/render.sh; change the chart, not this file.
# It needs Kubernetes 1.30, whose admission policy confines the right to patch pods.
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
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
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
apiVersion: batch/v1
kind: CronJob
metadata:
  name: "descheduler"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.2.0
spec:
  concurrencyPolicy: Forbid
  schedule: '*/2 * * * *'
  jobTemplate:
    spec:
      backoffLimit: 0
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
          restartPolicy: Never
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
                - "--v=3"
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "descheduler"
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.2.0
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, nodes], operations: [UPDATE, DELETE]}
  matchConditions:
    - name: restow
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:descheduler'
  variables:
    - name: pod
      expression: request.operation == 'UPDATE' && request.resource.resource == 'pods'
    - name: node
      expression: request.operation == 'UPDATE' && request.resource.resource == 'nodes'
    - name: owners
      expression: dyn(object).metadata.?ownerReferences.orValue([])
    - name: oldOwners
      expression: dyn(oldObject).metadata.?ownerReferences.orValue([])
    - name: ourTaints
      expression: "['status-taint.cluster-autoscaler.kubernetes.io/restow', 'restow/hot']"
  validations:
    - message: Restow may evict a pod, and may delete nothing
      expression: request.operation != 'DELETE'
    - message: Restow may not change this part of the metadata
      expression: |-
        request.operation == 'DELETE' ||
        [[dyn(object).?metadata.orValue({}), dyn(oldObject).?metadata.orValue({})]].all(m,
          m[0].all(k, k in ["labels","annotations","ownerReferences","managedFields","generation","resourceVersion"] || (k in m[1] && m[0][k] == m[1][k]))
          && m[1].all(k, k in ["labels","annotations","ownerReferences","managedFields","generation","resourceVersion"] || k in m[0]))
    - message: Restow may change no owner reference, but for a ReplicaSet's `controller` on a pod
      expression: |-
        request.operation == 'DELETE' || variables.owners == variables.oldOwners
        || variables.pod && variables.owners.map(o, o.uid) == variables.oldOwners.map(o, o.uid)
        && variables.owners.all(o, variables.oldOwners.exists(p, o == p || o.kind == 'ReplicaSet'
          && p.all(k, k == 'controller' || (k in o && o[k] == p[k])) && size(o) == size(p)))
    - message: Restow may change nothing in a pod's spec, but to let a Pending pod tolerate a fence
      expression: |-
        !variables.pod ||
        [[dyn(object).?spec.orValue({}), dyn(oldObject).?spec.orValue({})]].all(m,
          m[0].all(k, k in ["tolerations"] || (k in m[1] && m[0][k] == m[1][k]))
          && m[1].all(k, k in ["tolerations"] || k in m[0]))
        && dyn(object).spec.?tolerations.orValue([]).all(t, t in dyn(oldObject).spec.?tolerations.orValue([]))
    - message: Restow may change only its own labels and annotations of a pod
      expression: |-
        !variables.pod ||
        [[dyn(object).?metadata.?labels.orValue({}), dyn(oldObject).?metadata.?labels.orValue({})]].all(m,
          m[0].all(k, k in ["pod-template-hash","rollouts-pod-template-hash"] || (k in m[1] && m[0][k] == m[1][k]))
          && m[1].all(k, k in ["pod-template-hash","rollouts-pod-template-hash"] || k in m[0])) &&
        [[dyn(object).?metadata.?annotations.orValue({}), dyn(oldObject).?metadata.?annotations.orValue({})]].all(m,
          m[0].all(k, k in ["restow/released","restow/surplus","controller.kubernetes.io/pod-deletion-cost"] || (k in m[1] && m[0][k] == m[1][k]))
          && m[1].all(k, k in ["restow/released","restow/surplus","controller.kubernetes.io/pod-deletion-cost"] || k in m[0]))
    - message: Restow may change only its own taints and annotation of a node
      expression: |-
        !variables.node ||
        [[dyn(object).?spec.orValue({}), dyn(oldObject).?spec.orValue({})]].all(m,
          m[0].all(k, k in ["taints"] || (k in m[1] && m[0][k] == m[1][k]))
          && m[1].all(k, k in ["taints"] || k in m[0])) &&
        [[dyn(object).?metadata.?labels.orValue({}), dyn(oldObject).?metadata.?labels.orValue({})]].all(m,
          m[0].all(k, k in [] || (k in m[1] && m[0][k] == m[1][k]))
          && m[1].all(k, k in [] || k in m[0])) &&
        [[dyn(object).?metadata.?annotations.orValue({}), dyn(oldObject).?metadata.?annotations.orValue({})]].all(m,
          m[0].all(k, k in ["restow/fence"] || (k in m[1] && m[0][k] == m[1][k]))
          && m[1].all(k, k in ["restow/fence"] || k in m[0]))
        && dyn(object).spec.?taints.orValue([]).filter(t, !(t.key in variables.ourTaints) || t.effect == 'NoExecute')
        == dyn(oldObject).spec.?taints.orValue([]).filter(t, !(t.key in variables.ourTaints))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "descheduler"
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.2.0
spec:
  policyName: "descheduler"
  validationActions: [Deny]
