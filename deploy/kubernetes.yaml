# Two replicas over one read-only store. Set the image, and provide the claim `keel-models`, which
# holds `manifests` and `blobs`, and the key: kubectl create secret generic keel --from-literal=api-key=SECRET
apiVersion: apps/v1
kind: Deployment
metadata:
  name: keel
spec:
  replicas: 2
  selector:
    matchLabels: {app: keel}
  template:
    metadata:
      labels: {app: keel}
    spec:
      # Otherwise the Service below would set KEEL_* variables.
      enableServiceLinks: false
      # The pause before SIGTERM, and then KEEL_DRAIN_TIMEOUT.
      terminationGracePeriodSeconds: 130
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: keel
          image: localhost/keel
          env:
            - {name: OLLAMA_MODELS, value: /models}
            - name: KEEL_API_KEY
              valueFrom:
                secretKeyRef: {name: keel, key: api-key}
            - {name: KEEL_LOG_FORMAT, value: json}
          ports:
            - {name: http, containerPort: 11434}
          resources:
            limits: {nvidia.com/gpu: 1}
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
          lifecycle:
            # Gives the Service time to stop sending requests.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: home, mountPath: /home/keel}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: keel-models, readOnly: true}
        - name: home
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: keel
spec:
  selector: {app: keel}
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 11434, targetPort: http}
