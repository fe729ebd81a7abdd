# The image that you have built from the Containerfile and pushed.
image: ""
imagePullSecrets: []

gpu:
  # For each pod. With 0, filters run on the CPU; with more, a pod that finds no GPU fails.
  count: 0
  resource: nvidia.com/gpu
  runtimeClassName: ""

daemon:
  enabled: false
  # pktsieve.toml without [control], which the chart adds.
  config: ""
  # Lists and filters beside it, by name. All together may have 1 MiB.
  files: {}
  # AF_PACKET needs NET_RAW, and NFQUEUE needs NET_ADMIN. AF_XDP, offload and while_down need both, BPF and IPC_LOCK.
  capabilities: [NET_RAW]
  # On the node's own network, with no authentication.
  metricsPort: 9464
  # On the node, for bans and last good lists.
  statePath: /var/lib/pktsieve
  resources:
    requests: {cpu: "1", memory: 1Gi}
  nodeSelector: {}
  tolerations: []

hunt:
  enabled: false
  shards: 4
  # Claims that all nodes can mount: the captures, and the place for the results, which go to a folder named like the release.
  archiveClaim: ""
  outClaim: ""
  # The text of --indicators.
  indicators: ""
  # Rules, configs and lists for `args`, by name. They are in the working folder.
  files: {}
  # Such as ["--from", "2026-12-01"] or ["--rules", "local.rules"].
  args: []
  # This user must be able to read the archive and to write the results. A fresh volume may need an `fsGroup`.
  securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
  # The limit of cores sets the number of jobs, and so the memory.
  resources:
    requests: {cpu: "8", memory: 4Gi}
    limits: {cpu: "8"}
  nodeSelector: {}
  tolerations: []
