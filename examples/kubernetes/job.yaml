# Pods 0 and 1 become servers and pods 2 and 3 workers. Pod 0 also runs the scheduler.
apiVersion: batch/v1
kind: Job
metadata:
  name: gradwire-train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 0
  template:
    metadata:
      labels:
        app: gradwire-train
    spec:
      subdomain: gradwire-train
      restartPolicy: Never
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        fsGroup: 65534
      containers:
        - name: gradwire
          image: gradwire:latest
          imagePullPolicy: IfNotPresent
          command: [gradwire, exec, --workers=2, --servers=2, --, gradwire-train, --json]
          env:
            - name: GRADWIRE_SECRET_FILE
              value: /etc/gradwire/secret
          volumeMounts:
            - name: secret
              mountPath: /etc/gradwire
              readOnly: true
      volumes:
        - name: secret
          secret:
            secretName: gradwire-train
            defaultMode: 0440
