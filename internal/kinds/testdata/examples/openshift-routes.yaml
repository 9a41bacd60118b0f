apiVersion: route.openshift.io/v1
kind: Route
metadata: {name: shop}
spec:
  host: shop.example.com
  path: /cart
  to: {name: cart, weight: 3}
  alternateBackends: [{name: canary, weight: 1}]
  port: {targetPort: http}
  tls: {termination: edge, insecureEdgeTerminationPolicy: Redirect}
  httpHeaders:
    actions:
      response: [{name: X-Frame-Options, action: {type: Set, set: {value: DENY}}}]
