# scripts/generate.py runs this. go.mod pins the plugins.
version: v2
inputs:
  - directory: ../../proto
managed:
  enabled: true
  override:
    - file_option: go_package
      path: neotoma/v1
      value: neotoma.invalid/neotoma/neotomav1
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: module=neotoma.invalid/neotoma
  - local: [go, tool, protoc-gen-go-grpc]
    out: .
    opt: module=neotoma.invalid/neotoma
