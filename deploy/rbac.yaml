# What the portal needs in a cluster. It makes Secrets, and reads none.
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
  # Patching keeps a namespace's Pod Security level in step with its project's pools. It deletes none.
  - {apiGroups: [""], resources: [namespaces], verbs: [create, get, patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, watch, patch, delete]}
  # Patching gives a gang's pods their nodes, and stops a pod without losing its log. It creates pods only in dry runs.
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [get, list, watch]}
  # To size pods so that their namespace admits them.
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
  # Code, workspaces, the file browser, `turnwell exec` and `turnwell port-forward` all go through these.
  - {apiGroups: [""], resources: [pods/exec, pods/portforward], verbs: [get, create]}
  # An attempt's Job owns these, so they go when it does. One ConfigMap in each of Turnwell's namespaces has the agent.
  - {apiGroups: [""], resources: [configmaps, secrets, services], verbs: [create]}
  # Deleting takes its own policy off a bound namespace again.
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, delete]}
  # For gangs in a pool whose fabric has `compute_domain`.
  - {apiGroups: [resource.nvidia.com], resources: [computedomains], verbs: [create]}
  # For pools with a `device_class`.
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [create]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, list, watch, delete]}
  # Volumes
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, get, list, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [create, get, list, patch, delete]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  # To suggest the pools that suit the cluster.
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list]}
  - {apiGroups: [compute.coreweave.com], resources: [nodepools], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [get]}
  # For projects' cloud identities, and for members' kubeconfigs.
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [create, get, patch, delete]}
  # Members' kubeconfigs. Kubernetes lets the portal grant only what it holds itself.
  - {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create, get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: turnwell
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: turnwell}
subjects:
  - {kind: ServiceAccount, name: turnwell, namespace: turnwell}
