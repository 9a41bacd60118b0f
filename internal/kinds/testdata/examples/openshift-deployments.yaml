apiVersion: apps.openshift.io/v1
kind: DeploymentConfig
metadata: {name: cart}
spec:
  replicas: 2
  strategy:
    type: Recreate
    resources: {limits: {memory: 64Mi}}
    recreateParams:
      pre:
        failurePolicy: Abort
        execNewPod: {containerName: server, command: [migrate], env: [{name: STEP, value: up}], volumes: [data]}
      post:
        failurePolicy: Ignore
        tagImages: [{to: {name: "cart:live"}}]
  triggers:
  - type: ConfigChange
  - type: ImageChange
    imageChangeParams: {automatic: true, containerNames: [server], from: {name: "cart:latest"}}
  template:
    metadata: {labels: {app: cart}}
    spec:
      containers: [{name: server, image: " ", volumeMounts: [{name: data, mountPath: /data}]}]
      volumes: [{name: data, configMap: {name: cart}}]
