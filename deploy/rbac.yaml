# What the portal needs in a cluster. It reads no Secret, and runs no command in a pod.
apiVersion: v1
kind: Namespace
metadata:
  name: turnwell
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: turnwell
  namespace: turnwell
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: turnwell
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [create]}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, watch, delete]}
  # Patching gives a gang's pods their nodes, and stops a pod without losing its log.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # An empty ConfigMap tells a gang on new nodes that all of its workers have one.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: turnwell
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: turnwell}
subjects:
  - {kind: ServiceAccount, name: turnwell, namespace: turnwell}
