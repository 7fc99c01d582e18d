# For kind, minikube or Docker Desktop. The copies are real, but they share one disk.
connectionManager:
  replicas: 1
  resources:
    requests: { cpu: 20m, memory: 128Mi }
    limits: { memory: 512Mi }
connector:
  replicas: 1
shard:
  resources:
    requests: { cpu: 50m, memory: 192Mi }
    limits: { memory: 768Mi }
  storage: { size: 2Gi }
etcd:
  resources:
    requests: { cpu: 20m, memory: 64Mi }
  storage: { size: 1Gi }
nats:
  replicas: 1
