{{- define "pktsieve.labels" -}}
app.kubernetes.io/name: pktsieve
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{/* These two take the root, and the values of the daemon or of the hunt. */}}
{{- define "pktsieve.pod" -}}
{{- $root := first . }}
automountServiceAccountToken: false
imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
nodeSelector: {{ toJson (last .).nodeSelector }}
tolerations: {{ toJson (last .).tolerations }}
{{- with $root.Values.gpu.runtimeClassName }}
runtimeClassName: {{ . }}
{{- end }}
{{- end }}

{{- define "pktsieve.resources" -}}
{{- $gpu := (first .).Values.gpu }}
{{- $resources := deepCopy (last .).resources }}
{{- if $gpu.count }}
{{- $_ := merge $resources (dict "limits" (dict $gpu.resource $gpu.count)) }}
{{- end }}
{{- toJson $resources }}
{{- end }}

{{/* Takes the root, and the capabilities. */}}
{{- define "pktsieve.container" -}}
image: {{ required "set image to one that is built from the Containerfile" (first .).Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL], add: {{ toJson (last .) }}}
{{- end }}
