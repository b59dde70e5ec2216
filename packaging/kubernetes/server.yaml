# Two replicas of `clawk serve`, in front of the sandboxes in the namespace `clawk`.
# They have a namespace of their own, so that no user of the sandboxes can read their secrets.
# docs/kubernetes.md has the steps.
apiVersion: v1
kind: Namespace
metadata:
  name: clawk-server
  labels: { pod-security.kubernetes.io/enforce: restricted }
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: clawk, namespace: clawk-server }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: clawk-server-sandboxes, namespace: clawk }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: clawk-user }
subjects: [{ kind: ServiceAccount, name: clawk, namespace: clawk-server }]
---
# What an E2B client has said of a sandbox, such as its variables, is kept in a secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: clawk-notes, namespace: clawk }
rules:
  - { apiGroups: [""], resources: [secrets], verbs: [create, get, list, patch, delete] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: clawk-server-notes, namespace: clawk }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: clawk-notes }
subjects: [{ kind: ServiceAccount, name: clawk, namespace: clawk-server }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: clawk, namespace: clawk-server }
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: clawk-server }
  template:
    metadata:
      labels: { app.kubernetes.io/name: clawk-server }
    spec:
      serviceAccountName: clawk
      enableServiceLinks: false
      # A container's first process would not end on SIGTERM.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: registry.example.com/clawk:VERSION
          # Its stdout has the token, which does not belong in a log.
          command: [sh, -c, 'exec clawk serve "$@" >/dev/null', sh]
          args:
            - --on=k8s:///clawk
            - --listen=0.0.0.0:8443
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            - --memory=4GiB
            - --max-sandboxes=64
          env:
            - name: CLAWK_API_TOKEN
              valueFrom:
                secretKeyRef: { name: clawk-token, key: token }
          ports: [{ name: https, containerPort: 8443 }]
          readinessProbe:
            tcpSocket: { port: https }
            periodSeconds: 2
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
          volumeMounts:
            - { name: tls, mountPath: /tls, readOnly: true }
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tls, secret: { secretName: clawk-tls } }
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata: { name: clawk, namespace: clawk-server }
spec:
  selector: { app.kubernetes.io/name: clawk-server }
  ports: [{ name: https, port: 443, targetPort: https }]
