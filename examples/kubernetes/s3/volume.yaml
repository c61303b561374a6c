# Use this in place of ../volume.yaml to keep the checkpoints in an S3 bucket. It needs the
# Mountpoint for Amazon S3 CSI driver. Remove GRADWIRE_LOG_DIR from ../job.yaml, since a bucket
# cannot append to a log. See docs/object-stores.md.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: gradwire-train
spec:
  accessModes: [ReadWriteMany]
  # Kubernetes requires a size, and the driver ignores it.
  capacity:
    storage: 1Gi
  storageClassName: ""
  claimRef:
    namespace: default
    name: gradwire-train
  mountOptions:
    - region us-east-1
    - allow-delete
    # The Job runs as this user.
    - allow-other
    - uid=65534
    - gid=65534
  csi:
    driver: s3.csi.aws.com
    volumeHandle: gradwire-train
    volumeAttributes:
      bucketName: my-bucket
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gradwire-train
spec:
  accessModes: [ReadWriteMany]
  storageClassName: ""
  volumeName: gradwire-train
  resources:
    requests:
      storage: 1Gi
