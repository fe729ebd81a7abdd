{{- if .Values.hunt.enabled }}
{{- $hunt := .Values.hunt }}
{{- $shards := int $hunt.shards }}
{{- $args := concat (list "/archive" "--out" (print "/out/" .Release.Name)) $hunt.args }}
{{- if $hunt.indicators }}{{ $args = concat $args (list "--indicators" "indicators.txt") }}{{ end }}
{{- if .Values.gpu.count }}{{ $args = concat $args (list "--device" "gpu") }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-hunt
  labels: {{- include "pktsieve.labels" . | nindent 4 }}
data: {{ merge (dict "indicators.txt" $hunt.indicators) $hunt.files | toJson }}
---
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so each upgrade makes another.
  name: {{ .Release.Name }}-hunt-{{ .Release.Revision }}
  labels: {{- include "pktsieve.labels" . | nindent 4 }}
spec:
  completionMode: Indexed
  # The last index merges. It starts when the first shard ends, and waits for the others.
  completions: {{ add1 $shards }}
  parallelism: {{ $shards }}
  backoffLimit: {{ mul 3 $shards }}
  podFailurePolicy:
    rules:
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
  template:
    metadata:
      labels: {{- include "pktsieve.labels" . | nindent 8 }}
        app.kubernetes.io/component: hunt
    spec:
      {{- include "pktsieve.pod" (list . $hunt) | nindent 6 }}
      restartPolicy: Never
      securityContext: {{ toJson $hunt.securityContext }}
      containers:
        - name: hunt
          {{- include "pktsieve.container" (list . list) | nindent 10 }}
          workingDir: /etc/pktsieve
          command:
            - sh
            - -c
            - |
              [ "$JOB_COMPLETION_INDEX" = {{ $shards }} ] || exec pktsieve hunt "$@" --shard "$JOB_COMPLETION_INDEX/{{ $shards }}"
              # A shard that fails for good fails the Job. Waiting ends at any error but for a missing one.
              until pktsieve hunt "$@" --merge 2>/tmp/log; do
                cat /tmp/log >&2
                grep -qE 'shards are missing|no shard' /tmp/log || exit 1
                sleep 20
              done
              cat /tmp/log >&2
            - hunt
          args: {{ toJson (toStrings $args) }}
          resources: {{ include "pktsieve.resources" (list . $hunt) }}
          volumeMounts:
            - {name: archive, mountPath: /archive, readOnly: true}
            - {name: out, mountPath: /out}
            - {name: config, mountPath: /etc/pktsieve, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: archive, persistentVolumeClaim: {claimName: {{ required "set hunt.archiveClaim" $hunt.archiveClaim | quote }}, readOnly: true}}
        - {name: out, persistentVolumeClaim: {claimName: {{ required "set hunt.outClaim" $hunt.outClaim | quote }}}}
        - {name: config, configMap: {name: {{ .Release.Name }}-hunt}}
        - {name: tmp, emptyDir: {}}
{{- end }}
