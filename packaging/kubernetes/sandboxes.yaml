# What a namespace needs to hold clawk's sandboxes. docs/kubernetes.md has the steps.
apiVersion: v1
kind: ConfigMap
metadata:
  name: clawk
data:
  # Where you have pushed the image that scripts/package builds.
  image: registry.example.com/clawk:VERSION
  # What your device plugin calls /dev/kvm. Without it, QEMU emulates each guest's CPU.
  kvmResource: ""
  # Empty for the cluster's default.
  storageClass: ""
  volumeSize: 20Gi
---
# Whoever has this role can use, read and destroy every sandbox in the namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: clawk-user
rules:
  - { apiGroups: [""], resources: [configmaps], resourceNames: [clawk], verbs: [get] }
  - { apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, get, list, watch, patch, delete] }
  - { apiGroups: [batch], resources: [jobs], verbs: [create, get, list, watch, delete] }
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
  # A WebSocket begins with a GET, which newer clusters also count as `create`.
  - { apiGroups: [""], resources: [pods/exec], verbs: [get, create] }
  # For the reason why a sandbox has no pod.
  - { apiGroups: [""], resources: [events], verbs: [list] }
---
# A pod listens only while it hands files to another sandbox's pod.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: clawk
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/managed-by: clawk }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/managed-by: clawk }
