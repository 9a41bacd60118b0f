apiVersion: template.openshift.io/v1
kind: Template
metadata:
  name: settings
  annotations: {description: Settings for one shop.}
labels: {shop: "${NAME}"}
message: The password is ${PASSWORD}.
parameters:
- {name: NAME, required: true}
- {name: PASSWORD, generate: expression, from: "[a-z0-9]{12}"}
objects:
- {apiVersion: v1, kind: Secret, metadata: {name: "${NAME}"}, stringData: {password: "${PASSWORD}"}}
