# Holds the checkpoints and the logs. Every pod mounts it, so it needs a storage class that several
# hosts can share, such as NFS. A Job that is made again goes on from the newest checkpoint.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gradwire-train
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Gi
