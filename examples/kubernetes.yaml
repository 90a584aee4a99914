# A gateway whose pods lease their machine IDs from the API server. See docs/kubernetes.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gateway
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: snowflake
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gateway-snowflake
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: snowflake
subjects:
  - kind: ServiceAccount
    name: gateway
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 3
  selector:
    matchLabels:
      app: gateway
  template:
    metadata:
      labels:
        app: gateway
    spec:
      serviceAccountName: gateway
      automountServiceAccountToken: true
      containers:
        - name: gateway
          # Its nginx.conf has snowflake.init { kubernetes = true }.
          image: your-gateway
          # No traffic comes to a pod until it has a machine ID.
          readinessProbe:
            httpGet:
              path: /ready
              port: 8080
            periodSeconds: 2
