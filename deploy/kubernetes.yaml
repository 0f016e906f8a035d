apiVersion: apps/v1
kind: Deployment
metadata:
  name: headroom
spec:
  replicas: 2
  selector:
    matchLabels: {app: headroom}
  template:
    metadata:
      labels: {app: headroom}
    spec:
      # The pause before stopping, then Headroom's --stop-timeout, then its apps' own.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: headroom
          # Your image, built FROM the Containerfile's with your site or app added.
          image: headroom:0.1.0
          # The probes need the admin pages on the pod's address. The Service below does not publish them.
          args: [serve, /usr/share/headroom/site, --admin, ":9180"]
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 9180}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            # --memory auto takes 90% of this.
            limits: {memory: 64Mi}
          readinessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          lifecycle:
            # Requests keep arriving until every node has heard that the pod is going.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/headroom}
      volumes:
        - {name: state, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: headroom
spec:
  selector: {app: headroom}
  ports:
    - {name: http, port: 80, targetPort: http}
