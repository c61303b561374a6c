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
      # How long an evicted or deleted pod has for the last save. The default is 30.
      terminationGracePeriodSeconds: 300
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
            - name: GRADWIRE_CHECKPOINT_DIR
              value: /shared/checkpoints
            - name: GRADWIRE_CHECKPOINT_INTERVAL
              value: 10m
            - name: GRADWIRE_LOG_DIR
              value: /shared/logs
          volumeMounts:
            - name: secret
              mountPath: /etc/gradwire
              readOnly: true
            - name: shared
              mountPath: /shared
      volumes:
        - name: shared
          persistentVolumeClaim:
            claimName: gradwire-train
        - name: secret
          secret:
            secretName: gradwire-train
            defaultMode: 0440
