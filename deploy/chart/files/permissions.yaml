# What each process may do in the cluster. None may read a Secret. deploy/rbac.yaml is their sum, for a single account.

watcher:
  - {apiGroups: [""], resources: [nodes, pods, events], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  # Under DRA, to count the GPUs and what others have claimed of them.
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices, resourceclaims], verbs: [list, watch]}
  # The watcher follows logs, since a kubelet serves only what came after their last rotation.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}

sweep:
  # To find the objects that ended attempts have left behind. A worker deletes them.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list]}
  # To recognise the platform, and to suggest the pools that suit it.
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list]}
  - {apiGroups: [compute.coreweave.com], resources: [nodepools], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [get]}
  # To delete members' expired kubeconfigs.
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [delete]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [delete]}

worker:
  - {apiGroups: [""], resources: [namespaces], verbs: [create, get, patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, patch, delete]}
  # It creates pods only in dry runs, which show what a namespace adds to them.
  - {apiGroups: [""], resources: [pods], verbs: [create, list, patch, delete]}
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  # To send pods their code, and to tell a gang's pods to start.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps, secrets, services], verbs: [create]}
  - {apiGroups: [resource.nvidia.com], resources: [computedomains], verbs: [create]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [create]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, list, delete]}
  # For projects' cloud identities.
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [create, get, patch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, get, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [create, get, list, patch, delete]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}

# The web server has every permission, since `turnwell doctor` and the other commands run in its pods. Less would protect nothing:
# for members' kubeconfigs it makes tokens, and Kubernetes cannot limit that to the accounts that it has made.
web:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [create, get, patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/exec, pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps, secrets, services], verbs: [create]}
  - {apiGroups: [resource.nvidia.com], resources: [computedomains], verbs: [create]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [create]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, list, watch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [create, get, list, patch, delete]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list]}
  - {apiGroups: [compute.coreweave.com], resources: [nodepools], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [get]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [create, get, patch, delete]}
  - {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create, get, delete]}
