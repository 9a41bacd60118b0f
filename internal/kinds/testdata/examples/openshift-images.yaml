apiVersion: image.openshift.io/v1
kind: ImageStream
metadata: {name: cart}
spec:
  lookupPolicy: {local: false}
  tags:
  - {name: "1", from: {kind: DockerImage, name: "registry.example/shop/cart:1"}, reference: true, annotations: {description: The first.}}
  - {name: live, from: {kind: ImageStreamTag, name: "1"}, referencePolicy: {type: Local}}
---
apiVersion: image.openshift.io/v1
kind: Image
metadata: {name: "sha256:5f70bf18a086007016e948b04aed3b82103a36bea41755b6cddfaf10ace3c6ef"}
dockerImageReference: registry.example/shop/cart@sha256:5f70bf18a086007016e948b04aed3b82103a36bea41755b6cddfaf10ace3c6ef
dockerImageManifestMediaType: application/vnd.oci.image.manifest.v1+json
dockerImageLayers:
- {name: "sha256:a3ed95caeb02ffe68cdd9fd84406680ae93d633cb16422d00e8a7c22955b46d4", size: 32, mediaType: application/vnd.oci.image.layer.v1.tar+gzip}
