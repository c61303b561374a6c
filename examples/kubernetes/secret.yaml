# Put the output of `gradwire secret` in a copy of this file; nodes refuse an empty secret. Or run:
#   gradwire secret | kubectl create secret generic gradwire-train --from-file=secret=/dev/stdin
apiVersion: v1
kind: Secret
metadata:
  name: gradwire-train
stringData:
  secret: ""
