# Replicas of one model, each on a GPU. Push the image of the Dockerfile where the cluster can pull it, and name it here.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: windlass
spec:
  serviceName: windlass-replicas
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: windlass}
  template:
    metadata:
      labels: {app: windlass}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # Otherwise the Service named windlass would set WINDLASS_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The pause below, then --drain-timeout.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: windlass
          image: windlass:0.1.0
          args: [serve, Qwen/Qwen2.5-VL-7B-Instruct, --device, gpu]
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: tmp, mountPath: /tmp}
          # Half an hour, for the first download.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            failureThreshold: 6
          # Gives the router time to see that the pod is leaving.
          lifecycle:
            preStop:
              exec: {command: [sleep, "10"]}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: models
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 40Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: windlass-replicas
spec:
  clusterIP: None
  selector: {app: windlass}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: windlass
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: windlass}
