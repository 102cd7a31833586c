# vllm-router, built from router.Dockerfile, sends each prompt to the replica that has its prefix.
# Clients call http://windlass:8000/v1.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: windlass-router
spec:
  # Each router keeps its own map of prefixes, so a second would halve what either knows.
  replicas: 1
  selector:
    matchLabels: {app: windlass-router}
  template:
    metadata:
      labels: {app: windlass-router}
    spec:
      serviceAccountName: windlass-router
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: router
          image: windlass-router:0.1.17
          args:
            - --host=0.0.0.0
            - --port=8000
            - --policy=cache_aware
            - --service-discovery
            - --selector=app=windlass
            - --service-discovery-namespace=$(NAMESPACE)
            - --service-discovery-port=8000
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          readinessProbe:
            httpGet: {path: /readiness, port: http}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /liveness, port: http}
            periodSeconds: 10
            failureThreshold: 6
---
apiVersion: v1
kind: Service
metadata:
  name: windlass
spec:
  selector: {app: windlass-router}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: windlass-router
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: windlass-router
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: windlass-router
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: windlass-router}
subjects:
  - {kind: ServiceAccount, name: windlass-router}
