# One server on one GPU. Set `image` to where you pushed the CUDA image, and make the key first:
#   kubectl create secret generic tercet --from-literal=api-key="$(openssl rand -hex 24)"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tercet
spec:
  replicas: 1
  strategy:
    type: Recreate # a second pod would wait for this one's GPU and volume
  selector:
    matchLabels:
      app: tercet
  template:
    metadata:
      labels:
        app: tercet
    spec:
      enableServiceLinks: false # or the Service below would set TERCET_PORT to a URL
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 75 # the preStop pause, the drain, and 10 to spare
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: tercet
          image: tercet:cuda
          args: [serve, HuggingFaceTB/SmolLM2-135M-Instruct]
          env:
            - name: TERCET_API_KEY
              valueFrom:
                secretKeyRef:
                  name: tercet
                  key: api-key
            - name: TERCET_DEVICE # fail, and do not fall back to the CPU
              value: cuda:0
            - name: TERCET_DRAIN_TIMEOUT
              value: "60"
            - name: TERCET_LOG_FORMAT
              value: json
          ports:
            - name: http
              containerPort: 8000
          resources:
            requests:
              cpu: "2"
              memory: 8Gi
            limits:
              memory: 16Gi
              nvidia.com/gpu: 1
          startupProbe: # up to 30 minutes, for a first download
            httpGet:
              path: /ready
              port: http
            periodSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet:
              path: /ready
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe: # the server restarts its own engine, and /health holds meanwhile
            httpGet:
              path: /health
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            preStop: # go on taking requests until the Service has stopped sending them
              exec:
                command: [sleep, "5"]
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: tercet
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tercet
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
---
apiVersion: v1
kind: Service
metadata:
  name: tercet
spec:
  selector:
    app: tercet
  ports:
    - name: http
      port: 8000
      targetPort: http
