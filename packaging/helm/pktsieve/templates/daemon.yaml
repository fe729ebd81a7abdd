{{- if .Values.daemon.enabled }}
{{- $daemon := .Values.daemon }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-daemon
  labels: {{- include "pktsieve.labels" . | nindent 4 }}
data:
  {{- $control := printf "[control]\nsocket = '/run/pktsieve/control.sock'\nstate = '/var/lib/pktsieve'\nmetrics = '0.0.0.0:%v'\n" $daemon.metricsPort }}
  pktsieve.toml: {{ printf "%s\n%s" (required "set daemon.config" $daemon.config) $control | toJson }}
  {{- range $name, $text := $daemon.files }}
  {{ toJson $name }}: {{ toJson $text }}
  {{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-daemon
  labels: {{- include "pktsieve.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "pktsieve.labels" . | nindent 6 }}
      app.kubernetes.io/component: daemon
  template:
    metadata:
      labels: {{- include "pktsieve.labels" . | nindent 8 }}
        app.kubernetes.io/component: daemon
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ quote $daemon.metricsPort }}
    spec:
      {{- include "pktsieve.pod" (list . $daemon) | nindent 6 }}
      hostNetwork: true
      # Kubernetes gives added capabilities to no other user.
      securityContext: {runAsUser: 0, runAsGroup: 0, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: pktsieve
          {{- include "pktsieve.container" (list . $daemon.capabilities) | nindent 10 }}
          command: [pktsieve, run, -c, /etc/pktsieve/pktsieve.toml{{ if .Values.gpu.count }}, --device, gpu{{ end }}]
          resources: {{ include "pktsieve.resources" (list . $daemon) }}
          ports: [{name: metrics, containerPort: {{ $daemon.metricsPort }}}]
          # Large lists and a cold kernel cache take time.
          startupProbe: {httpGet: {path: /metrics, port: metrics}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /metrics, port: metrics}, timeoutSeconds: 5}
          readinessProbe:
            exec: {command: [sh, -c, 'pktsieve ctl stats --json | grep -q "\"state\":\"judging\""']}
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/pktsieve, readOnly: true}
            - {name: run, mountPath: /run/pktsieve}
            - {name: state, mountPath: /var/lib/pktsieve}
            - {name: tmp, mountPath: /tmp}
        # A reload loses no packet, where a new pod would cut the link.
        - name: reload
          {{- include "pktsieve.container" (list . list) | nindent 10 }}
          command:
            - sh
            - -c
            - |
              trap exit TERM
              while sleep 2; do
                now=$(readlink /etc/pktsieve/..data)
                if [ "$now" != "$loaded" ] && pktsieve ctl stats >/dev/null 2>&1; then
                  pktsieve ctl reload
                  loaded=$now
                fi
              done
          resources: {requests: {cpu: 10m, memory: 32Mi}}
          volumeMounts:
            - {name: config, mountPath: /etc/pktsieve, readOnly: true}
            - {name: run, mountPath: /run/pktsieve}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}-daemon}}
        - {name: run, emptyDir: {}}
        - {name: state, hostPath: {path: {{ quote $daemon.statePath }}, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {}}
{{- end }}
