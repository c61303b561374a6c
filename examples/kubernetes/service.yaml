# Gives each pod the name gradwire-train-INDEX.gradwire-train. It must have the Job's name.
apiVersion: v1
kind: Service
metadata:
  name: gradwire-train
spec:
  clusterIP: None
  # The pods must find each other in order to become ready.
  publishNotReadyAddresses: true
  selector:
    app: gradwire-train
